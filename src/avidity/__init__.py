"""Labelled images and a time limit in, a trained and calibrated ensemble out."""

from typing import TYPE_CHECKING, Any

from avidity.errors import AvidityError

if TYPE_CHECKING:
    from avidity.estimator import ImageClassifier, ImageRegressor, load

__all__ = ["AvidityError", "ImageClassifier", "ImageRegressor", "load"]


def __getattr__(name: str) -> Any:
    # They bring in PyTorch and scikit-learn, which `avidity --help` must not wait for.
    if name in __all__:
        from avidity import estimator

        return getattr(estimator, name)
    raise AttributeError(f"module 'avidity' has no attribute '{name}'")
