"""Small made-up tasks, and short ways to run avidity on them."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
from PIL import Image

from avidity import inference
from avidity.budget import start_clock
from avidity.data.training_set import read_training_set
from avidity.errors import AvidityError
from avidity.fit import fit
from avidity.progress import Observer
from avidity.runs.folder import RunFolder
from avidity.settings import resolve_settings

DEFAULTS = {"device": "cpu", "pretrained": False}


def stripes(count, size=(12, 12), bands=3, seed=0):
    """Noisy images of three classes: horizontal stripes, vertical stripes and a chequerboard."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    rows, columns = np.indices(size) // 2
    patterns = np.stack([rows % 2, columns % 2, (rows + columns) % 2])
    return (60 + 90 * patterns[labels][..., None] + rng.integers(0, 60, (count, *size, bands))).astype(np.uint8), labels


def save_npz(path, **arrays):
    np.savez(path, **arrays)
    return str(path)


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


def save_folders(root, images, labels, names=("rows", "columns", "checks")):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(root / names[label] / f"{index:03}.png")
    return str(root)


def read(data, /, **settings):
    return read_training_set(str(data), resolve_settings(**DEFAULTS | settings), lambda seconds: None)


def run_fit(data, out, /, **settings):
    return fit(str(data), out, resolve_settings(**DEFAULTS | settings), Observer(), start_clock())


class Notes(Observer):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += text


def fit_with_notes(data, out, starts=None, **options):
    settings, notes = resolve_settings(None, starts and starts.settings, **DEFAULTS | options), Notes()
    summary = fit(data, out, settings, notes, start_clock(), starts.genomes(settings.search) if starts else ())
    return summary, RunFolder.open(out), notes.text


def answers(run, *inputs):
    """Raises the first input's problem, which the command line would print."""
    chunks = list(inference.predict(run, inputs))
    if problems := [problem for chunk in chunks for problem in chunk.problems]:
        raise AvidityError(problems[0])
    return np.concatenate([chunk.predictions for chunk in chunks])


def evaluate(*arguments, **options):
    """Return the keys that `evaluate --json` prints, as attributes."""
    return SimpleNamespace(**inference.evaluate(*arguments, **options).as_json())


def avidity(*arguments):
    return subprocess.run([sys.executable, "-m", "avidity", *map(str, arguments)], capture_output=True, text=True)


def words(count, seed=0, length=10):
    """One-hot grids of 16 symbols. The class is that of the symbol which stands twice in a row, wherever that is."""
    rng = np.random.default_rng(seed)
    symbols, places = rng.integers(1, 16, (count, length)).cumsum(1) % 16, rng.integers(length - 1, size=count)
    for row, place in zip(symbols, places, strict=True):
        row[place + 1 :] = row[place:-1].copy()
    return np.eye(16, dtype=np.uint8)[symbols].transpose(0, 2, 1), symbols[np.arange(count), places] % 3


def blobs(count, shape, seed=0):
    """Noise that is smooth along each axis of `shape`."""
    noise = np.random.default_rng(seed).normal(size=(count, *shape))
    for axis in range(1, noise.ndim):
        noise = noise + np.roll(noise, 1, axis) + np.roll(noise, 2, axis)
    return noise.astype(np.float32)
