"""Records the range of the training images' pixel values, and refuses new images that are on a different scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avidity.errors import AvidityError

FAR = 3
"""A value counts as far from a range if it lies outside it by more than this many times the range's width."""
_STEADY_RATIO = 3
"""Images share one scale if the 90th percentile of their peak values is at most this multiple of the 10th."""
_FAR_BRIGHTER, _FAR_DARKER = 10, 50
"""An image is on another scale if its peak is this many times higher, or lower, than the training images' peak."""
_CLEARLY_NEGATIVE, _NEAR_ZERO = 0.2, 0.05
"""The distances from zero, as shares of a range's width, at which a minimum is clearly negative, or near zero."""
_MANY_DARK_IMAGES, _UNLIKELY_CHANCE = 8, 0.01
"""Two thresholds for deciding that new images were scaled down.

The first is the number of images of the training images' integer type that must all be dark. The second is the
probability below which a lack of negative values is not put down to chance.
"""
_DTYPE_MAXIMA = {"uint8": 2**8 - 1, "uint16": 2**16 - 1}
"""The largest value of each integer dtype."""


class Values(NamedTuple):
    """The lowest and highest pixel value of one image or of several, with their dtype and the number of images."""

    low: float
    high: float
    dtype: str
    images: int = 1

    @property
    def peak(self) -> float:
        """The largest absolute pixel value."""
        return max(-self.low, self.high)


@dataclass(frozen=True)
class Scale:
    """The range and dtype of the training images' pixel values, against which new images are checked."""

    low: float
    high: float
    dtype: str
    is_steady: bool
    """Whether the training images share one scale of values. MRI scans, for example, do not."""
    negative_share: float
    """The share of the non-blank training images that have values below zero."""

    @classmethod
    def of(cls, lows: NDArray[np.float64], highs: NDArray[np.float64], dtype: str) -> "Scale":
        """Build the Scale of a data set from each image's lowest and highest pixel value."""
        varied = lows < highs
        steady = bool(varied.any()) and (dtype == "uint8" or are_steady(np.maximum(-lows, highs)[varied]))
        # Count one extra image, since a few images do not prove that all have negative values.
        share = (lows[varied] < 0).sum() / (varied.sum() + 1)
        return cls(float(lows.min()), float(highs.max()), dtype, steady, float(share))

    def refuses(self, image: Values, together: Values) -> bool:
        """Return whether an image's values are on a different scale from those of the training images.

        `together` is the range of the images that it came with: one dark image may just be dark, but many that are all
        dark have been rescaled.
        """
        if not self.is_steady:
            return False
        is_blank = image.low == image.high
        if is_blank and (image.low == 0 or image.dtype == self.dtype != "float32"):
            return False
        return self._is_outside(image) or (self._is_shrunk(image, together.images) and self._is_shrunk(together))

    def refusal(self, name: str, image: Values) -> str:
        """Return the error message for an image whose values are on a different scale."""
        return (
            f"The values in {name} run from {image.low:.4g} to {image.high:.4g} ({image.dtype}), but those of the "
            f"training images from {self.low:.4g} to {self.high:.4g} ({self.dtype}). "
            "Scale them as the training images were, and replace any no-data pixels."
        )

    @property
    def _width(self) -> float:
        return self.high - self.low

    @property
    def _is_signed(self) -> bool:
        """Whether the training range reaches clearly below zero, and most training images have negative values."""
        return self.low < -_CLEARLY_NEGATIVE * self._width and self.negative_share > 0.5

    def _is_outside(self, image: Values) -> bool:
        """Return whether an image's values lie far outside the training range, or its dtype cannot hold that range."""
        if image.dtype == self.dtype == "uint8":
            return image.high > _FAR_BRIGHTER * self.high
        if image.dtype == self.dtype == "uint16":
            return image.high > (1 + FAR) * self.high
        if image.dtype in _DTYPE_MAXIMA and (self._is_signed or self.high > 2 * _DTYPE_MAXIMA[image.dtype]):
            return True  # Its type cannot hold the training images' values.
        if self.low >= -_NEAR_ZERO * self._width and image.low < -_CLEARLY_NEGATIVE * self._width:
            return True
        return image.low < self.low - FAR * self._width or image.high > self.high + FAR * self._width

    def _is_shrunk(self, values: Values, images: int | None = None) -> bool:
        """Return whether values lie within the training range but seem rescaled.

        Examples are 0..1 where training had 0..255, and 0..255 where it had -1000..1000.
        """
        images = images or values.images
        if values.peak < max(-self.low, self.high) / _FAR_DARKER:
            return images >= _MANY_DARK_IMAGES or not values.dtype == self.dtype != "float32"
        begins_at_zero = 0 <= values.low <= _NEAR_ZERO * values.high
        return self._is_signed and begins_at_zero and (1 - self.negative_share) ** images < _UNLIKELY_CHANCE


def are_steady(peaks: NDArray[np.float64]) -> bool:
    """Return whether images share one scale of values, given the largest absolute value of each."""
    darker, brighter = np.quantile(peaks, [0.1, 0.9], method="nearest")
    return bool(brighter <= _STEADY_RATIO * darker)


def check_peak(origin: str, peak: float, training_peak: float, *, may_be_dark: bool) -> None:
    """Raise if the largest absolute value of new images is far from that of the training images, as 1 is from 255.

    This is the only check that a model without a Scale can make.
    """
    too_dark = 0 < peak < training_peak / _FAR_DARKER and not may_be_dark
    if too_dark or peak > _FAR_BRIGHTER * training_peak > 0:
        raise AvidityError(
            f"The values in {origin} reach {peak:.4g}, but those of the training images reach {training_peak:.4g}. "
            "Scale them as the training images were, and give them as an array."
        )
