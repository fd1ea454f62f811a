"""Tasks that the benchmarks make for themselves."""

from pathlib import Path

import numpy as np
from PIL import Image


def save_texture(root: Path, side: int = 1024, count: int = 400) -> Path:
    """Grey clouds under a grain. Only the direction in which neighbouring grains agree tells the four classes apart."""
    rng, directions = np.random.default_rng(0), ((0, 1), (1, 0), (1, 1), (1, -1))
    for index in range(count):
        label, noise = index % len(directions), rng.standard_normal((side, side), np.float32)
        clouds = Image.fromarray(rng.standard_normal((12, 12), np.float32)).resize((side, side), Image.BICUBIC)
        pixels = 128 + 25 * np.asarray(clouds) + 14 * (noise + 0.1 * np.roll(noise, directions[label], (0, 1)))
        folder = root / ("train" if index < count // 2 else "test") / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{index}.png", compress_level=0)
    return root


def save_with_fewer_tests(source: Path, target: Path) -> Path:
    """Every fifth test image. Pretrained networks take minutes over 10,000."""
    np.savez(target, **{name: array[:: 5 if "test" in name else 1] for name, array in np.load(source).items()})
    return target
