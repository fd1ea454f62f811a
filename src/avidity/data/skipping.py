"""Unreadable images are skipped and reported, unless there are too many of them."""

from collections.abc import Mapping

from avidity.errors import AvidityError

_SKIPPABLE_COUNT, _SKIPPABLE_SHARE = 3, 0.05
"""The number of images, and the share of all images, that may be skipped. The larger applies, up to half of all."""


class Skipped:
    """Collects the error messages of the images that are skipped, out of `total` images in all."""

    def __init__(self, total: int) -> None:
        self._total = total
        self.problems: list[str] = []

    def add(self, problems: Mapping[int, str]) -> None:
        """Record the error messages of more images, given by row. Raise AvidityError once too many are skipped."""
        self.problems += problems.values()
        if len(self.problems) > min(max(_SKIPPABLE_COUNT, _SKIPPABLE_SHARE * self._total), self._total // 2):
            raise AvidityError(
                f"At least {len(self.problems)} of the {self._total} inputs cannot be read or used, too many to leave "
                f"out. Mend or remove them. {' '.join(self.problems[:_SKIPPABLE_COUNT])}"
            )
