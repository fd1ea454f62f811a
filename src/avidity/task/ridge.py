"""Linear heads on frozen features, by ridge regression."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

Regress = Callable[[Tensor], Tensor]
"""Maps responses for all images, with NaN where unknown, to cross-validated scores for the held-out images."""


@dataclass(frozen=True)
class Readout:
    """What is regressed on the features, and the linear map from the resulting scores to a network's outputs."""

    responses: Tensor
    weight: Tensor
    bias: Tensor


class Ridges:
    """Fits and cross-validates ridge regressions on any columns of one matrix of features."""

    def __init__(
        self, features: Tensor, parts: Tensor, read_out: Callable[[Regress], Readout], link: Callable[[Tensor], Tensor]
    ) -> None:
        """`parts` has each image's fold. Images with a negative one are never held out."""
        self._features, self._centre, self._spread = standardised(features)
        self._parts, self._read_out, self._link = parts, read_out, link
        owns = {part: self._features[parts == part] for part in parts.unique().tolist()}
        self._products = {part: own.T @ own for part, own in owns.items()}
        self._total = torch.stack(list(self._products.values())).sum(0)

    def cross_validate(self, columns: Tensor, shrinkage: float) -> tuple[Tensor, Readout]:
        features, parts = self._features[:, columns], self._parts
        solvers = {part: self._solver(columns, shrinkage, part) for part in self._products if part >= 0}

        @cache
        def regress(responses: Tensor) -> Tensor:
            scores = torch.zeros_like(responses)
            for part, solve in solvers.items():
                scores[parts == part] = F.linear(features[parts == part], *solve(responses))
            return scores[parts >= 0].nan_to_num()

        readout = self._read_out(regress)
        return self._link(F.linear(regress(readout.responses), readout.weight, readout.bias)), readout

    def blend(self, predictions: Tensor) -> Tensor:
        return predictions.mean(0)

    def fit(self, columns: Tensor, shrinkage: float, scale: Readout, without: int | None) -> dict[str, Tensor]:
        weight, bias = self._solver(columns, shrinkage, without)(scale.responses)
        classifier = {"classifier.weight": scale.weight @ weight, "classifier.bias": scale.weight @ bias + scale.bias}
        return {"centre": self._centre[columns], "spread": self._spread[columns], **classifier}

    def _solver(self, columns: Tensor, shrinkage: float, without: int | None) -> Callable[[Tensor], list[Tensor]]:
        """Return a function from responses to a weight and a bias. The costly factorisation is done only once."""
        is_used = (
            self._parts != without if without in self._products else torch.ones(len(self._parts), dtype=torch.bool)
        )
        products = self._total - self._products[without] if without in self._products else self._total
        features = self._features[is_used][:, columns]
        centre = features.mean(0).nan_to_num()
        covariance = products[columns][:, columns] / max(len(features), 1) - centre.outer(centre)
        covariance.diagonal().add_(shrinkage)
        factor = torch.linalg.cholesky_ex(covariance).L

        def solve(responses: Tensor) -> list[Tensor]:
            level = (own := responses[is_used]).nanmean(0).nan_to_num()
            cross = features.T @ (own - level).nan_to_num() / own.isfinite().sum(0).clamp(min=1)
            weight = torch.cholesky_solve(cross, factor).T
            return [weight, level - weight @ centre]

        return solve


def standardised(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the standardised features, with their centre and spread. A nearly constant one is not blown up."""
    centre, spread = features.mean(0), features.std(0)
    spread = spread.clamp(min=float(spread.mean()) / 100 + 1e-6)
    return (features - centre) / spread, centre, spread


def fitted_lines(scores: Tensor, responses: Tensor, steepest: float) -> tuple[Tensor, Tensor]:
    """Return each column's least-squares slope, kept between 0 and `steepest`, and its intercept."""
    centred = scores - scores.mean(0)
    slopes = ((centred * responses).sum(0) / centred.square().sum(0)).nan_to_num(0).clamp(0, steepest)
    return slopes, responses.mean(0) - slopes * scores.mean(0)
