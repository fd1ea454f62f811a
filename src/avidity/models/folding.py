"""Folds batch normalisation into the convolution before it, for prediction."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

_FEWEST_TO_SLICE = 8


def fold_normalisation(network: nn.Module) -> nn.Module:
    """Fold in place, wherever a Sequential has the two layers in a row or with only max pooling between."""
    for chain in [module for module in network.modules() if type(module) is nn.Sequential]:
        conv: nn.Conv2d | None = None
        for index, layer in enumerate(list(chain)):
            if conv and type(layer) is nn.BatchNorm2d and _fold(conv, layer, is_pooled=chain[index - 1] is not conv):
                chain[index] = nn.Identity()
            if (
                type(layer) is nn.MaxPool2d
                and (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == (2, 2, 0, 1)
                and layer.ceil_mode
            ):
                chain[index] = _Halve()
            conv = layer if type(layer) is nn.Conv2d else conv if type(layer) is nn.MaxPool2d else None
    return network


class _Halve(nn.Module):
    """Computes MaxPool2d(2, ceil_mode=True) faster, by not finding where each maximum was."""

    def forward(self, maps: Tensor) -> Tensor:
        if torch.compiler.is_exporting() or not maps.is_cpu or len(maps) < _FEWEST_TO_SLICE or maps.requires_grad:
            return F.max_pool2d(maps, 2, ceil_mode=True)
        largest = maps[..., ::2, ::2].clone(memory_format=torch.channels_last)
        for corner in (maps[..., 1::2, ::2], maps[..., ::2, 1::2], maps[..., 1::2, 1::2]):
            part = largest[..., : corner.shape[2], : corner.shape[3]]
            torch.maximum(part, corner, out=part)
        return largest


def _fold(conv: nn.Conv2d, norm: nn.BatchNorm2d, *, is_pooled: bool) -> bool:
    mean, variance = norm.running_mean, norm.running_var
    # The largest of some values is no longer the largest once they are negated.
    if mean is None or variance is None or (is_pooled and norm.affine and norm.weight.min() < 0):
        return False
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, mean, variance, norm.eps, norm.weight, norm.bias
    )
    return True
