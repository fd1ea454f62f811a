"""Linear heads on frozen features, by discriminant analysis: exact, and a few milliseconds for all folds."""

import operator
from dataclasses import dataclass
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from avidity.task.ridge import standardised

_LOGIT_SPREAD = 2.0
"""The standard deviation that logits are scaled to. Unscaled, their probabilities would round to 0 and 1."""


@dataclass(frozen=True)
class _Sums:
    """The sufficient statistics of some images' features, for fitting a discriminant."""

    products: Tensor
    by_class: Tensor
    counts: Tensor

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.products + other.products, self.by_class + other.by_class, self.counts + other.counts)

    def __sub__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.products - other.products, self.by_class - other.by_class, self.counts - other.counts)

    def of(self, columns: Tensor) -> "_Sums":
        return _Sums(self.products[columns][:, columns], self.by_class[:, columns], self.counts)


class Discriminants:
    """Fits and cross-validates linear discriminants on any columns of one matrix of features."""

    def __init__(self, features: Tensor, labels: Tensor, parts: Tensor, log_priors: Tensor) -> None:
        """`parts` has each image's fold. Images with a negative one are never held out."""
        self._features, self.centre, self.spread = standardised(features)
        self._parts, self._log_priors = parts, log_priors
        members = F.one_hot(labels, len(log_priors)).float()
        self._sums = {}
        for part in parts.unique().tolist():
            own, classes = self._features[parts == part], members[parts == part]
            self._sums[part] = _Sums(own.T @ own, classes.T @ own, classes.sum(0))
        self._total = reduce(operator.add, self._sums.values())

    def cross_validate(self, columns: Tensor, shrinkage: float) -> tuple[Tensor, float]:
        """Return the held-out images' probabilities, and the factor that scaled their logits."""
        logits, total = torch.zeros(len(self._parts), len(self._log_priors)), self._total.of(columns)
        for part in (part for part in self._sums if part >= 0):
            weight, bias = _discriminant(total - self._sums[part].of(columns), shrinkage)
            logits[self._parts == part] = F.linear(self._features[self._parts == part][:, columns], weight, bias)
        probabilities, scale = self._softened(logits[self._parts >= 0])
        return probabilities.nan_to_num(1 / probabilities.shape[1]), scale

    def blend(self, probabilities: Tensor) -> Tensor:
        """Return the probabilities of the mean discriminant, given several heads' stacked probabilities."""
        return self._softened(probabilities.clamp(min=1e-30).log().mean(0) - self._log_priors)[0]

    def fit(self, columns: Tensor, shrinkage: float, scale: float, without: int | None) -> dict[str, Tensor]:
        """Return the tensors of a TransferNetwork's head, fitted to all images but those of one fold."""
        sums = self._total - self._sums[without] if without in self._sums else self._total
        weight, bias = _discriminant(sums.of(columns), shrinkage)
        classifier = {"classifier.weight": weight * scale, "classifier.bias": bias * scale + self._log_priors}
        return {"centre": self.centre[columns], "spread": self.spread[columns], **classifier}

    def _softened(self, logits: Tensor) -> tuple[Tensor, float]:
        scale = _LOGIT_SPREAD / max(float(logits.std(1).mean()), 1e-6)
        return (logits * scale + self._log_priors).softmax(1), scale


def _discriminant(sums: _Sums, shrinkage: float) -> tuple[Tensor, Tensor]:
    means = sums.by_class / sums.counts.clamp(min=1)[:, None]
    within = (sums.products - means.T @ sums.by_class) / sums.counts.sum().clamp(min=1)
    within.diagonal().add_(shrinkage)
    weight = torch.cholesky_solve(means.T, torch.linalg.cholesky_ex(within).L).T
    bias = -(weight * means).sum(1) / 2
    # A class without images would lie at the centre, and attract every doubtful one.
    return weight, bias.where(sums.counts > 0, 2 * bias.min())
