"""Shrinks ImmuNES's search until it fits a budget."""

from avidity.data.training_set import Split, TrainingSet
from avidity.settings import ImmunesSettings, PartialTrainingSettings
from avidity.strategies.immunes.tuning import Tuning
from avidity.strategies.splits import final_split, search_split
from avidity.training.loop import steps_per_epoch


def partial_split(data: TrainingSet, settings: ImmunesSettings) -> Split:
    """Return the images that partial training trains and is scored on (section III-D)."""
    return search_split(data, settings.hold_out, settings.partial.validation_share, settings.partial.training_share)


def partial_steps(split: Split, partial: PartialTrainingSettings) -> int:
    return max(1, round(partial.max_epochs * steps_per_epoch(len(split.training), partial.batch_size)))


def scale_search(settings: ImmunesSettings, data: TrainingSet, steps: float) -> ImmunesSettings:
    """Fit the search into that many steps: first by shorter trials, and then by a smaller population."""
    partial, images = settings.partial, len(final_split(data, settings.hold_out).training)
    steps /= Tuning.trial_overhead
    lengths = (min(length, steps / count) for count, length in Tuning.trial_sizes)
    trial_steps = max(steps / typical_evaluations(settings), *lengths, 1)
    room = steps / trial_steps / typical_evaluations(settings)
    if room < 0.99:
        population = min(max(round(room * settings.population), Tuning.smallest_population), settings.population)
        # The first networks are too shallow, and a short search that waited for its clones to stall would never grow.
        generations = settings.phase_generations or 1
        settings = settings.changed(population=population, phase_generations=generations, wide_opening=False)
        if settings.deep_founders is None:
            settings = settings.changed(deep_founders=round(Tuning.founders_share * steps / trial_steps))
        for name in ("clones", "augmented_clones"):
            while getattr(settings, name) > 1 and typical_evaluations(settings) > 1.2 * steps / trial_steps:
                settings = settings.changed(**{name: getattr(settings, name) - 1})

    shown, (fewest_trained, fewest_scored) = trial_steps * Tuning.trial_batch, Tuning.smallest_subsets
    validation = min(partial.validation_share, max(fewest_scored, shown / 4) / images)
    # A fifth of a small data set is too little to learn from.
    training = max(partial.training_share, min(1 - validation, fewest_trained / images))
    epochs = min(partial.max_epochs, shown / (training * images))
    is_short = epochs < 1 or images < fewest_trained
    partial = partial.changed(
        validation_share=round(validation, 4) or validation,
        training_share=round(training, 4),
        max_epochs=round(epochs, 3) or epochs,
        batch_size=min(partial.batch_size, Tuning.trial_batch) if is_short else partial.batch_size,
    )
    return settings.changed(partial=partial)


def typical_evaluations(settings: ImmunesSettings) -> int:
    """Return about how many networks a search with these settings scores before it stops."""
    breeders, phases = settings.population + settings.insertions, Tuning.typical_phases
    generations = settings.phase_generations or Tuning.typical_generations
    phase = generations * (breeders * settings.clones + settings.insertions) + breeders * settings.augmented_clones
    return min(settings.population * (1 + settings.augmented_clones) + phases * phase, settings.max_evaluations)
