"""usage: measure.py RUN DATA DEVICE

Prints a finished run's test figures and training rate, and this machine's matrix-multiply rate, as JSON. It is a
process of its own so that its memory does not count towards the next fit's.
"""

import json
import sys
import time
from pathlib import Path

import torch
from results import pack

from avidity.inference import answer, measure
from avidity.runs.folder import RunFolder
from avidity.training.device import choose_hardware

# Two operations a multiply-add, once forwards and twice backwards.
TRAINING_FLOP_PER_MULTIPLY_ADD = 6


def matmul_gflops(device: str, precision: str) -> float:
    """The best of five large square products."""
    hardware, side = choose_hardware(device, precision), 2048 if device == "cpu" else 8192
    matrix, times = torch.randn(side, side, device=hardware.device, dtype=hardware.dtype), []
    for _ in range(5):
        hardware.wait()
        started = time.perf_counter()
        matrix @ matrix
        hardware.wait()
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times) / 1e9


def training_gflops(run: RunFolder) -> float:
    """Over all training. Only the networks' own multiply-adds count as work done."""
    lines = run.journal()
    multiply_adds = sum(line["multiply_adds"] * line["images_seen"] for line in lines)
    return (
        TRAINING_FLOP_PER_MULTIPLY_ADD
        * multiply_adds
        / max(sum(line["training_seconds"] for line in lines), 1e-9)
        / 1e9
    )


def kind_of(architecture) -> str:
    if architecture.kind == "trunk":
        return f"{architecture.backbone.partition('.')[0]} at {architecture.side}" + ", tuned" * bool(
            architecture.tuned
        )
    return "tiles" if architecture.input.tiles else architecture.title


def main(run: RunFolder, data: str, device: str) -> None:
    rates = {"native_matmul_gflops": matmul_gflops(device, "auto")}
    answers = answer(run.path, data, device, precision="auto")
    evaluation, given = measure(answers).as_json(), answers.member_labels
    rates["training_gflops"] = training_gflops(run)
    figures = {"accuracy": evaluation["accuracy"], "ece": evaluation["ece"]} | rates
    figures["best_member"] = max(member["accuracy"] for member in evaluation["members"])
    # The share of images on which two members give different labels, over all pairs.
    figures["disagreement"] = (given[:, None] != given).mean() * len(given) / max(len(given) - 1, 1)
    if answers.predictions.shape[1] == 2:
        figures["auc"] = evaluation["auc"]
    correct = answers.predictions.argmax(1) == answers.labels
    kinds = sorted({kind_of(member.architecture) for member in answers.ensemble.members})
    rounded = {name: round(float(value), 4) for name, value in figures.items()}
    print(json.dumps(rounded | {"kinds": kinds, "correct": pack(correct)}))


if __name__ == "__main__":
    main(RunFolder.open(Path(sys.argv[1])), *sys.argv[2:])
