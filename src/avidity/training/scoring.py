"""A trained network's predictions for images that are already on the device."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from avidity.nets.views import vote
from avidity.spaces.augmentation import View
from avidity.training.device import Hardware, full_float32
from avidity.training.patience import Patience


@torch.inference_mode()
def predict_rows(
    network: nn.Module, images: Tensor, rows: Tensor, view: View, batch_size: int, hardware: Hardware
) -> Tensor:
    """Class probabilities, on the CPU."""
    if not len(rows):
        return torch.empty(0, 0)
    # Without gradients a larger batch fits. It keeps an accelerator busy, but would spill a CPU's cache.
    batch_size *= 1 if hardware.device.type == "cpu" else 8
    network.eval()
    with hardware.autocast(), full_float32():
        votes = [vote(network, images[batch].to(hardware.dtype), [view]) for batch in rows.split(batch_size)]
    return torch.cat(votes).cpu()


class EarlyStopping:
    """Called after each epoch: stashes the weights on any gain in accuracy, and says whether patience has run out."""

    def __init__(self, network: nn.Module, patience: Patience, predict: Callable[[], Tensor], labels: Tensor) -> None:
        self._network, self._patience, self._predict, self._labels = network, patience, predict, labels
        self._best_accuracy = -1.0

    def __call__(self) -> bool:
        probabilities = self._predict()
        accuracy = float(((probabilities.argmax(1) == self._labels) & probabilities.isfinite().all(1)).float().mean())
        if accuracy > self._best_accuracy:
            self._best_accuracy, self._best_probabilities = accuracy, probabilities
            self._best_weights = {name: tensor.clone() for name, tensor in self._network.state_dict().items()}
        self._patience = self._patience.after(accuracy)
        return self._patience.is_over

    def restore_best(self) -> Tensor:
        """Puts the best epoch's weights back, and returns its predictions."""
        self._network.load_state_dict(self._best_weights)
        return self._best_probabilities
