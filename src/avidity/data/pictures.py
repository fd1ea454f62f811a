"""Decodes the bytes of an image file into upright pixels.

Pillow does the decoding, except for files of which it would lose bit depth or bands.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from avidity.data.deep import deep_pixels
from avidity.data.layouts import arranged, kind_of, reordered, usual_axes
from avidity.data.limits import MOST_PIXELS
from avidity.data.nifti import open_nifti
from avidity.task.volumes import Extent

Bitmap = NDArray[Any]
"""The pixels of one image, with shape (height, width, bands)."""
Size = tuple[int, int]
"""An image's (height, width) in pixels."""

NO_SPACING = (
    "an array, whose orientation and spacing are unknown, and the training volumes are NIfTI files or TIFF stacks. "
    "Give files like those, or fit with --axes"
)
"""Why an array cannot be read among files of volumes."""

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DEEP_MODES = {"I;16": "uint16", "I;16B": "uint16", "I;16L": "uint16", "I": "float32", "F": "float32"}
"""The dtype in which each of Pillow's modes of more than 8 bits is stored."""
_MOST_PAGES = 64
"""A TIFF with more pages than this is taken for a stack, unless the pages are marked as channels."""


@dataclass(frozen=True)
class Picture:
    """An image file whose header has been read, and whose pixels can be decoded on demand.

    A faulty file raises ValueError or the decoder's own error.
    """

    height: int
    width: int
    bands: int
    dtype: str
    decode: Callable[[Size | None], Bitmap]
    """Decodes the pixels. Given a minimum (height, width), it may return a reduced image of at least that size."""
    is_jpeg: bool = False
    states_depth: bool = False
    """Whether the file declares 10 or 12 bits. Its values are then scaled to 16 bits, so low values do mean dark."""
    extent: Extent | None = None
    """For a volume, whose slices are its bands, its physical proportions."""
    volume_bands: int = 1
    """The bands of a volume. `bands` counts all slices of the first, then all of the second, and so on."""
    is_signal: bool = False
    """Whether the rows are the channels of a signal."""
    is_array: bool = False
    """Whether it is a bare array, which says nothing of orientation or spacing."""

    def __post_init__(self) -> None:
        if self.height * self.width * max(self.bands, 4) > 4 * MOST_PIXELS:
            raise ValueError(f"it is {self.width}x{self.height}, beyond {MOST_PIXELS:,} pixels; shrink or tile it")

    @property
    def kind(self) -> str:
        return "volume" if self.extent else "signal" if self.is_signal else "image"


def open_picture(content: bytes, axes: str | None = None) -> Picture:
    """Read the header of an image file or a .npy array, given the file's bytes. `axes` is the layout of an array."""
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return _array_picture(load_npy(content), axes)
    if content.startswith(_TIFF_SIGNATURES) and (picture := _scientific_tiff(content, axes)):
        return picture
    if scan := open_nifti(content):
        depth, height, width = scan.voxels

        def decode(least: Size | None) -> Bitmap:
            return scan.decode().reshape(height, width, -1)

        return Picture(
            height, width, scan.bands * depth, "float32", decode, extent=scan.extent, volume_bands=scan.bands
        )
    try:
        image = Image.open(io.BytesIO(content))
    except UnidentifiedImageError:
        raise ValueError("it is not an image in a format that avidity reads; save it as PNG, JPEG or TIFF") from None
    return picture_of(image, content)


def load_npy(content: bytes) -> NDArray[Any]:
    """Return the one signal, image or volume in a .npy file, given its bytes."""
    return _one_input(np.lib.format.read_array(io.BytesIO(content), allow_pickle=False))


def _one_input(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "buif" or not 1 <= array.ndim <= 4 or not array.size:
        raise ValueError(f"it holds {array.dtype} in the shape {array.shape}, not one signal, image or volume")
    return array


def _array_picture(array: NDArray[Any], axes: str | None) -> Picture:
    axes, dtype = axes or usual_axes(array.shape), stored_type(array.dtype)
    if len(axes) != array.ndim:
        raise ValueError(f"it has the shape {array.shape}, but the layout {axes} has {len(axes)} axes")
    extent, volume_bands = None, 1
    if "D" in axes:
        height, width, volume_bands, depth = (values := reordered(array[None], axes, "HWCD")[0]).shape
        pixels, extent = values.reshape(height, width, -1), (depth, height, width)
    else:
        pixels = arranged(array[None], axes)[0]
    height, width, bands = pixels.shape
    traits: dict[str, Any] = {"extent": extent, "volume_bands": volume_bands, "is_signal": "L" in axes}
    return Picture(height, width, bands, dtype, lambda _: pixels.astype(dtype, copy=False), is_array=True, **traits)


def picture_of(image: Image.Image, content: bytes | None = None) -> Picture:
    """Wrap a Pillow image as a Picture. With the file's bytes in `content`, bit depths above 8 are preserved."""
    # Pillow orients a TIFF itself, and would decode a whole PNG to look for EXIF tags that follow the pixels.
    tagged = image.format != "TIFF" and "exif" in image.info
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1
    height, width = _upright_size((image.height, image.width), orientation)
    if content and (deep := deep_pixels(image, content)):

        def decode_deep(least: Size | None) -> Bitmap:
            pixels = np.atleast_3d(deep.decode())
            return _upright(_over_grey(pixels) if pixels.shape[2] in (2, 4) else pixels, orientation)

        return Picture(height, width, 3, "uint16", decode_deep, states_depth=deep.bits < 16)

    def decode(least: Size | None) -> Bitmap:
        if least:
            image.draft(None, _upright_size(least, orientation)[::-1])
        image.load()
        turn = image.getexif().get(ExifTags.Base.Orientation, 1) if image.format == "PNG" else orientation
        return _upright(np.atleast_3d(np.asarray(image if image.mode in _DEEP_MODES else _grey_or_rgb(image))), turn)

    return Picture(height, width, 3, _DEEP_MODES.get(image.mode, "uint8"), decode, image.format in ("JPEG", "MPO"))


def stored_type(dtype: np.dtype[Any]) -> str:
    """Return the name of the dtype in which pixels of this dtype are stored: uint8, uint16 or float32."""
    return {"bool": "uint8", "uint8": "uint8", "uint16": "uint16"}.get(dtype.name, "float32")


def _grey_or_rgb(image: Image.Image) -> Image.Image | Bitmap:
    if image.has_transparency_data:
        return _over_grey(np.asarray(image.convert("RGBA")))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _scientific_tiff(content: bytes, axes: str | None) -> Picture | None:
    """Open a TIFF with tifffile, keeping all bands and bits. Return None for a single page of ordinary 8-bit pixels."""
    import tifffile
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    tiff = tifffile.TiffFile(io.BytesIO(content))
    series, *others = tiff.series
    page, sizes = series.keyframe, dict(zip(series.axes, series.shape, strict=True))
    if any(not other.keyframe.is_reduced for other in others):
        raise ValueError("it holds several separate images; save one image a file")
    planes = series.size // (sizes["Y"] * sizes["X"])
    step = next((axis for axis in "ZT" if sizes.get(axis, 1) > 1), None)
    depth, pages = sizes[step] if step else 0, planes // page.samplesperpixel
    if not depth and pages > _MOST_PAGES and "C" not in sizes:
        depth = pages
    # tifffile calls an axis Q or I if the file does not say what it is.
    is_unmarked = not set(series.axes).isdisjoint("QI")
    if axes and (is_unmarked or kind_of(axes) != ("volume" if depth else "image")):
        return _array_picture(_one_input(series.asarray()), axes)
    has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    is_one_page = planes == page.samplesperpixel
    if is_one_page and stored_type(series.dtype) == "uint8" and len(page.extrasamples) == has_alpha:
        return None
    orientation, has_alpha = page.tags.valueof("Orientation", 1), has_alpha and is_one_page
    is_cmyk = page.photometric == PHOTOMETRIC.SEPARATED and planes - has_alpha == 4 and not depth

    def decode(least: Size | None) -> Bitmap:
        pixels = np.moveaxis(series.asarray(), (series.axes.index("Y"), series.axes.index("X")), (0, 1))
        if depth:
            # Each band's slices go together.
            others = series.axes.replace("Y", "").replace("X", "")
            if step:
                pixels = np.moveaxis(pixels, 2 + others.index(step), -1)
            elif "S" in others:
                pixels = np.moveaxis(pixels, 2 + others.index("S"), 2)
        pixels = pixels.reshape(sizes["Y"], sizes["X"], planes)
        if pixels.dtype.kind == "u" and (is_cmyk or page.photometric == PHOTOMETRIC.MINISWHITE):
            top, inks = 2**page.bitspersample - 1, slice(0, planes - has_alpha)
            pixels[..., inks] = top - pixels[..., inks]
            if is_cmyk:
                pixels = np.dstack([pixels[..., :3] * (pixels[..., 3:4] / top), pixels[..., 4:]]).astype(pixels.dtype)
        return _upright(_over_grey(pixels) if has_alpha else pixels, orientation)

    # A float or signed band marked as alpha has no known opaque value, and is far more likely to be data.
    has_alpha = has_alpha and series.dtype.kind == "u"
    height, width = _upright_size((sizes["Y"], sizes["X"]), orientation)
    bands, dtype = planes - has_alpha - is_cmyk, stored_type(series.dtype)
    if depth:
        return Picture(height, width, bands, dtype, decode, extent=(depth, height, width), volume_bands=bands // depth)
    return Picture(height, width, bands, dtype, decode)


def _over_grey(pixels: Bitmap) -> Bitmap:
    """Blend an image whose last band is alpha onto mid-grey, on which neither black nor white drawings disappear."""
    colours, alpha, top = pixels[..., :-1], pixels[..., -1:], np.iinfo(pixels.dtype).max
    if alpha.min() == top:
        return colours
    grey = np.float32((top + 1) / 2)
    return (grey + (colours - grey) * (alpha / np.float32(top))).round().astype(pixels.dtype)


def _upright_size(size: Size, orientation: int) -> Size:
    """Return an image's (height, width) after its EXIF orientation is applied."""
    return (size[1], size[0]) if orientation in (5, 6, 7, 8) else size


def _upright(pixels: Bitmap, orientation: int) -> Bitmap:
    """Rotate and flip pixels according to an EXIF orientation.

    ImageOps.exif_transpose is not used because it also rewrites the other tags, and fails on malformed ones.
    """
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
