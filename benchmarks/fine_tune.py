"""The plain way to transfer: all of an ImageNet ResNet-18 trains for a fixed time. Prints one JSON line."""

import argparse
import json
import math
import sys
import time
from pathlib import Path

import timm
import torch
import torch.nn.functional as F

from avidity.allocator import keep_freed_memory
from avidity.training.device import choose_hardware

SIDE, BATCH, MARGIN = 128, 32, 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    sys.path.append(str(args.shared / "baselines"))
    from fixed_cnn import load

    keep_freed_memory()
    torch.manual_seed(args.seed)
    (images, labels), (test_images, test_labels) = (load(args.data, part, SIDE) for part in ("train", "test"))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=int(labels.max()) + 1)
    model.to(memory_format=torch.channels_last)
    mean, std = (255 * torch.tensor(model.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    hardware, optimiser = choose_hardware("cpu", "auto"), torch.optim.AdamW(model.parameters(), fused=True)

    def prepared(batch: torch.Tensor) -> torch.Tensor:
        return (F.interpolate(batch.float(), SIDE, mode="bilinear") - mean) / std

    def logits(batch: torch.Tensor) -> torch.Tensor:
        with hardware.autocast():
            return model(batch.contiguous(memory_format=torch.channels_last)).float()

    started, waiting = time.monotonic(), []
    while (done := (time.monotonic() - started) / args.seconds) < 1:
        waiting = waiting or list(torch.randperm(len(images)).tensor_split(max(1, len(images) // BATCH)))
        rows, (top, left) = waiting.pop(), torch.randint(2 * MARGIN + 1, (2,)).tolist()
        batch = F.pad(prepared(images[rows]), (MARGIN,) * 4, "reflect")[..., top : top + SIDE, left : left + SIDE]
        batch = torch.where(torch.rand(len(rows), 1, 1, 1) < 0.5, batch, batch.flip(3))
        optimiser.param_groups[0]["lr"] = 1e-3 * min(0.05 + 10 * done, 1) * (1 + math.cos(math.pi * done)) / 2
        F.cross_entropy(logits(batch), labels[rows], label_smoothing=0.1).backward()
        optimiser.step()
        optimiser.zero_grad()
    model.eval()
    with torch.inference_mode():
        answers = torch.cat([logits(prepared(batch)).argmax(1) for batch in test_images.split(BATCH)])
    print(json.dumps({"accuracy": round(float((answers == test_labels).float().mean()), 4), "seconds": args.seconds}))


if __name__ == "__main__":
    main()
