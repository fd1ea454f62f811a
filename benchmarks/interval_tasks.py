"""The tasks of intervals.py. Each pools a data set's parts, and splits them afresh, by group where there are groups."""

import csv
import gzip
import io
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from avidity.data.copies.search import find_near_copies

_MOST_TEST_IMAGES = 2000


@dataclass(frozen=True)
class Pool:
    images: np.ndarray
    labels: np.ndarray
    groups: np.ndarray

    def take(self, rows: np.ndarray) -> "Pool":
        return Pool(self.images[rows], self.labels[rows], self.groups[rows])


@dataclass(frozen=True)
class Case:
    task: str
    images: int
    """To train on, before any copies are made."""
    seconds: int = 15
    pretrained: bool = False
    kind: str = "clean"
    """clean; validation, with a validation part; copies; or groups, which are given by --group."""

    @property
    def name(self) -> str:
        return f"{self.task}-{self.images}-{self.kind}" + "-pretrained" * self.pretrained


DEVELOPMENT = (
    Case("letters", 5000),
    Case("letters", 300),
    Case("fashion", 20_000),
    Case("fashion", 60),
    Case("fashion", 2000, 25, pretrained=True),
    Case("fashion", 1000, kind="validation"),
    Case("cifar100", 5000),
    Case("flowers", 1000),
    Case("flowers", 100, 25, pretrained=True),
    Case("eurosat", 500),
    Case("eurosat", 500, 25, pretrained=True),
    Case("breast", 500, kind="copies"),
    Case("flowers", 200, kind="copies"),
    Case("letters", 500, kind="copies"),
    Case("spoken", 2000, kind="groups"),
    Case("sites", 2400, kind="groups"),
)
KEPT_ASIDE = (
    Case("coffee", 800),
    Case("coffee", 400, 25, pretrained=True),
    Case("signals", 2000),
    Case("language", 10_000),
    Case("cifar20", 300, 25, pretrained=True, kind="copies"),
    Case("cifar20", 120),
    Case("patients", 1500, kind="groups"),
    Case("sites", 1200, 25, pretrained=True, kind="groups"),
)
"""No rule was tuned on these."""


def write_split(case: Case, seed: int, shared: Path, fashion: Path, cifar100: Path, file: Path) -> np.ndarray:
    """Returns the test images' groups."""
    rng = np.random.default_rng([seed, case.images])
    pool = pool_of(case.task, shared, fashion, cifar100)
    if case.task in ("sites", "patients"):
        pool = _with_made_groups(pool, case.images, 6 if case.task == "sites" else 50, rng)
    elif case.task == "breast":
        # About a third of its images are near copies of others.
        pool = replace(pool, groups=find_near_copies(pool.images[..., None], pool.labels, pool.groups).groups)
    place = rng.permutation(pool.groups.max() + 1)[pool.groups]
    is_training = place <= np.sort(place)[case.images - 1]
    train = pool.take(rng.permutation(np.flatnonzero(is_training)))
    rest = rng.permutation(np.flatnonzero(~is_training & np.isin(pool.labels, train.labels)))
    parts = {"train": train, "test": pool.take(rest[:_MOST_TEST_IMAGES])}
    if case.kind == "validation":
        parts["val"] = pool.take(rest[_MOST_TEST_IMAGES:][: case.images // 5])
    if case.kind == "copies" and case.task != "breast":
        train = train.take(rng.permutation(np.arange(len(train.labels)).repeat(3)))
        parts["train"] = replace(train, images=np.stack([edited(image, rng) for image in train.images]))
    arrays = {f"{key}_{name}": getattr(part, field) for name, part in parts.items() for key, field in _KEYS.items()}
    np.savez(file, **{key: array for key, array in arrays.items() if case.kind == "groups" or "source" not in key})
    return parts["test"].groups


_KEYS = {"x": "images", "y": "labels", "source": "groups"}


def edited(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As a data set's author might: turned a little, cropped, brightened and saved as JPEG. Photos are mirrored too."""
    image, share = Image.fromarray(pixels), rng.uniform(0.8, 1)
    image = ImageOps.mirror(image) if pixels.ndim == 3 and rng.random() < 0.5 else image
    corner = rng.uniform(0, 1 - share, 2) * image.size
    box = (*corner, *(corner + share * np.array(image.size)))
    image = image.rotate(rng.uniform(-10, 10), Image.BILINEAR).resize(image.size, Image.BILINEAR, box)
    ImageEnhance.Brightness(image).enhance(rng.uniform(0.85, 1.15)).save(saved := io.BytesIO(), "JPEG", quality=85)
    return np.array(Image.open(saved))


def _with_made_groups(pool: Pool, images: int, count: int, rng: np.random.Generator) -> Pool:
    """`count` groups to train on, and more to test on. Each has its own contrast, noise and share of wrong labels."""
    size = images // count
    pool = pool.take(rng.permutation(len(pool.labels))[: 5 * images])
    groups = np.arange(len(pool.labels)) // size
    contrast, noise, wrong = (rng.random(groups.max() + 1)[groups] for _ in range(3))
    pixels = (
        pool.images * (1 - contrast / 2)[:, None, None] + rng.normal(size=pool.images.shape) * 30 * noise[:, None, None]
    )
    labels = np.where(rng.random(len(groups)) < 0.5 * wrong**2, rng.permutation(pool.labels), pool.labels)
    return Pool(pixels.clip(0, 255).astype(np.uint8), labels, groups)


@cache
def pool_of(task: str, shared: Path, fashion: Path, cifar100: Path) -> Pool:
    data, groups = shared / "data", None
    if task in ("fashion", "sites", "patients"):
        images, labels = (
            np.frombuffer(gzip.decompress((fashion / f"train-{name}-ubyte.gz").read_bytes()), np.uint8, offset=offset)
            for name, offset in (("images-idx3", 16), ("labels-idx1", 8))
        )
        images = images.reshape(-1, 28, 28)
    elif task in ("flowers", "eurosat"):
        files = sorted((data / task).glob("*/*/*.jpg"))
        images, labels = _photos(files, (96, 96) if task == "flowers" else (64, 64)), [one.parent.name for one in files]
    elif task == "coffee":
        rows = list(csv.DictReader((data / "coffee/severity.csv").read_text().splitlines()))
        images, labels = (
            _photos([data / "coffee" / row["path"] for row in rows], (128, 64)),
            [r["severity"] for r in rows],
        )
    else:
        arrays = np.load(cifar100 if "cifar" in task else data / f"{task.replace('breast', 'breastmnist')}.npz")

        def pooled(*words: str) -> np.ndarray:
            return np.concatenate([arrays[key] for key in sorted(arrays) if set(words) & set(key.split("_"))])

        images, labels = pooled("x", "images"), pooled("y", "labels").ravel()
        groups = pooled("speaker") if task == "spoken" else None
        if task == "cifar20":
            images, labels = images[labels >= 80], labels[labels >= 80]
    numbers = np.unique(labels, return_inverse=True)[1]
    return Pool(images, numbers, np.arange(len(numbers)) if groups is None else groups)


def _photos(files: list[Path], size: tuple[int, int]) -> np.ndarray:
    return np.stack([Image.open(file).convert("RGB").resize(size, Image.BILINEAR) for file in files])
