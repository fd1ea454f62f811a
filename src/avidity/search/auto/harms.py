"""Learns which flips and distortions keep the label, from what they cost held-out images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from avidity.data.folds import Indices
from avidity.ensemble.calibration import Numbers, Probabilities, fit_calibration, losses, standard_error
from avidity.settings import AugmentationSettings
from avidity.spaces.augmentation import DISTORTIONS, VIEWS, Distortion, Symmetry, View


@dataclass(frozen=True)
class Harm:
    """What a view or a distortion costs each held-out image, as a share of what the network has learned."""

    rows: Indices
    costs: Numbers


Harms = Mapping[str, Harm]

_CLEAR_HARM = 0.03
_POSSIBLE_HARM: dict[View, float] = {"mirrored": 0.15, "upended": 0.1, "transposed": 0.1}
_HARM_OF_A_SOUND_DISTORTION = 0.1
"""At most. It blurs or hides a little even where it keeps the label."""


def harms_of(predictions: Mapping[str, Probabilities], rows: Indices, all_labels: Indices) -> Harms:
    """Compared with those called plain. An image that has several of the rows is still one witness."""
    labels, (distinct, image, times) = all_labels[rows], np.unique(rows, return_inverse=True, return_counts=True)
    even = np.zeros(predictions["plain"].shape[1])
    calibration = fit_calibration(predictions["plain"], labels, np.ones(len(labels)), even, even)
    lost = {name: np.bincount(image, losses(votes, labels, calibration)) / times for name, votes in predictions.items()}
    gain_over_guessing = np.bincount(image, -np.log(np.bincount(labels)[labels] / len(labels))) / times - lost["plain"]
    learned = gain_over_guessing.mean()
    if learned <= 2 * standard_error(gain_over_guessing):
        # A network that has learned nothing is indifferent to every change.
        return {}
    return {name: Harm(distinct, (own - lost["plain"]) / learned) for name, own in lost.items()}


def harmful_distortions(evidence: Sequence[Harms], settings: AugmentationSettings) -> list[Distortion]:
    """A network that trained on a distortion, and still loses much by it, cannot tell the label through it."""

    def is_clear(harm: Numbers) -> bool:
        return bool(harm.mean() - 2 * standard_error(harm) > _HARM_OF_A_SOUND_DISTORTION)

    # Not pooled: the networks saw the same images, and a weak one would hide what a better one shows.
    return [
        kind for kind in open_distortions(settings) if any(is_clear(one[kind].costs) for one in evidence if kind in one)
    ]


def open_distortions(settings: AugmentationSettings) -> list[Distortion]:
    """Those that the user leaves to the data."""
    return [kind for kind in DISTORTIONS if getattr(settings, kind) is None]


def allowed_symmetry(evidence: Sequence[Harms], settings: AugmentationSettings) -> Symmetry:
    """The largest under all of whose views held-out images are recognised as well as they are upright.

    A wrong flip costs several times what a right one gains, so weak evidence counts against a view.
    """
    known = known_flips(settings)

    def is_harmless(view: View) -> bool:
        if view in known:
            return known[view]
        if not (seen := [harms[view] for harms in evidence if view in harms]):
            return False
        # Several networks that were scored on one image are one piece of evidence, not several.
        _, image, times = np.unique(np.concatenate([one.rows for one in seen]), return_inverse=True, return_counts=True)
        harm = np.bincount(image, np.concatenate([one.costs for one in seen])) / times
        mean, error = harm.mean(), standard_error(harm)
        return bool(mean - 2 * error < _CLEAR_HARM and mean + error < _POSSIBLE_HARM[view])

    return next(symmetry for symmetry in reversed(VIEWS) if all(map(is_harmless, VIEWS[symmetry])))


def known_flips(settings: AugmentationSettings) -> dict[View, bool]:
    said: dict[View, bool | None] = {
        "plain": True,
        "mirrored": settings.turn or settings.mirror,
        "upended": settings.turn or settings.upend,
        "transposed": settings.turn,
    }
    return {view: keeps_label for view, keeps_label in said.items() if keeps_label is not None}
