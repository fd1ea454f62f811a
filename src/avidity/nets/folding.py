"""Folds batch normalisation into the convolution before it, for prediction."""

from torch import nn
from torch.nn.utils import fuse_conv_bn_weights


def fold_normalisation(network: nn.Module) -> nn.Module:
    """In place, wherever a plain Sequential has the two in a row, or with only a max-pool between them."""
    for chain in [module for module in network.modules() if type(module) is nn.Sequential]:
        conv: nn.Conv2d | None = None
        for index, layer in enumerate(list(chain)):
            if conv and type(layer) is nn.BatchNorm2d and _fold(conv, layer, is_pooled=chain[index - 1] is not conv):
                chain[index] = nn.Identity()
            conv = layer if type(layer) is nn.Conv2d else conv if type(layer) is nn.MaxPool2d else None
    return network


def _fold(conv: nn.Conv2d, norm: nn.BatchNorm2d, *, is_pooled: bool) -> bool:
    mean, variance = norm.running_mean, norm.running_var
    # The largest of some values is no longer the largest once they are negated.
    if mean is None or variance is None or (is_pooled and norm.affine and norm.weight.min() < 0):
        return False
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, mean, variance, norm.eps, norm.weight, norm.bias
    )
    return True
