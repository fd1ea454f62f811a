"""Decoders for files with more than 8 bits per sample, which Pillow opens but would reduce to 8 bits."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_UINT16_MAX = 2**16 - 1
_PNG_BIT_DEPTH, _SGI_BYTES_A_SAMPLE = 24, 3
"""The byte offsets of the bit depth in a PNG header, and of the bytes per sample in an SGI header."""
_CODESTREAM, _FIRST_COMPONENT = b"\xff\x4f\xff\x51", 42
"""The bytes that start a JPEG 2000 codestream, and the offset from there to the byte for its sign and bit depth."""


class DeepPixels(NamedTuple):
    """The bit depth of an image file with more than 8 bits per sample, and a decoder that preserves it."""

    bits: int
    decode: Callable[[], NDArray[Any]]
    """Decodes to uint16, with any alpha band last. Lower depths are scaled to 16 bits, as Pillow does for grey."""


def deep_pixels(image: Image.Image, content: bytes) -> DeepPixels | None:
    """Return a full-depth decoder for an image file, given its bytes, or None if Pillow would lose no bits."""
    find = {"PNG": _png, "JPEG2000": _jpeg2000, "PPM": _ppm, "AVIF": _avif, "SGI": _sgi}.get(image.format or "")
    return find(image, content) if find else None


def _png(image: Image.Image, content: bytes) -> DeepPixels | None:
    if content[_PNG_BIT_DEPTH] != 16:
        return None
    import imagecodecs

    return DeepPixels(16, lambda: imagecodecs.png_decode(content))


def _jpeg2000(image: Image.Image, content: bytes) -> DeepPixels | None:
    is_signed, highest_bit = divmod(content[content.index(_CODESTREAM) + _FIRST_COMPONENT], 128)
    if (bits := highest_bit + 1) <= 8 or image.mode == "I;16":
        return None
    if image.mode == "CMYK":
        raise ValueError(f"it is {bits}-bit CMYK; save it as RGB, or as TIFF")
    import imagecodecs

    def decode() -> NDArray[Any]:
        pixels = imagecodecs.jpeg2k_decode(content, planar=False) + np.float32(is_signed * 2**highest_bit)
        return (pixels * 2.0 ** (16 - bits)).clip(max=_UINT16_MAX).astype(np.uint16)

    return DeepPixels(bits, decode)


def _ppm(image: Image.Image, content: bytes) -> DeepPixels | None:
    _, _, start, arguments = image.tile[0]  # type: ignore[attr-defined]
    # Pillow gives its decoder the header's largest value, unless that is 255.
    if image.mode != "RGB" or isinstance(arguments, str) or (top := arguments[-1]) <= 255:
        return None

    def decode() -> NDArray[Any]:
        count = image.height * image.width * 3
        if content.startswith(b"P3"):
            samples = np.array(re.sub(rb"#[^\r\n]*", b"", content[start:]).split()[:count], np.uint16)
        else:
            samples = np.frombuffer(content, ">u2", count, start)
        return _scaled_to_uint16(samples.reshape(image.height, image.width, 3), top)

    return DeepPixels(top.bit_length(), decode)


def _avif(image: Image.Image, content: bytes) -> DeepPixels | None:
    flags = content[content.index(b"av1C") + 6]  # The codec's configuration: high_bitdepth, then twelve_bit.
    if not flags & 0x40:
        return None
    import imagecodecs

    bits = 12 if flags & 0x20 else 10

    def decode() -> NDArray[Any]:
        pixels = imagecodecs.avif_decode(content, index=0)
        return _scaled_to_uint16(pixels, 255 if pixels.dtype == np.uint8 else 2**bits - 1)

    return DeepPixels(bits, decode)


def _sgi(image: Image.Image, content: bytes) -> None:
    if content[_SGI_BYTES_A_SAMPLE] > 1:
        raise ValueError("it is a 16-bit SGI image, of which only 8 bits can be read; save it as PNG or TIFF")


def _scaled_to_uint16(samples: NDArray[Any], top: int) -> NDArray[Any]:
    """Rescale samples from the range 0 to `top` to the whole range of uint16."""
    return np.rint(samples.clip(max=top) * np.float32(_UINT16_MAX / top)).astype(np.uint16)
