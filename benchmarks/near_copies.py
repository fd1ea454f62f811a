"""usage: near_copies.py SHARED FASHION_MNIST_FOLDER CIFAR100.npz

Prints how many edited copies the search finds, how many other images it groups, and how its time grows.
"""

import sys
import time
from pathlib import Path

import numpy as np
from interval_tasks import edited, pool_of

from avidity.allocator import keep_freed_memory
from avidity.data.copies.search import find_near_copies
from avidity.data.groups import in_groups

CASES = (("flowers", 1500), ("eurosat", 1500), ("coffee", 1500), ("letters", 6000), ("fashion", 6000))
CASES += (("cifar100", 3000), ("cifar100", 12_000), ("cifar100", 48_000))


def search(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    started, pixels = time.perf_counter(), images.reshape(*images.shape[:3], -1)
    return find_near_copies(pixels, labels, np.arange(len(labels))).groups, time.perf_counter() - started


def main(*places: Path) -> None:
    keep_freed_memory()
    rng = np.random.default_rng(1)
    search(rng.random((20, 32, 32)), np.zeros(20, np.int64))  # Pays for the imports.
    print("| Images | Number | As they are: grouped, % | Seconds | With copies: pairs found, % | Seconds |")
    print("|---" * 6 + "|")
    for task, count in CASES:
        pool = pool_of(task, *places)
        pool = pool.take(rng.permutation(len(pool.labels))[:count])
        groups, seconds = search(pool.images, pool.labels)
        copied = pool.take(np.arange(count) // 3)
        found, with_copies = search(np.stack([edited(image, rng) for image in copied.images]), copied.labels)
        recall = np.mean(found.reshape(-1, 3) == np.roll(found.reshape(-1, 3), 1, axis=1))
        plain = f"{100 * in_groups(groups) / count:.1f} | {seconds:.1f}"
        print(f"| {task} | {count:,} | {plain} | {100 * recall:.0f} | {with_copies:.1f} |", flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
