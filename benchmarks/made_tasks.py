"""Tasks that the benchmarks make for themselves."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter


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


def save_cells(target: Path, graded: str, side: int = 32, training: int = 600, count: int = 2600) -> Path:
    """One noisy oval in each. Its size, stain, tilt and place all vary, and the four classes are bands of one."""
    rng = np.random.default_rng(0)
    traits = dict(zip(("size", "stain", "tilt", "place"), rng.uniform(size=(4, count, 1, 1)), strict=True))
    rows, columns = np.indices((side, side)) - (side - 1) / 2
    offsets = columns - rng.uniform(-4, 4, (count, 1, 1)) + 1j * (rows - 8 * traits["place"] + 4)
    offsets *= np.exp(1j * np.radians(50 * traits["tilt"] - 25))
    beyond_edge = np.hypot(offsets.real / 1.3, offsets.imag * 1.3) - 6 * 1.5 ** traits["size"]
    ink = (0.4 + 0.25 * traits["stain"]) / (1 + np.exp(2 * beyond_edge))
    images = 220 * (1 - ink[..., None] * [0.6, 1, 0.4]) + rng.normal(0, 14, (count, side, side, 3))
    return _save_graded(target, images, traits[graded].ravel(), training)


def save_focus(cifar: Path, target: Path, training: int = 800, count: int = 2800) -> Path:
    """Some of CIFAR-10's training images, in four bands of blur."""
    rng, photos = np.random.default_rng(0), np.load(cifar)["x_train"]
    photos, grades = rng.choice(photos, count, replace=False).astype(float), rng.uniform(size=count)
    images = [gaussian_filter(one, 0.35 + 0.6 * grade, axes=(0, 1)) for one, grade in zip(photos, grades, strict=True)]
    return _save_graded(target, np.stack(images), grades, training)


def _save_graded(target: Path, images: np.ndarray, grades: np.ndarray, training: int) -> Path:
    x, y = images.round().clip(0, 255).astype(np.uint8), (4 * grades).astype(int)
    np.savez(target, x_train=x[:training], y_train=y[:training], x_test=x[training:], y_test=y[training:])
    return target


def save_with_fewer_tests(source: Path, target: Path) -> Path:
    """Every fifth test image. Pretrained networks take minutes over 10,000."""
    np.savez(target, **{name: array[:: 5 if "test" in name else 1] for name, array in np.load(source).items()})
    return target
