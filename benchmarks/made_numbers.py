"""Writes two regression tasks that need more than a pretrained network's summary of a photo: an angle and a count.

Each is an .npz with x_train, y_train, x_test and y_test.
"""

import argparse
from pathlib import Path

import numpy as np

SIDE = 48
ROWS, COLUMNS = np.indices((SIDE, SIDE))


def gratings(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Faint stripes of any spacing in noise. The label is their angle, from 10 to 170 degrees."""
    degrees, (spacing, phase) = rng.uniform(10, 170, count), rng.uniform((4, 0), (14, 7), (count, 2)).T[..., None, None]
    angles = np.radians(degrees)[:, None, None]
    waves = np.sin(2 * np.pi * (COLUMNS * np.cos(angles) + ROWS * np.sin(angles)) / spacing + phase)
    return 128 + 20 * waves + rng.normal(0, 30, waves.shape), degrees


def spots(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Small bright spots, among a random number of larger ones that do not count. The label is skewed."""
    numbers, images = rng.gamma(2, 6, count).astype(int), rng.normal(60, 10, (count, SIDE, SIDE))
    for image, number in zip(images, numbers, strict=True):
        for radius in [0.9] * number + [2.2] * rng.integers(8):
            row, column = rng.uniform(1, SIDE - 2, 2)
            image += rng.uniform(60, 120) * np.exp(-((ROWS - row) ** 2 + (COLUMNS - column) ** 2) / 2 / radius**2)
    return images, numbers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for name, make in (("angle", gratings), ("count", spots)):
        images, labels = make(3000, np.random.default_rng(args.seed))
        images = images.clip(0, 255).astype(np.uint8)
        parts = {"x_train": images[:2000], "y_train": labels[:2000], "x_test": images[2000:], "y_test": labels[2000:]}
        np.savez(args.folder / f"{name}.npz", **parts)


if __name__ == "__main__":
    main()
