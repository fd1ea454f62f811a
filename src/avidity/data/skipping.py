"""Images that cannot be read are left out and named, unless they are many."""

from collections.abc import Mapping

from avidity.errors import AvidityError

_ALWAYS_FEW, _FEW_SHARE = 3, 0.05


class Skipped:
    def __init__(self, total: int) -> None:
        self._total = total
        self.problems: list[str] = []

    def add(self, problems: Mapping[int, str]) -> None:
        self.problems += problems.values()
        if len(self.problems) > min(max(_ALWAYS_FEW, _FEW_SHARE * self._total), self._total // 2):
            raise AvidityError(
                f"At least {len(self.problems)} of the {self._total} images cannot be read or used, too many to leave "
                f"out. Mend or remove them. {' '.join(self.problems[:_ALWAYS_FEW])}"
            )
