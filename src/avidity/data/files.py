"""Reads images that are stored as files: on disk, in an archive or in a table."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median_low, mode
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from avidity.data.images import (
    Canvas,
    Chunk,
    as_floats,
    bands_convert,
    checksum,
    misfit,
    to_canvas,
    volume_extremes,
    volumes_to_canvas,
    with_margins,
)
from avidity.data.layouts import Outline, common_axes, kind_of, reordered
from avidity.data.no_data import Extremes, extremes
from avidity.data.pictures import NO_SPACING, Bitmap, Picture, Size, load_npy, open_picture
from avidity.errors import AvidityError
from avidity.task import resize

# Unreadable formats are listed too, so that such files are reported instead of silently ignored.
_SUFFIXES = "avif bmp btf dcm gif heic heif jfif jp2 jpe jpeg jpg jxl nii nii.gz pbm pgm png pnm ppm tga tif tiff webp"
_IMAGE_ENDINGS = (*(f".{suffix}" for suffix in _SUFFIXES.split()), ".npy")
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
    made_from: Literal["array", "picture"] | None = None
    """What a Python caller passed, if the bytes are a .npy file that was made from it."""

    def content(self) -> bytes:
        return self.load() if self.load else Path(self.name).read_bytes()

    def open(self, content: bytes, axes: str | None) -> Picture:
        """Read the header from the file's bytes. Raise ValueError if it is not an input of that layout."""
        picture = open_picture(content, "HWC" if self.made_from == "picture" else axes)
        if axes and picture.kind != kind_of(axes):
            raise ValueError(f"it holds one {picture.kind}, but the layout {axes} is that of {kind_of(axes)}s")
        if axes and picture.volume_bands > 1 and "C" not in axes:
            raise ValueError(f"it has {picture.volume_bands} bands, but the layout {axes} has no C for them")
        return picture


def is_image_name(name: str) -> bool:
    """Return whether a file name has the suffix of an image, a volume or an array."""
    return name.lower().endswith(_IMAGE_ENDINGS)


def is_array_name(name: str) -> bool:
    return name.lower().endswith(".npy")


class FileImages:
    """A sequence of image files that implements the Images protocol, decoding on several threads."""

    def __init__(self, files: Sequence[ImageFile]) -> None:
        self.files = list(files)

    def name(self, row: int) -> str:
        return self.files[row].name

    def __len__(self) -> int:
        return len(self.files)

    @property
    def are_array_files(self) -> bool:
        """Whether most of the files are .npy files."""
        return 2 * sum(is_array_name(file.name) for file in self.files) > len(self)

    def natural_canvas(self, axes: str | None = None) -> Canvas:
        """Return the median size and the most common band count and dtype in a sample of the files.

        Grey files count as three bands, since any other file might be in colour. The store drops colour if none is.
        """
        sample, problems, axes = self.sample().files, [], axes or self._guessed_axes()
        forms: dict[ImageFile, tuple[int, int, int, str]] = {}
        volumes: list[tuple[int, ...]] = []
        for file in sample:
            try:
                picture = file.open(file.content(), axes)
                bands = 3 if picture.bands == 1 and not picture.is_signal else picture.bands
                forms[file] = picture.height, picture.width, bands, picture.dtype
                if picture.extent:
                    voxels = picture.bands // picture.volume_bands, picture.height, picture.width
                    volumes.append((picture.volume_bands, *voxels, *picture.extent))
            except Exception as error:
                problems.append(_problem(file, error))
        if not forms:
            raise AvidityError(f"None of the {len(sample)} files that were tried can be read. {problems[0]}")
        if 2 * len(volumes) > len(forms):
            bands, depth, height, width, deep_side, high_side, wide_side = map(median_low, zip(*volumes, strict=True))
            extent, voxels = (deep_side, high_side, wide_side), (depth, height, width)
            canvas = Canvas(height, width, bands * depth, "float32", volume=extent, voxels=voxels)
            return replace(canvas, volume_bands=bands, axes=axes)
        heights, widths, counts, dtypes = zip(*forms.values(), strict=True)
        if self.are_array_files or (axes and kind_of(axes) == "signal"):
            # An array's type says nothing of its scale, and float32 holds every type.
            dtype = "uint8" if set(dtypes) == {"uint8"} else "float32"
        else:
            deep = (file for file, form in forms.items() if form[3] == "uint16")
            can_mix = set(dtypes) == {"uint8", "uint16"} and all(map(_uses_sixteen_bits, deep))
            dtype = "uint8" if can_mix else mode(dtypes)
        return Canvas(median_low(heights), median_low(widths), mode(counts), dtype, axes=axes)

    def _guessed_axes(self) -> str | None:
        """Return the layout of arrays that look like signals or volumes, or None for any other files."""
        sample, outlines = self.sample().files, []
        for file in (file for file in sample if file.made_from == "array" or is_array_name(file.name)):
            with suppress(Exception):  # `read` reports a damaged file.
                array = load_npy(file.content())
                outlines.append(Outline(array.shape, max(-float(array.min()), float(array.max()))))
        return common_axes(outlines, are_files=self.are_array_files) if 2 * len(outlines) > len(sample) else None

    def read(self, canvas: Canvas, *, draft: bool = False) -> Iterator[Chunk]:
        as_bytes = draft and canvas.dtype == "uint8"

        def load(rows: range) -> Chunk:
            images, checksums, problems, dtypes, image_extremes = {}, [], {}, [], []
            for row in rows:
                try:
                    picture = self.files[row].open(content := self.files[row].content(), canvas.axes)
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

    def size(self, row: int, axes: str | None) -> Size | None:
        """Return an image's (height, width) from its header, or None if the header is damaged, which `read` reports."""
        with suppress(Exception):
            picture = self.files[row].open(self.files[row].content(), axes)
            return picture.height, picture.width
        return None


def _problem(file: ImageFile, error: Exception) -> str:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return f"Cannot read {file.name}: {cause.rstrip('.')}."


def _uses_sixteen_bits(file: ImageFile) -> bool:
    """Return whether a uint16 file is known to use the 16-bit scale. An unreadable file counts as using it."""
    with suppress(Exception):
        picture = file.open(file.content(), None)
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
        slices = picture.bands // picture.volume_bands
        raise ValueError(f"it is a volume of {slices} slices, but training did not read files of volumes")
    if picture.is_array and not canvas.axes:
        raise ValueError(f"it is {NO_SPACING}")
    if not picture.extent:
        raise ValueError("it is not a volume, as the training files are; mark a TIFF's pages as depth or time")
    if cause := misfit(picture.volume_bands, canvas):
        raise ValueError(f"it {cause}")
    _require_finite(pixels := picture.decode(None))
    volume = reordered(pixels.reshape(1, *pixels.shape[:2], picture.volume_bands, -1), "HWCD", "CDHW")
    converted = volumes_to_canvas(as_floats(volume), None if picture.is_array else picture.extent, canvas)
    return converted, volume_extremes(volume, canvas, draft=draft)


def _on_canvas(picture: Picture, canvas: Canvas, draft: bool) -> tuple[Tensor, Extremes | None]:
    """Decode an image and convert it to the canvas. Also return its extreme values, unless the canvas is 8-bit."""
    if picture.extent or canvas.volume:
        return _volume_on_canvas(picture, canvas, draft)
    if cause := misfit(picture.height, canvas):
        raise ValueError(f"it {cause}")
    if picture.is_signal and picture.height != canvas.height:
        raise ValueError(f"it is one row of values, but the training inputs have {canvas.height} rows")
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
