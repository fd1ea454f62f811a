"""--max-params and --max-latency, which limit the delivered ensemble as a whole."""

import math
import time
from collections.abc import Sequence
from functools import lru_cache
from statistics import median

import torch

from avidity.data.training_set import TrainingSet
from avidity.engine import Trial
from avidity.ensemble.model import Ensemble, EnsembleRecord, MemberRecord, assemble
from avidity.errors import AvidityError
from avidity.models import Architecture, cost_of
from avidity.runs.summary import Summary
from avidity.task import View

_LATENCY_MARGIN = 1.15
"""A network must fit with this factor to spare, because timings vary."""
_MOST_TIMINGS = 9
_SECONDS_OF_TIMING = 0.1


class Limits:
    """Tells whether networks would keep the user's limits on parameters and on the time for one image."""

    def __init__(self, data: TrainingSet, max_params: int | None, max_latency: float | None) -> None:
        self._data, self._parameters, self.seconds = data, max_params or math.inf, max_latency or math.inf
        self.exist = bool(max_params or max_latency)

    def allow(self, architecture: Architecture, views: tuple[View, ...] = ("plain",), copies: int = 1) -> bool:
        """Return whether an ensemble of that many such networks would keep the limits."""
        return self._allow_together([(architecture, views)] * copies)

    def first_that_fit(self, trials: Sequence[Trial]) -> list[Trial]:
        """Go through the trials in order, and keep each one that still fits beside those kept before it."""
        kept: list[Trial] = []
        for trial in trials:
            if self._allow_together([(member.architecture, member.views) for member in (*kept, trial)]):
                kept.append(trial)
        return kept

    def require(self, architecture: Architecture, name: str) -> None:
        """Raise an error if the network alone breaks a limit. `name` is for the message: "The smallest network"."""
        if (parameters := cost_of(architecture).parameters) > self._parameters:
            raise AvidityError(
                f"{name} for these images has {parameters:,} parameters. Raise --max-params from {self._parameters:,}."
            )
        if not self.allow(architecture):
            raise AvidityError(
                f"{name} for these images needs {1000 * self._latency(architecture, ('plain',)):.2g}ms on this "
                f"machine. Raise --max-latency from {1000 * self.seconds:g}ms."
            )

    def require_of_model(self, summary: Summary, latency: float) -> None:
        """Raise an error if the delivered model, which by now has one member, still breaks a limit."""
        saved = f"It is saved in {summary.run}, and can be used as it is. To keep the limit, fit again"
        if summary.parameters > self._parameters:
            raise AvidityError(
                f"The model has {summary.parameters:,} parameters with one member, over --max-params "
                f"{self._parameters:,}. {saved} with a lower one."
            )
        if latency > self.seconds:
            raise AvidityError(
                f"The model takes {1000 * latency:.3g}ms an image with one member, over --max-latency "
                f"{1000 * self.seconds:g}ms. {saved} on an idle machine, or with a lower one."
            )

    def _allow_together(self, networks: Sequence[tuple[Architecture, tuple[View, ...]]]) -> bool:
        if self.exist and sum(cost_of(own).parameters for own, _ in networks) > self._parameters:
            return False
        return math.isinf(self.seconds) or sum(self._latency(*network) for network in networks) <= self.seconds

    def _latency(self, architecture: Architecture, views: tuple[View, ...]) -> float:
        member = MemberRecord.of(self._data, 0, 1.0, architecture, views)
        return _LATENCY_MARGIN * _timed(EnsembleRecord.of(self._data, [member], self._data.target.prior_calibration))


@lru_cache(4096)
def _timed(record: EnsembleRecord) -> float:
    """Each network is timed only once, so that one which the plan has accepted is not refused later by chance."""
    return seconds_for_one_image(assemble(record))


@torch.inference_mode()
def seconds_for_one_image(ensemble: Ensemble) -> float:
    """Return the median time that this machine's CPU takes to predict one image."""
    image, times = torch.zeros(1, *ensemble.record.canvas.input_shape), list[float]()
    # The first call is slow, and does not count.
    while len(times) < 2 or (len(times) <= _MOST_TIMINGS and sum(times[1:]) < _SECONDS_OF_TIMING):
        started = time.perf_counter()
        ensemble(image)
        times.append(time.perf_counter() - started)
    return median(times[1:])
