"""Times founders' training steps on the CPU with and without torch.compile, which needs a C++ compiler."""

import os
import tempfile
import time
from random import Random

import torch
from table import markdown

from avidity.allocator import keep_freed_memory
from avidity.models.chain.founders import Size, founder
from avidity.models.chain.network import ChainNetwork
from avidity.task import Geometry, Task
from avidity.task.classification.target import Classification
from avidity.training.device import choose_hardware
from avidity.training.recipe import Recipe
from avidity.training.step import TrainingStep

CASES = (
    (Geometry(3, 32, 32), Size(32, 32), 128),
    (Geometry(3, 64, 64), Size(32, 64, 1), 128),
    (Geometry(1, 28, 28), Size(32, 64), 512),
)


def seconds_per_step(step: TrainingStep, steps: int) -> float:
    started = time.monotonic()
    for _ in range(steps):
        step(torch.arange(step.recipe.batch_size), 0.1)
    return (time.monotonic() - started) / steps


def measure(image: Geometry, size: Size, batch: int) -> list[str]:
    task = Task(image, Classification(range(10)))
    design = founder(size, task, Random(0), symmetry="mirror", shift=0.08).decode(task)
    network, images = ChainNetwork(design.architecture), torch.randn(batch, image.channels, image.height, image.width)
    network.stem.fit(images)
    recipe, hardware = Recipe(batch, design.augmentation), choose_hardware("cpu", "auto")
    step = TrainingStep(network, images, torch.randint(10, (batch,)), task.target, recipe, hardware)
    _, eager = seconds_per_step(step, 3), seconds_per_step(step, 20)
    network.compile(dynamic=False)
    start_up, compiled = seconds_per_step(step, 1), seconds_per_step(step, 20)
    name = f"{image.height}×{image.width}, width {size.width}, batch {batch}"  # noqa: RUF001
    return [name, f"{1000 * eager:.0f}", f"{1000 * compiled:.0f}", f"{start_up:.0f}"]


if __name__ == "__main__":
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        print(markdown(["Founder", "Eager, ms", "Compiled, ms", "Compiling, s"], *(measure(*case) for case in CASES)))
