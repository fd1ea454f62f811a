"""Learns which flips and distortions keep the label, from what they cost held-out images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from avidity.settings import AugmentationSettings
from avidity.strategies.auto.tuning import Tuning
from avidity.task import (
    DISTORTIONS,
    VIEWS,
    Distortion,
    Indices,
    Numbers,
    Predictions,
    Symmetry,
    Target,
    View,
    standard_error,
)


@dataclass(frozen=True)
class Harm:
    """What a view or a distortion costs each held-out image, as a share of what the network has learned."""

    rows: Indices
    costs: Numbers


Harms = Mapping[str, Harm]


def harms_of(variants: Mapping[str, Predictions], rows: Indices, all_labels: Indices, target: Target) -> Harms:
    """Compare each variant's predictions with those called "plain". An image that is in several rows counts once."""
    distinct, image, times = np.unique(rows, return_inverse=True, return_counts=True)
    by_row = target.gains_over_guessing([variants["plain"], *variants.values()], all_labels[rows])
    plain, *gains = (np.bincount(image, own) / times for own in by_row)
    if plain.mean() <= 2 * standard_error(plain):
        # A network that has learned nothing is indifferent to every change.
        return {}
    return {name: Harm(distinct, (plain - own) / plain.mean()) for name, own in zip(variants, gains, strict=True)}


def harmful_distortions(evidence: Sequence[Harms], settings: AugmentationSettings) -> list[Distortion]:
    """Return the distortions that clearly harm a network that trained on them, and so change the label."""

    def is_clear(harm: Numbers) -> bool:
        return bool(harm.mean() - 2 * standard_error(harm) > Tuning.harm_of_sound_distortion)

    # The networks are judged one by one. They saw the same images, and a weak one would hide what a better one shows.
    found = {name for harms in evidence for name, harm in harms.items() if is_clear(harm.costs)}
    return [kind for kind in open_distortions(settings) if kind in found]


def open_distortions(settings: AugmentationSettings) -> list[Distortion]:
    """Return the distortions that the user has neither required nor forbidden."""
    return [kind for kind in DISTORTIONS if getattr(settings, kind) is None]


def allowed_symmetry(evidence: Sequence[Harms], settings: AugmentationSettings) -> Symmetry:
    """Return the largest symmetry in whose views held-out images are recognised as well as upright.

    A wrong flip costs several times what a right one gains, so weak evidence counts against a view.
    """
    known = known_flips(settings)

    def is_harmless(view: View) -> bool:
        if view in known:
            return known[view]
        if not (seen := [harms[view] for harms in evidence if view in harms]):
            return False
        # Several networks that were scored on one image are one piece of evidence, not several.
        _, image, times = np.unique(np.concatenate([own.rows for own in seen]), return_inverse=True, return_counts=True)
        harm = np.bincount(image, np.concatenate([own.costs for own in seen])) / times
        mean, error = harm.mean(), standard_error(harm)
        return bool(mean - 2 * error < Tuning.clear_harm and mean + error < Tuning.possible_harm[view])

    return next(symmetry for symmetry in reversed(VIEWS) if all(map(is_harmless, VIEWS[symmetry])))


def known_flips(settings: AugmentationSettings) -> dict[View, bool]:
    """Return whether each view keeps the label, for those views that the user's settings decide."""
    said: dict[View, bool | None] = {"plain": True, "transposed": settings.turn}
    said |= {"mirrored": settings.turn or settings.mirror, "upended": settings.turn or settings.upend}
    return {view: keeps_label for view, keeps_label in said.items() if keeps_label is not None}
