"""Small pictures of some training images. The run keeps them, so that a report needs no data."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from avidity.data.images import as_tensor
from avidity.data.training_set import TrainingSet
from avidity.runs.folder import THUMBNAILS, RunFolder
from avidity.task import resize

SAMPLES, MISTAKES = 12, 24
_SIDE = 96


def save_thumbnails(run: RunFolder, data: TrainingSet, mistakes: Sequence[int] = ()) -> None:
    """Save small pictures of a stratified sample of the training images, and then of the `mistakes`."""
    rows = np.r_[data.stratified(np.arange(len(data.labels)))[:SAMPLES], mistakes].astype(np.int64)
    canvas = data.store.format.canvas
    # A volume's first slices are mostly empty, so its middle one is shown.
    if canvas.volume or data.task.statistics.may_be_volumes:
        bands = list(range(canvas.depth // 2, canvas.bands, canvas.depth))[: 3 if canvas.volume_bands > 2 else 1]
    else:
        bands = list(range(3 if canvas.bands > 2 else 1))
    shown = as_tensor(data.store.pixels[rows][..., bands])
    images = canvas.geometry.shrunk_to(_SIDE).resized(shown)
    if canvas.dtype != "uint8" or data.store.format.peak < 64:
        low, high = np.percentile(images.numpy(), [0.5, 99.5])
        images = (images - float(low)) * (255 / (float(high - low) or 1))
    run.write_tensors(THUMBNAILS, {"rows": torch.from_numpy(rows), "images": images.round().clamp(0, 255).byte()})


def read_thumbnails(run: RunFolder) -> dict[int, Tensor]:
    saved = run.read_tensors(THUMBNAILS) if run.has(THUMBNAILS) else None
    return dict(zip(saved["rows"].tolist(), saved["images"], strict=True)) if saved else {}


def as_url(image: Tensor, size: tuple[int, int] | None = None) -> str:
    """Return an image as a data URL. `size` shrinks it to what a network sees."""
    if size and size[0] < image.shape[1]:
        image = resize(image[None], *size)[0]
    pixels = image.permute(1, 2, 0).numpy()
    Image.fromarray(pixels[..., 0] if len(image) == 1 else pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
