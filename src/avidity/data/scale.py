"""The scale of the training images' values, and the refusal of new images that are on another."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avidity.errors import AvidityError

FAR = 3
"""A value is far from a range if it lies this many times the range's width outside it."""
_STEADY_RATIO = 3
"""The most that the brighter images' peaks may exceed the darker ones', by deciles, in a set with one scale."""
_FAR_BRIGHTER, _FAR_DARKER = 10, 50
_CLEARLY_NEGATIVE, _NEAR_ZERO = 0.2, 0.05
"""Shares of a range's width."""
_MANY, _UNLIKELY = 8, 0.01
_TOPS = {"uint8": 2**8 - 1, "uint16": 2**16 - 1}


class Values(NamedTuple):
    """Of one image or several."""

    low: float
    high: float
    dtype: str
    images: int = 1

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    dtype: str
    is_steady: bool
    """Whether the images share one scale. MRI scans, for one, do not."""
    negative_share: float
    """Of the images, those with values below zero."""

    @classmethod
    def of(cls, lows: NDArray[np.float64], highs: NDArray[np.float64], dtype: str) -> "Scale":
        """From each image's lowest and highest value."""
        varied = lows < highs
        steady = bool(varied.any()) and (dtype == "uint8" or are_steady(np.maximum(-lows, highs)[varied]))
        # One more than were seen, since a few images do not prove that all are negative.
        share = (lows[varied] < 0).sum() / (varied.sum() + 1)
        return cls(float(lows.min()), float(highs.max()), dtype, steady, float(share))

    def refuses(self, image: Values, together: Values) -> bool:
        """`together` are the images that it came with. One may be dark, where many that are all dark are scaled."""
        if not self.is_steady:
            return False
        is_blank = image.low == image.high
        if is_blank and (image.low == 0 or image.dtype == self.dtype != "float32"):
            return False
        return self._is_outside(image) or (self._is_shrunk(image, together.images) and self._is_shrunk(together))

    def refusal(self, name: str, image: Values) -> str:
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
        return self.low < -_CLEARLY_NEGATIVE * self._width and self.negative_share > 0.5

    def _is_outside(self, image: Values) -> bool:
        if image.dtype == self.dtype == "uint8":
            return image.high > _FAR_BRIGHTER * self.high
        if image.dtype == self.dtype == "uint16":
            return image.high > (1 + FAR) * self.high
        if image.dtype in _TOPS and (self._is_signed or self.high > 2 * _TOPS[image.dtype]):
            return True  # Its type cannot hold the training images' values.
        if self.low >= -_NEAR_ZERO * self._width and image.low < -_CLEARLY_NEGATIVE * self._width:
            return True
        return image.low < self.low - FAR * self._width or image.high > self.high + FAR * self._width

    def _is_shrunk(self, values: Values, images: int | None = None) -> bool:
        """Such as 0..1 for 0..255, or 0..255 for -1000..1000. These lie within the training images' range."""
        images = images or values.images
        if values.peak < max(-self.low, self.high) / _FAR_DARKER:
            return images >= _MANY or not values.dtype == self.dtype != "float32"
        begins_at_zero = 0 <= values.low <= _NEAR_ZERO * values.high
        return self._is_signed and begins_at_zero and (1 - self.negative_share) ** images < _UNLIKELY


def are_steady(peaks: NDArray[np.float64]) -> bool:
    darker, brighter = np.quantile(peaks, [0.1, 0.9], method="nearest")
    return bool(brighter <= _STEADY_RATIO * darker)


def check_peak(origin: str, peak: float, training_peak: float, *, may_be_dark: bool) -> None:
    """Refuses 0..1 where training had 0..255 and the like. It is all that a model without a Scale can check."""
    too_dark = 0 < peak < training_peak / _FAR_DARKER and not may_be_dark
    if too_dark or peak > _FAR_BRIGHTER * training_peak > 0:
        raise AvidityError(
            f"The values in {origin} reach {peak:.4g}, but those of the training images reach {training_peak:.4g}. "
            "Scale them as the training images were, and give them as an array."
        )
