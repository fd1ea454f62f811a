"""Times a finished run's predictions through each interface, beside its members as they were trained."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
import torch
from results import this_machine
from table import print_markdown

import avidity
from avidity.allocator import keep_freed_memory
from avidity.ensemble.model import Member
from avidity.runs.folder import RunFolder, weights_file


def seconds(work, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


@torch.inference_mode()
def one_by_one(members: list[Member], pixels: np.ndarray, batch_size: int) -> None:
    for member in members:
        for batch in torch.from_numpy(pixels).split(batch_size):
            member(member.preprocess(batch.float().permute(0, 3, 1, 2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--images", type=int, default=1024)
    args = parser.parse_args()

    keep_freed_memory()
    classifier, run = avidity.load(args.run, device="cpu"), RunFolder.open(args.run)
    record, batch_size = classifier.module.record, run.journal()[-1]["recipe"]["batch_size"] or 32
    members = [Member(one, record.target).eval().to(memory_format=torch.channels_last) for one in record.members]
    for member, one in zip(members, record.members, strict=True):
        member.network.load_state_dict(run.read_tensors(weights_file(one.candidate)))
    pixels = np.random.default_rng(0).uniform(0, record.peak, (args.images, *record.canvas.shape))
    pixels = pixels.astype(record.canvas.dtype)
    with tempfile.TemporaryDirectory() as scratch:
        exporting = seconds(lambda: classifier.export(Path(scratch, "model.onnx")), 1)
        classifier.export(Path(scratch, "model.pt2"))
        session = onnxruntime.InferenceSession(Path(scratch, "model.onnx"))
        module, files = torch.export.load(Path(scratch, "model.pt2")).module(), {}
        for count in (1, args.images):
            np.save(files.setdefault(count, Path(scratch, f"{count}.npy")), pixels[:count])

        def parts(some: np.ndarray) -> list[np.ndarray]:
            return np.array_split(some, max(len(some) // 16, 1))

        def command(some: np.ndarray, *options: str) -> None:
            arguments = ["predict", args.run, files[len(some)], "--device", "cpu", *options]
            subprocess.run([sys.executable, "-m", "avidity", *arguments], check=True, capture_output=True)

        ways = {
            "Members one by one, unfolded": lambda some: one_by_one(members, some, batch_size),
            "Python": classifier.predict_proba,
            ".pt2": lambda some: [module(torch.from_numpy(part)) for part in parts(some)],
            "ONNX Runtime": lambda some: [session.run(None, {"pixels": part}) for part in parts(some)],
            "Command line": command,
            "Command line, `--precision auto`": lambda some: command(some, "--precision", "auto"),
        }
        rows = []
        for name, way in ways.items():
            single = seconds(lambda way=way: way(pixels[:1]), 3 if name.startswith("Command") else 31)
            rows.append([name, f"{1000 * single:.1f}", f"{args.images / seconds(lambda way=way: way(pixels), 3):.0f}"])
    print(f"{this_machine('cpu')}; {len(members)} members; export to ONNX took {exporting:.0f} s\n")
    print_markdown(["Interface", "One image, ms", f"Images a second, of {args.images:,}"], *rows)


if __name__ == "__main__":
    main()
