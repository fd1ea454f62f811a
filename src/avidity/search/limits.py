"""--max-params and --max-latency, which bind the delivered ensemble as a whole."""

import math
from collections.abc import Sequence
from functools import lru_cache

from avidity.data.training_set import TrainingSet
from avidity.ensemble.latency import seconds_for_one_image
from avidity.ensemble.model import EnsembleRecord, MemberRecord, assemble
from avidity.errors import AvidityError
from avidity.nets.build import Architecture, cost_of
from avidity.settings import Settings
from avidity.spaces.augmentation import View

Network = tuple[Architecture, tuple[View, ...]]

_CAUTION = 1.15
"""Timings vary from one to the next."""


class Limits:
    def __init__(self, settings: Settings, data: TrainingSet) -> None:
        self._parameters, self._seconds = settings.max_params or math.inf, settings.max_latency or math.inf
        self.exist = bool(settings.max_params or settings.max_latency)
        self._data = data

    def allow(self, architecture: Architecture, views: tuple[View, ...] = ("plain",)) -> bool:
        return self.allow_together([(architecture, views)])

    def allow_together(self, networks: Sequence[Network]) -> bool:
        if self.exist and sum(cost_of(architecture).parameters for architecture, _ in networks) > self._parameters:
            return False
        return math.isinf(self._seconds) or _CAUTION * sum(map(self._latency, networks)) <= self._seconds

    def require(self, architecture: Architecture, kind: str) -> None:
        """`kind` says which network this is, such as "The smallest network"."""
        if (parameters := cost_of(architecture).parameters) > self._parameters:
            raise AvidityError(
                f"{kind} for these images has {parameters:,} parameters. Raise --max-params from {self._parameters:,}."
            )
        if not self.allow(architecture):
            needed = 1000 * _CAUTION * self._latency((architecture, ("plain",)))
            raise AvidityError(
                f"{kind} for these images needs {needed:.2g}ms on this machine. "
                f"Raise --max-latency from {1000 * self._seconds:g}ms."
            )

    def _latency(self, network: Network) -> float:
        pixels = self._data.store.format
        member = MemberRecord(0, 1.0, network[0], pixels.mean, pixels.std, network[1])
        record = EnsembleRecord(self._data.classes, pixels.canvas, pixels.peak, (member,), 1.0)
        return _timed(record)


@lru_cache(4096)
def _timed(record: EnsembleRecord) -> float:
    """Once, so that what the plan has accepted is not refused later by chance."""
    return seconds_for_one_image(assemble(record), record.canvas)
