"""The tuned numbers of `auto`. They were chosen on held-out slices of the benchmarks' training data."""

from typing import Any, ClassVar

from avidity.models.chain.founders import Size
from avidity.task import View


class Tuning:
    # The size of the networks

    sizes = (
        *(Size(8, 8), Size(16, 8), Size(16, 16), Size(24, 16), Size(32, 16), Size(32, 24), Size(32, 32), Size(32, 48)),
        *(Size(32, 64), Size(32, 64, 1), Size(32, 96, 1), Size(32, 128, 1), Size(64, 64, 1), Size(64, 96, 1)),
    )
    """The founders to choose from, smallest first."""
    gap_to_time = 2.2
    """From this ratio of work, extrapolating a timing errs so far that the next size is timed anyway."""
    plenty_of_epochs = 30
    """Above this many epochs, a larger network is preferred to more members."""
    least_for_backbones = 20, 15, 1000
    """Pretrained backbones are tried from this image side, and from a budget of these seconds or these steps."""

    least_for_backbones_on_volumes = 11_000, 165
    """On volumes they need a budget of these steps or seconds, because slices seldom look like photos."""

    # The schedule

    cycle_epochs = 20, 0.15
    """A cycle's epochs for 1,000 images, and the power of the image count by which they grow."""
    cycle_steps = 250
    """The fewest steps that a planned cycle has."""
    ample_cycles = 12
    """Beyond this many cycles, more budget buys longer cycles as well as more of them."""
    lineage_cycles = 6
    """The cycles of one lineage. With fewer in the whole budget, a search could not pay and there is none."""
    refit_share = 0.45
    """The share of a lineage's cycles that train on all images."""
    tail_share = 0.1
    """A lone network trains this last share of its schedule on all images."""
    tail_steps = 8
    """That last share is worth a trial of its own from this many steps."""
    shortest_cycle = 0.5
    """The share of a cycle that is still worth starting."""
    shortest_needed = 0.125
    """The share of a cycle that is worth starting while there is no model, or a fold lacks its score."""
    failures_to_give_up = 3
    """The search ends when this many trials in a row have failed."""

    # The race between kinds of network

    heat_share = 0.025
    """The share of the budget that each entrant gets in the first heat, if the race can afford it."""
    race_share = 0.18
    """The share of the budget that the first two heats may take."""
    second_heat = 2
    """Each later heat is this many times as long as the first."""
    barely_started = 0.1
    """Leaders that tie get a third heat if they avoid less than this share of guessing's loss."""
    ample_for_race = 2000, 60
    """Beyond a budget of these steps or seconds, the heats grow only with its square root."""
    least_for_heat = 20, 0.15
    """There is no race if the first heat would be shorter than these steps or seconds."""
    race_rate = 0.15
    """Muon's learning rate in the race. It is high because a heat has few steps."""
    race_validation = 0.2
    """The share of the first lineage's training images on which the entrants are compared, up to `most_scored`."""
    fewest_for_race = 50
    """There is no race on fewer training images."""
    usual_batch = 32
    """A kind enters only if its smallest network has room for this batch."""
    steepest_projection = 0.5
    """An entrant's loss is projected to fall by at most this factor."""
    clearly_worse = 2.0, 0.05
    """An entrant is clearly worse if it trails by these standard errors, and by this share of the other's loss."""
    runner_up_share = 0.4
    """The share of the budget for a runner-up that is not clearly worse than the winner."""

    # The large mutations of the race's winner

    clone_share = 0.011
    """The share of the budget that each clone gets."""
    clones_in_budget = 40
    """Clones are trained only if what is left of the budget would pay for this many."""
    most_clones = 8
    clones_to_confirm = 2
    """The most leading clones that train on, beside their parent."""
    clone_recipe: ClassVar[dict[str, Any]] = dict.fromkeys(("rotation", "zoom", "warp", "colour", "mixing"), 0.0)
    """Clones are only shifted. Stronger augmentation would keep them from learning anything in so short a time."""
    least_for_clone = 100, 2.5
    """There are no clones if each would get less than these steps or seconds."""
    ample_for_clones = 20_000, 600
    """Beyond a budget of these steps or seconds, a clone's amount grows only with its square root."""
    clone_lead = 2.0, 0.1
    """A clone must lead by these standard errors and this share of its loss. Two seeds often differ by half that."""

    # The probes

    probe_share = 0.06, 0.2
    """The share of the budget that a probe gets, and the share above which it is cut short or skipped."""
    least_for_probe = 60, 5
    """The fewest steps of a probe, and the fewest epochs that the whole budget must buy for there to be one."""
    most_scored = 1000
    """The most images that a probe is scored on, and up to which other trials are scored in every view."""
    tile_share = 0.1
    """The share of the budget that reading tiles may cost."""
    tile_share_if_little_learned = 0.5
    little_learned = 1 / 3
    """A probe has learned little if it avoids less than this share of guessing's mistakes."""
    clear_harm = 0.03
    """A flip is refused if it costs this share of what a network has learned, beyond two standard errors."""
    possible_harm: ClassVar[dict[View, float]] = {"mirrored": 0.15, "upended": 0.1, "transposed": 0.1}
    """A flip is also refused if it could cost this share, within one standard error."""
    harm_of_sound_distortion = 0.1
    """The most that a distortion costs where it keeps the label, by blurring or hiding a little."""

    # The recipe

    rate_by_epochs = (15, 45), (0.85, 1.2)
    """The factor on Muon's learning rate is interpolated from a cycle's epochs, between these points."""
    rate_with_rotations = 0.55
    """A further factor on the learning rate of a network with rotation labels."""
    recipe_by_repetition: tuple[tuple[float, dict[str, Any]], ...] = (
        *((0, {"label_smoothing": 0.2}), (4, {"label_smoothing": 0.1})),
        *((8, {"rotation": 8.0, "warp": 0.04, "colour": 0.25}), (15, {"dropout": 0.25})),
        *((35, {"mixing": 0.25, "rotation": 15.0}), (70, {"mixing": 0.5, "zoom": 0.35})),
    )
    """Recipe genes that a founder takes from each value of `sizing.repetition` on."""
    parameters_for_dropout = 4
    """Dropout needs this many parameters for each bit of the labels. A smaller network cannot memorise them anyway."""
    mixup_if_only_shifted = 18, 0.5
    """From these epochs a network memorises images that are only shifted, so this share of them is mixed."""
    least_for_rotations = 25, 1000
    """The `sizing.repetition` and the steps of the whole budget from which rotation labels pay."""
    distillation = 3, 80
    """The most teachers of a lone network, and the epochs from which they gain more than the time that they cost."""

    # Breeding

    strongest_mutation = 0.7
    """The standard deviation of a gene's noise, in bins, for a parent that scores 0."""
    growth_chance = 0.1
    """The chance that a child grows a layer."""
    strength_chance = 0.3
    """The chance that a child changes the strength of all augmentation at once."""
    work_range = 0.55, 2.3
    """A network's work relative to the founder's. All get equal time, which is too little for a much larger one."""
    least_work_of_parent = 0.95
    """A child's work relative to its parent's, at the least. One that shrinks loses weights that it inherits."""
    losses_to_stop = 2
    """Lineages get no more children once this many generations in a row have not beaten the unmutated sibling."""
    lead_to_win = 1.0
    """The standard errors by which a child must lead. Most mutations of a sound design do a little harm."""
