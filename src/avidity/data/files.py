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
from PIL import ExifTags, Image
from torch import Tensor

from avidity.data.images import Canvas, Pixels, to_canvas
from avidity.errors import AvidityError

# Formats that Pillow cannot read are listed too, so that they are refused by name and not passed over.
_IMAGE_SUFFIX = re.compile(r"\.(avif|bmp|dcm|gif|hei[cf]|jfif|jp2|jpe|jpe?g|jxl|p[bgnp]m|png|tga|tiff?|webp)", re.I)
_DEEP_MODES = {"I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16", "I": "float32", "F": "float32"}
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. ImageOps.exif_transpose also rewrites the other tags, and fails on malformed ones."""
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
        threads, start, share = torch.get_num_threads(), 0, 1
        with ThreadPoolExecutor(threads) as pool:
            while chunk := self.paths[start : start + share * threads]:
                yield torch.cat(list(pool.map(load, [chunk[at : at + share] for at in range(0, len(chunk), share)])))
                # Small at first, so that a time limit too short for huge files is refused at once.
                start, share = start + len(chunk), min(2 * share, _CHUNK)


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise AvidityError(f"Cannot read the image {path} ({error}). Save it as PNG or JPEG, or remove it.") from None


def _header(path: Path) -> tuple[int, int, str]:
    with _open(path) as image:
        # Pillow has turned a TIFF's size already, and would decode a whole PNG to look for tags.
        tagged = image.format != "TIFF" and "exif" in image.info
        on_its_side = tagged and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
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
        # Loading turns a TIFF upright and drops its tag, so it comes first.
        image.load()
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        upright = image if turn is None else image.transpose(turn)
        pixels = np.asarray(_as_grey_or_rgb(upright) if dtype == "uint8" else upright)
    if dtype == "float32" and not np.isfinite(pixels).all():
        raise AvidityError(f"{path} has NaN or infinity among its pixels. Replace such values or remove the image.")
    return np.atleast_3d(pixels)[None]


def _as_grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        # On mid-grey, neither a black nor a white drawing disappears.
        image = Image.alpha_composite(Image.new("RGBA", image.size, (128, 128, 128, 255)), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")
