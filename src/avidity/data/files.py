"""Reads images that are stored as files: on disk, in an archive or in a table."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median_low, mode
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from avidity.data.images import (
    Canvas,
    Chunk,
    as_tensor,
    bands_convert,
    checksum,
    to_canvas,
    volumes_to_canvas,
    with_margins,
)
from avidity.data.no_data import Extremes, extremes
from avidity.data.pictures import Bitmap, Picture, Size, open_picture
from avidity.errors import AvidityError
from avidity.task import resize

# Unreadable formats are listed too, so that such files are reported instead of silently ignored.
_SUFFIXES = "avif bmp btf dcm gif heic heif jfif jp2 jpe jpeg jpg jxl nii nii.gz pbm pgm png pnm ppm tga tif tiff webp"
_IMAGE_ENDINGS = tuple(f".{suffix}" for suffix in _SUFFIXES.split())
_SAMPLE_SIZE, _LARGEST_CHUNK = 32, 32
"""The most images in the sample of a data set, and the most images in one chunk."""
_FOURTEEN_BITS = 2**14
_DRAFT_MARGIN = 1.5
"""A draft is decoded at no less than this multiple of its final size. Any smaller, it is sharper than in prediction."""


class ImageFile(NamedTuple):
    """An image file's name, and the means to read its bytes."""

    name: str
    load: Callable[[], bytes] | None = None
    """A function that returns the file's bytes, or None if `name` is a path on disk."""

    def content(self) -> bytes:
        return self.load() if self.load else Path(self.name).read_bytes()


def is_image_name(name: str) -> bool:
    """Return whether a file name has the suffix of an image format."""
    return name.lower().endswith(_IMAGE_ENDINGS)


class FileImages:
    """A sequence of image files that implements the Images protocol, decoding on several threads."""

    def __init__(self, files: Sequence[ImageFile]) -> None:
        self.files = list(files)

    def name(self, row: int) -> str:
        return self.files[row].name

    def __len__(self) -> int:
        return len(self.files)

    def natural_canvas(self) -> Canvas:
        """Return the median size and the most common band count and dtype in a sample of the files.

        Grey files count as three bands, since any other file might be in colour. The store drops colour if none is.
        """
        sample, problems = self.sample().files, []
        forms: dict[ImageFile, tuple[int, int, int, str]] = {}
        volumes: list[tuple[int, ...]] = []
        for file in sample:
            try:
                picture = open_picture(file.content())
                forms[file] = picture.height, picture.width, 3 if picture.bands == 1 else picture.bands, picture.dtype
                volumes += [(picture.height, picture.width, picture.bands, *picture.extent)] if picture.extent else []
            except Exception as error:
                problems.append(_problem(file, error))
        if not forms:
            raise AvidityError(f"None of the {len(sample)} images that were tried can be read. {problems[0]}")
        if 2 * len(volumes) > len(forms):
            height, width, depth, deep_side, high_side, wide_side = map(median_low, zip(*volumes, strict=True))
            extent, voxels = (deep_side, high_side, wide_side), (depth, height, width)
            return Canvas(height, width, depth, "float32", volume=extent, voxels=voxels)
        heights, widths, bands, dtypes = zip(*forms.values(), strict=True)
        deep = (file for file, form in forms.items() if form[3] == "uint16")
        can_mix = set(dtypes) == {"uint8", "uint16"} and all(map(_uses_sixteen_bits, deep))
        return Canvas(median_low(heights), median_low(widths), mode(bands), "uint8" if can_mix else mode(dtypes))

    def read(self, canvas: Canvas, *, draft: bool = False) -> Iterator[Chunk]:
        as_bytes = draft and canvas.dtype == "uint8"

        def load(rows: range) -> Chunk:
            images, checksums, problems, dtypes, image_extremes = {}, [], {}, [], []
            for row in rows:
                try:
                    picture = open_picture(content := self.files[row].content())
                    images[row], own_extremes = _on_canvas(picture, canvas, draft)
                    checksums.append(checksum(content))
                    dtypes.append("uint8" if canvas.dtype == "uint8" else picture.dtype)
                    image_extremes += [] if own_extremes is None else [own_extremes]
                except Exception as error:  # Decoders raise errors of every kind on a damaged file.
                    problems[row] = _problem(self.files[row], error)
            stacked = torch.empty(len(images), *canvas.shape, dtype=torch.uint8 if as_bytes else torch.float32)
            for slot, image in zip(stacked.numpy(), images.values(), strict=True):
                pixels = image[0].permute(1, 2, 0).numpy()
                slot[:] = np.rint(pixels) if as_bytes and image.is_floating_point() else pixels
            found = np.concatenate(image_extremes) if image_extremes else None
            return Chunk(list(images), stacked.permute(0, 3, 1, 2), checksums, problems, dtypes, found)

        # Threads help here, because the decoders and the resizing release the GIL.
        threads, start, size = torch.get_num_threads(), 0, 1
        pending: deque[Future[Chunk]] = deque()
        pool = ThreadPoolExecutor(threads)
        try:
            while start < len(self) or pending:
                while start < len(self) and len(pending) <= threads:
                    pending.append(pool.submit(load, range(len(self))[start : start + size]))
                    # Chunks start small, so that a time limit too short for huge files is refused at once.
                    start, size = start + size, min(size + 1, _LARGEST_CHUNK)
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def sample(self) -> "FileImages":
        return FileImages(self.files[:: 1 + len(self) // _SAMPLE_SIZE])

    def size(self, row: int) -> Size | None:
        """Return an image's (height, width) from its header, or None if the header is damaged, which `read` reports."""
        with suppress(Exception):
            picture = open_picture(self.files[row].content())
            return picture.height, picture.width
        return None


def _problem(file: ImageFile, error: Exception) -> str:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return f"Cannot read {file.name}: {cause.rstrip('.')}."


def _uses_sixteen_bits(file: ImageFile) -> bool:
    """Return whether a uint16 file is known to use the 16-bit scale. An unreadable file counts as using it."""
    with suppress(Exception):
        picture = open_picture(file.content())
        return picture.states_depth or _fills_range(picture.decode(None))
    return True


def _fills_range(pixels: Bitmap) -> bool:
    """Return whether uint16 pixels are all zero or exceed 14 bits, and so can be taken to use the 16-bit scale.

    Otherwise a dark 16-bit image cannot be told from an image of a 12-bit or 14-bit camera.
    """
    return not 0 < pixels.max() < _FOURTEEN_BITS


def _require_finite(pixels: Bitmap) -> None:
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        row, column, _ = np.argwhere(~np.isfinite(pixels))[0]
        raise ValueError(f"it has NaN or infinity at row {row}, column {column}; replace such values")


def _volume_on_canvas(picture: Picture, canvas: Canvas, draft: bool) -> tuple[Tensor, Extremes]:
    if not canvas.volume:
        raise ValueError(f"it is a volume of {picture.bands} slices, but training did not read files of volumes")
    if not picture.extent:
        raise ValueError("it is not a volume, as the training files are; mark a TIFF's pages as depth or time")
    _require_finite(pixels := picture.decode(None))
    # Slices come and go with resizing, so they share the extremes of the whole volume.
    found = extremes(pixels.reshape(1, len(pixels), -1, 1), draft=draft).repeat(canvas.bands, 1)
    return volumes_to_canvas(as_tensor(pixels[None]), picture.extent, canvas), found


def _on_canvas(picture: Picture, canvas: Canvas, draft: bool) -> tuple[Tensor, Extremes | None]:
    """Decode an image and convert it to the canvas. Also return its extreme values, unless the canvas is 8-bit."""
    if picture.extent or canvas.volume:
        return _volume_on_canvas(picture, canvas, draft)
    if not bands_convert(picture.bands, canvas):
        bands = "is a grey or colour image" if picture.bands in (1, 3) else f"has {picture.bands} bands"
        raise ValueError(f"it {bands}, but the training images have {canvas.bands} band(s)")
    height, width = canvas.inner_size((picture.height, picture.width))
    least = round(_DRAFT_MARGIN * height), round(_DRAFT_MARGIN * width)
    pixels = picture.decode(least if draft else None)
    if draft and picture.is_jpeg and (canvas.bands, canvas.dtype) == (3, "uint8"):
        # The store rounds to uint8 anyway, and resizing uint8 takes a fraction of the time.
        image = torch.from_numpy(np.array(pixels[None], order="C")).permute(0, 3, 1, 2)
        return with_margins(resize(image, height, width), canvas), None
    _require_finite(pixels)
    if (picture.dtype, canvas.dtype) == ("uint16", "uint8") and (picture.states_depth or _fills_range(pixels)):
        return to_canvas(pixels[None], canvas) / 257, None
    if picture.dtype != canvas.dtype != "float32":
        known = f" from {canvas.scale.low:.4g} to {canvas.scale.high:.4g}" if canvas.scale else ""
        raise ValueError(
            f"its pixels are {picture.dtype} from {pixels.min():.4g} to {pixels.max():.4g} and the training images' "
            f"are {canvas.dtype}{known}, so it is unclear how to scale them; save all at one bit depth"
        )
    if canvas.dtype == "uint8":
        return to_canvas(pixels[None], canvas), None
    # Grey and colour files may share a chunk.
    found = np.broadcast_to(extremes(pixels[None], draft=draft), (1, 3 if canvas.bands == 1 else canvas.bands, 4))
    return to_canvas(pixels[None], canvas), found
