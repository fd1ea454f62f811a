"""The stopping rule of ImmuNES's two search loops and of its partial training."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor, nn

from avidity.task import Predictions


@dataclass(frozen=True)
class Patience:
    """Runs out after `limit` scores in a row that are not more than `threshold` above the last real gain."""

    limit: int
    threshold: float
    reference: float = -1.0
    stalls: int = 0

    def after(self, score: float) -> "Patience":
        if score > self.reference + self.threshold:
            return replace(self, reference=score, stalls=0)
        return replace(self, stalls=self.stalls + 1)

    @property
    def is_over(self) -> bool:
        return self.stalls >= self.limit


class EarlyStopping:
    """Called after each epoch. It keeps the most accurate weights so far, and returns whether to stop."""

    def __init__(
        self,
        network: nn.Module,
        patience: Patience,
        predict: Callable[[], Tensor],
        accuracy_of: Callable[[Predictions], float],
    ) -> None:
        self._network, self._patience, self._predict, self._accuracy_of = network, patience, predict, accuracy_of
        self._best_accuracy = -1.0

    def __call__(self) -> bool:
        predictions = self._predict()
        accuracy = self._accuracy_of(predictions.numpy()) if predictions.isfinite().all() else 0.0
        if accuracy > self._best_accuracy:
            self._best_accuracy, self._best_predictions = accuracy, predictions
            self._best_weights = {name: tensor.clone() for name, tensor in self._network.state_dict().items()}
        self._patience = self._patience.after(accuracy)
        return self._patience.is_over

    def restore_best(self) -> Tensor:
        """Put the best epoch's weights back, and return its predictions."""
        self._network.load_state_dict(self._best_weights)
        return self._best_predictions
