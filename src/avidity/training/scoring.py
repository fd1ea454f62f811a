"""A trained network's predictions for images that are already on the device."""

import torch
from torch import Tensor, nn

from avidity.nets.views import vote
from avidity.spaces.augmentation import View
from avidity.training.device import Hardware


@torch.inference_mode()
def predict_rows(
    network: nn.Module, images: Tensor, rows: Tensor, view: View, batch_size: int, hardware: Hardware
) -> Tensor:
    """Class probabilities, on the CPU."""
    network.eval()
    with hardware.autocast():
        votes = [vote(network, images[batch].to(hardware.dtype), [view]) for batch in rows.split(batch_size)]
    return torch.cat(votes).cpu()
