"""Says whether more time would help, by a rule of thumb on how often the members have seen each image."""

from collections.abc import Sequence

from avidity.engine import Trial
from avidity.engine.history import weight_ancestry
from avidity.models.trunk.genome import Transfer
from avidity.runs.summary import Summary

_FEW_EPOCHS, _MANY_EPOCHS, _NEARLY_PERFECT = 30, 120, 0.995


def outlook(summary: Summary, journal: Sequence[Trial], weights: dict[int, float]) -> tuple[str, str]:
    """Return a short answer to "Would more time help?", and the reason for it."""
    if (summary.expected_accuracy or 0) >= _NEARLY_PERFECT:
        return "Unlikely", "It makes next to no mistakes on the held-out images."
    leader = journal[max(weights, key=lambda member: (weights[member], member))]
    if isinstance(leader.architecture, Transfer):
        side = leader.architecture.side
        if side < 196:
            return "Probably", f"The leading pretrained network sees {side} pixels; more time buys a larger view."
        return "A little", "A pretrained network leads, at a high resolution. More images would do more."
    epochs = sum(trial.images_seen for trial in weight_ancestry(journal, leader)) / summary.images
    reason = f"The leading member has seen each image about {epochs:.{0 if epochs >= 2 else 1}f} times."
    if summary.at_chance and epochs >= _FEW_EPOCHS:
        return "Unlikely", f"{reason} Check the labels."
    if epochs < _MANY_EPOCHS:
        return "Probably" if epochs < _FEW_EPOCHS else "A little", reason
    return "Unlikely", f"{reason} More images would do more."
