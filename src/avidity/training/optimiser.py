"""Muon for convolution filters and AdamW for the rest or, in the papers' recipes, Adam for everything.

Muon (Jordan et al., 2024) steps along the orthogonalised momentum. torch.optim.Muon takes only matrices and always
computes in bfloat16, and creating any torch.optim.Optimizer imports PyTorch's compiler, most of a second.
"""

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from avidity.training.device import Hardware
from avidity.training.recipe import Recipe


class Optimiser:
    def __init__(self, network: nn.Module, recipe: Recipe, hardware: Hardware) -> None:
        self._recipe, self._dtype = recipe, hardware.dtype
        weights = [weight for weight in network.parameters() if weight.requires_grad]
        by_muon = [weight.ndim == 4 and recipe.optimiser == "muon" for weight in weights]
        self._filters = [weight for weight, chosen in zip(weights, by_muon, strict=True) if chosen]
        self._others = [weight for weight, chosen in zip(weights, by_muon, strict=True) if not chosen]
        self._momenta = [torch.zeros_like(_as_matrix(weight)) for weight in self._filters]
        self._means = [torch.zeros_like(_as_matrix(weight)) for weight in self._others]
        self._squares = [torch.zeros_like(_as_matrix(weight)) for weight in self._others]
        self._counts = [torch.zeros((), device=hardware.device) for _ in self._others]

    @torch.no_grad()
    def descend(self, loss: Tensor, rate_factor: Tensor) -> None:
        """Takes one step. The factor is a tensor so that a CUDA graph can replay the step at another rate."""
        recipe = self._recipe
        gradients = torch.autograd.grad(loss, [*self._filters, *self._others])
        filter_rate = rate_factor * recipe.muon_rate
        for weight, gradient, momentum in zip(self._filters, gradients, self._momenta, strict=False):
            matrix, gradient = _as_matrix(weight), _as_matrix(gradient)
            torch.add(gradient, momentum, alpha=recipe.muon_momentum, out=momentum)
            direction = _orthogonalise(gradient.add(momentum, alpha=recipe.muon_momentum), self._dtype)
            # A fixed norm takes the place of weight decay: the normalisation that follows ignores scale.
            matrix.mul_(len(matrix) ** 0.5 / matrix.norm().clamp(min=1e-7)).addcmul_(direction, filter_rate, value=-1)
        adam(
            [_as_matrix(weight) for weight in self._others],
            [_as_matrix(gradient).contiguous() for gradient in gradients[len(self._filters) :]],
            self._means,
            self._squares,
            [],
            self._counts,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate_factor * recipe.adam_rate,
            weight_decay=recipe.weight_decay,
            decoupled_weight_decay=recipe.optimiser == "muon",
            eps=1e-8,
            maximize=False,
        )


def _as_matrix(filters: Tensor) -> Tensor:
    """One row a filter, which for channels-last filters is a view. Other tensors stay as they are."""
    return filters.permute(0, 2, 3, 1).flatten(1) if filters.ndim == 4 else filters


def _orthogonalise(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """Three Newton-Schulz steps, which bring the larger singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T, dtype).T
    matrix = (matrix / matrix.norm().clamp(min=1e-12)).to(dtype)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
