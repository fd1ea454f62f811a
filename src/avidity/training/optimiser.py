"""Muon for convolution filters and AdamW for the rest or, in the papers' recipes, Adam or SGD for everything.

Muon (Jordan et al., 2024) steps along the orthogonalised momentum. torch.optim.Muon takes only matrices and always
computes in bfloat16, and creating any torch.optim.Optimizer imports PyTorch's compiler, most of a second.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from avidity.models.layers.hidden import HiddenLinear
from avidity.training.device import Hardware
from avidity.training.recipe import Recipe

_TRAINED_BY_MUON = nn.Conv1d, nn.Conv2d, nn.Conv3d, HiddenLinear

Gradients = Sequence[tuple[Tensor, Tensor]]
"""Pairs of a weight and its gradient."""
Matrices = tuple[list[Tensor], list[Tensor]]
"""A list of weights and a list of their gradients, with filters flattened to matrices."""


class Optimiser:
    """Updates a network's weights by the rule that its recipe names."""

    def __init__(self, network: nn.Module, recipe: Recipe, hardware: Hardware) -> None:
        self._recipe, self._dtype = recipe, hardware.dtype
        self._names: dict[Tensor, str] = {weight: name for name, weight in network.named_parameters()}
        self._weights = [weight for weight in self._names if weight.requires_grad]
        self._filters = {layer.weight for layer in network.modules() if isinstance(layer, _TRAINED_BY_MUON)}
        self.state: dict[str, Tensor] = {}
        """By the weight's name and the quantity. What is missing starts at zero."""

    @torch.no_grad()
    def descend(self, loss: Tensor, rate_factor: Tensor, weights: Sequence[Tensor] | None = None) -> None:
        """Takes one step, in `weights` alone if they are given: neither momentum nor decay touches the others.

        The factor is a tensor so that a CUDA graph can replay the step at another rate.
        """
        weights = weights or self._weights
        gradients = list(zip(weights, torch.autograd.grad(loss, weights, materialize_grads=True), strict=True))
        match self._recipe.optimiser:
            case "muon":
                _update(self._muon, [pair for pair in gradients if pair[0] in self._filters], rate_factor)
                _update(self._adam, [pair for pair in gradients if pair[0] not in self._filters], rate_factor)
            case "adam":
                _update(self._adam, gradients, rate_factor)
            case "sgd":
                _update(self._sgd, gradients, rate_factor)

    def load(self, state: Mapping[str, Tensor]) -> None:
        self.state = {key: tensor.to(self._weights[0].device, copy=True) for key, tensor in state.items()}

    def forget(self, weight: Tensor) -> None:
        for quantity in ("momentum", "square", "count"):
            self.state.pop(f"{self._names[weight]}/{quantity}", None)

    def _muon(self, gradients: Gradients, matrices: Matrices, rate_factor: Tensor) -> None:
        rate, keep = rate_factor * self._recipe.muon_rate, self._recipe.muon_momentum
        # Filters of one shape are orthogonalised together: for small ones the calls cost more than the products.
        alike: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight, gradient, momentum in zip(*matrices, self._kept("momentum", gradients), strict=True):
            torch.add(gradient, momentum, alpha=keep, out=momentum)
            alike[momentum.shape].append((weight, gradient.add(momentum, alpha=keep)))
        for (rows, _), group in alike.items():
            weights, steps = zip(*group, strict=True)
            for matrix, direction in zip(weights, _orthogonalise(torch.stack(steps), self._dtype), strict=True):
                # A fixed norm takes the place of weight decay: the normalisation that follows ignores scale.
                matrix.mul_(rows**0.5 / matrix.norm().clamp(min=1e-7)).addcmul_(direction, rate, value=-1)

    def _adam(self, gradients: Gradients, matrices: Matrices, rate_factor: Tensor) -> None:
        adam(
            *matrices,
            self._kept("momentum", gradients),
            self._kept("square", gradients),
            [],
            self._kept("count", gradients),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate_factor * self._recipe.adam_rate,
            weight_decay=self._recipe.weight_decay,
            decoupled_weight_decay=self._recipe.optimiser == "muon",
            eps=1e-8,
            maximize=False,
        )

    def _sgd(self, gradients: Gradients, matrices: Matrices, rate_factor: Tensor) -> None:
        sgd(
            *matrices,
            [*self._kept("momentum", gradients)],
            fused=True,
            lr=rate_factor * self._recipe.sgd_rate,
            momentum=self._recipe.sgd_momentum,
            nesterov=True,
            dampening=0.0,
            weight_decay=self._recipe.weight_decay,
            maximize=False,
        )

    def _kept(self, quantity: str, gradients: Gradients) -> list[Tensor]:
        kept = []
        for weight, _ in gradients:
            if (key := f"{self._names[weight]}/{quantity}") not in self.state:
                self.state[key] = weight.new_zeros(() if quantity == "count" else _as_matrix(weight).shape)
            kept.append(self.state[key])
        return kept


def _as_matrix(filters: Tensor) -> Tensor:
    """Flatten a convolution's weights to one row for each filter. Tensors of one or two axes keep their shape.

    The result is a view if the weights are channels-last, and otherwise a copy.
    """
    return (filters.movedim(1, -1).flatten(1) if filters.ndim > 2 else filters).contiguous()


def _update(rule: Callable[[Gradients, Matrices, Tensor], None], gradients: Gradients, rate_factor: Tensor) -> None:
    matrices = [_as_matrix(weight) for weight, _ in gradients]
    rule(gradients, (matrices, [_as_matrix(gradient) for _, gradient in gradients]), rate_factor)
    for (weight, _), matrix in zip(gradients, matrices, strict=True):
        # In other layouts, such as MPS's, the matrix is a copy. Its columns keep their order, for checkpoints.
        if matrix.data_ptr() != weight.data_ptr():
            weight.copy_(matrix.view(weight.movedim(1, -1).shape).movedim(-1, 1))


def _orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Three Newton-Schulz steps, which bring each matrix's larger singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT, dtype).mT
    matrices = (matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)).to(dtype)
    for _ in range(3):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
