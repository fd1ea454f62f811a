"""Images that come as files."""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median_low, mode

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from avidity.data.images import Canvas, Pixels, to_canvas
from avidity.errors import AvidityError

# Formats that Pillow cannot read are listed too, so that they are refused by name and not passed over.
_IMAGE_SUFFIX = re.compile(r"\.(avif|bmp|dcm|gif|hei[cf]|jfif|jp2|jpe|jpe?g|jxl|p[bgnp]m|png|tga|tiff?|webp)", re.I)
_DEEP_MODES = {"I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16", "I": "float32", "F": "float32"}
_SAMPLE = 32
_CHUNK = 64


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def find_images(folder: Path) -> list[Path]:
    """Image files at any depth, in a fixed order."""
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        path = folder / entry.name
        if is_clutter(entry.name):
            continue
        if entry.is_dir():
            found += find_images(path)
        elif _IMAGE_SUFFIX.fullmatch(path.suffix):
            found.append(path)
    return found


class FileImages:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths

    @property
    def names(self) -> list[str]:
        return [str(path) for path in self.paths]

    def __len__(self) -> int:
        return len(self.paths)

    def natural_canvas(self) -> Canvas:
        """The typical size of a sample. Any 8-bit file might be in colour; the store drops colour if none is."""
        heights, widths, dtypes = zip(*map(_header, self.paths[:: 1 + len(self) // _SAMPLE]), strict=True)
        dtype = mode(dtypes)
        return Canvas(median_low(heights), median_low(widths), 3 if dtype == "uint8" else 1, dtype)

    def read(self, canvas: Canvas, *, draft: bool = False) -> Iterator[Tensor]:
        if canvas.bands not in (1, 3):
            raise AvidityError(f"The training images have {canvas.bands} bands. Give these as an .npy array too.")

        def load(paths: Sequence[Path]) -> Tensor:
            return torch.cat([to_canvas(_decode(path, canvas, draft), canvas) for path in paths])

        # Decoders and the resize release the interpreter's lock.
        threads = torch.get_num_threads()
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(self), _CHUNK * threads):
                chunk = self.paths[start : start + _CHUNK * threads]
                share = -(-len(chunk) // threads)
                yield torch.cat(list(pool.map(load, [chunk[at : at + share] for at in range(0, len(chunk), share)])))


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise AvidityError(f"Cannot read the image {path} ({error}). Save it as PNG or JPEG, or remove it.") from None


def _header(path: Path) -> tuple[int, int, str]:
    with _open(path) as image:
        on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = image.size[::-1] if on_its_side else image.size
        return height, width, _DEEP_MODES.get(image.mode, "uint8")


def _decode(path: Path, canvas: Canvas, draft: bool) -> Pixels:
    with _open(path) as image:
        if image.format == "TIFF" and getattr(image, "is_animated", False):
            raise AvidityError(f"{path} has several pages. Save one page a file, or give the bands as an .npz array.")
        dtype = _DEEP_MODES.get(image.mode, "uint8")
        if (dtype == "uint8") != (canvas.dtype == "uint8") and canvas.dtype != "float32":
            raise AvidityError(
                f"{path} holds {dtype} pixels but the training images hold {canvas.dtype}. Save all at one bit depth."
            )
        if draft:
            image.draft(None, (max(canvas.height, canvas.width),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        pixels = np.asarray(_as_grey_or_rgb(image) if dtype == "uint8" else image)
    if dtype == "float32" and not np.isfinite(pixels).all():
        raise AvidityError(f"{path} has NaN or infinity among its pixels. Replace such values or remove the image.")
    return np.atleast_3d(pixels)[None]


def _as_grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        # On mid-grey, neither a black nor a white drawing disappears.
        image = Image.alpha_composite(Image.new("RGBA", image.size, (128, 128, 128, 255)), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
