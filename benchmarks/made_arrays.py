"""Made tasks on arrays that are no photos."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from avidity.data.array_files import idx_parts

_PARTS = ("train", 4000), ("test", 2000)


def save_motifs(file: Path) -> Path:
    """One-hot DNA of 200 bases. The class is which two of four motifs it holds, each with a base or so changed."""
    rng, arrays = np.random.default_rng(0), {}
    motifs, pairs = rng.integers(4, size=(4, 10)), [(a, b) for a in range(4) for b in range(a)]
    for part, count in _PARTS:
        bases, labels = rng.integers(4, size=(count, 200)), np.arange(count) % len(pairs)
        for row, label in zip(bases, labels, strict=True):
            for half, motif in zip(rng.permutation(2), motifs[list(pairs[label])], strict=True):
                start = 100 * half + rng.integers(91)
                row[start : start + 10] = np.where(rng.random(10) < 0.15, rng.integers(4, size=10), motif)
        arrays |= {f"x_{part}": np.eye(4, dtype=np.uint8)[bases].transpose(0, 2, 1), f"y_{part}": labels}
    np.savez(file, **arrays)
    return file


def save_vibration(file: Path) -> Path:
    """Three noisy sensors on a shaft, 1,024 samples each. The class is how many knocks there are to a turn."""
    rng, time, arrays = np.random.default_rng(0), np.arange(1024), {}
    for part, count in _PARTS:
        labels, turn = np.arange(count) % 5, rng.uniform(150, 300, (count, 1, 1))
        since_knock = (time + rng.uniform(0, 300, turn.shape)) % (turn / (labels[:, None, None] + 2))
        ringing = np.exp(-since_knock / 8) * np.sin(since_knock * rng.uniform(0.8, 1.6, turn.shape))
        shaft = np.sin(2 * np.pi * (time / turn + rng.random((count, 3, 1))))
        signals = shaft + 2 * rng.uniform(0.3, 1, (count, 3, 1)) * ringing + rng.normal(0, 0.8, shaft.shape)
        arrays |= {f"x_{part}": signals.astype(np.float32), f"y_{part}": labels}
    np.savez(file, **arrays)
    return file


def save_pairs(fashion_mnist: Path, file: Path) -> Path:
    """Two garments as the bands of one image. The class is whether they are of one kind. No garment is used twice."""
    rng, arrays = np.random.default_rng(0), {}
    for part, count in _PARTS:
        source = idx_parts(fashion_mnist)[part]()
        unused = [list(np.flatnonzero(np.array(source.labels) == kind)) for kind in range(10)]
        first, labels = rng.integers(10, size=count), np.arange(count) % 2
        kinds = np.stack([first, (first + (1 - labels) * rng.integers(1, 10, count)) % 10], 1)
        rows = np.array([[unused[kind].pop() for kind in pair] for pair in kinds])
        arrays |= {f"x_{part}": source.images.pixels()[rows, ..., 0].transpose(0, 2, 3, 1), f"y_{part}": labels}
    np.savez(file, **arrays)
    return file


def save_spectra(file: Path) -> Path:
    """Spectra of 600 values, with a drifting baseline. The class is which of six weak, close peaks is the highest."""
    rng, places, arrays = np.random.default_rng(0), np.arange(600), {}
    centres = np.array([90, 110, 260, 275, 430, 520])[:, None]
    for part, count in _PARTS:
        heights, drift = rng.uniform(0.2, 1, (count, 6, 1)), rng.normal(0, 2, (count, 1, 1))
        peaks = (heights / (1 + ((places - centres - drift) / rng.uniform(4, 8, heights.shape)) ** 2)).sum(1)
        baseline = rng.normal(size=(count, 4)) @ (places / 600) ** np.arange(4)[:, None]
        spectra = rng.uniform(0.5, 2, (count, 1)) * peaks + baseline + rng.normal(0, 0.1, peaks.shape)
        arrays |= {f"x_{part}": spectra[:, None].astype(np.float32), f"y_{part}": heights[..., 0].argmax(1)}
    np.savez(file, **arrays)
    return file


def save_shuffled(fashion_mnist: Path, file: Path) -> Path:
    """Fashion-MNIST with its pixels in one fixed random order, so that neighbours say nothing of each other."""
    order, arrays = np.random.default_rng(0).permutation(28 * 28), {}
    for part, count in _PARTS:
        source = idx_parts(fashion_mnist)[part]()
        pixels = source.images.pixels()[:count].reshape(count, -1)[:, order]
        arrays |= {f"x_{part}": pixels.reshape(count, 28, 28), f"y_{part}": np.array(source.labels[:count])}
    np.savez(file, **arrays)
    return file


def save_clips(fashion_mnist: Path, file: Path) -> Path:
    """Eight noisy frames in which one garment drifts over another. The class is which of eight ways it goes."""
    rng, arrays = np.random.default_rng(0), {}
    ways = np.array([(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across])
    for part, count in _PARTS:
        garments, labels = idx_parts(fashion_mnist)[part]().images.pixels()[: 2 * count, ..., 0], np.arange(count) % 8
        starts, steps = (
            rng.integers(28, size=(count, 1, 2)),
            ways[labels][:, None] * rng.uniform(0.15, 0.6, (count, 1, 1)),
        )
        places = (starts + steps * np.arange(8)[:, None]).round().astype(int)
        moving = np.array(
            [[np.roll(own, at, (0, 1)) for at in path] for own, path in zip(garments, places, strict=False)]
        )
        frames = 0.3 * moving + 0.5 * garments[count:, None] + rng.normal(30, 25, moving.shape)
        arrays |= {f"x_{part}": frames.transpose(0, 2, 3, 1).clip(0, 255).astype(np.uint8), f"y_{part}": labels}
    np.savez(file, **arrays)
    return file


def save_calls(file: Path) -> Path:
    """Spectrograms of 32 by 64 with a faint call in coloured noise. The class is its pitch and its glide."""
    rng, pitches, times, arrays = np.random.default_rng(0), np.arange(32)[:, None], np.arange(64), {}
    for part, count in _PARTS:
        labels = np.arange(count) % 9
        since = times - rng.uniform(8, 56, (count, 1, 1))
        pitch = 9 + 6 * (labels // 3) + rng.normal(0, 1.2, count)
        glide = (labels % 3 - 1) * rng.uniform(0.15, 0.4, count)
        call = np.exp(-((pitches - pitch[:, None, None] - glide[:, None, None] * since) ** 2) / 2 - (since / 7) ** 2)
        hum = np.exp(rng.normal(0, 0.4, (count, 32, 1)).cumsum(1) / 2)
        power = hum * (1 + 6 * call) * rng.exponential(size=call.shape)
        arrays |= {f"x_{part}": np.log(power).astype(np.float32), f"y_{part}": labels}
    np.savez(file, **arrays)
    return file


def save_cubes(file: Path) -> Path:
    """Patches of 7 by 7 pixels with 60 bands, which mix six similar materials. The class is the centre's main one."""
    rng, arrays = np.random.default_rng(0), {}
    materials = 1 + gaussian_filter(rng.normal(size=(6, 60)), (0, 3)) / 4
    for part, count in _PARTS:
        shares = np.exp(12 * gaussian_filter(rng.normal(size=(count, 7, 7, 6)), (0, 1.5, 1.5, 0), mode="wrap"))
        light = np.exp(rng.normal(0, 0.3, (count, 1, 1, 1)))
        cubes = light * (shares / shares.sum(3, keepdims=True)) @ materials + rng.normal(0, 0.1, (count, 7, 7, 60))
        arrays |= {f"x_{part}": cubes.astype(np.float32), f"y_{part}": shares[:, 3, 3].argmax(1)}
    np.savez(file, **arrays)
    return file


FROM_FASHION_MNIST = {"pairs": save_pairs, "shuffled": save_shuffled, "clips": save_clips}
FROM_NOTHING = {
    "motifs": save_motifs,
    "vibration": save_vibration,
    "spectra": save_spectra,
    "calls": save_calls,
    "cubes": save_cubes,
}
