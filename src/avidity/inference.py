"""Applies a run's model to new images: predict and evaluate."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from avidity.data.copies.overlap import count_near_copies
from avidity.data.folds import Indices
from avidity.data.groups import group_names
from avidity.data.images import Chunk, Images, Label, LabelledImages
from avidity.data.screening import screened
from avidity.data.skipping import Skipped
from avidity.data.sources import Data, Unread, open_each, open_source
from avidity.data.training_set import DataRecord, number_labels
from avidity.ensemble.calibration import Probabilities, expected_calibration_error, losses
from avidity.ensemble.estimate import Estimate, recalls
from avidity.ensemble.model import Ensemble, EnsembleRecord, load_ensemble
from avidity.errors import AvidityError
from avidity.nets.build import cost_of, passes_of
from avidity.nets.layout import to_device
from avidity.runs.folder import DATA, RunFolder
from avidity.settings import DataSettings
from avidity.training.device import choose_hardware, full_float32

_FEWEST_IN_A_BATCH = 8
_ACTIVATIONS_PER_BATCH = {"cpu": 1 << 22, "mps": 1 << 25, "cuda": 1 << 27}
"""On a CPU, a batch that stays in the cache is the fastest."""


@dataclass(frozen=True)
class Predictions:
    inputs: list[str]
    classes: tuple[Label, ...]
    probabilities: Probabilities
    problems: Sequence[str]
    """Of the inputs that could not be read."""
    notes: Sequence[str] = ()
    """Of the files in a folder that are no images."""


@dataclass(frozen=True)
class MemberResult:
    candidate: int
    weight: float
    accuracy: float


@dataclass(frozen=True)
class ClassResult:
    label: Label
    images: int
    recall: float


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    balanced_accuracy: float
    nll: float
    ece: float
    at_chance: bool
    images: int
    part: str
    """Which images were used: test or all."""
    seen_images: int
    """How many of them the run was fitted on."""
    seen_groups: int
    near_copies: int | None
    """How many more are near copies of those. None where the training images could not be found to compare with."""
    classes: tuple[ClassResult, ...]
    members: tuple[MemberResult, ...]
    skipped: Sequence[str]


@dataclass(frozen=True)
class Answers:
    """A run's answers on labelled images."""

    ensemble: EnsembleRecord
    part: str
    labels: Indices
    probabilities: Probabilities
    member_labels: Indices
    """(members, images)"""
    seen_images: int
    seen_groups: int
    skipped: Sequence[str]
    parts: Sequence[LabelledImages]


def predict(
    run: Path, inputs: Sequence[Path], device: str = "auto", precision: str = "float32"
) -> Iterator[Predictions]:
    """A few images at a time, in order. Every input gets an answer or a message, and none stops the others."""
    ensemble = to_device(load_ensemble(RunFolder.open(run)), (hardware := choose_hardware(device, precision)).device)
    return predict_with(ensemble, open_each(inputs, ensemble.record.canvas), hardware.dtype)


def predict_with(
    ensemble: Ensemble, inputs: Iterable[Images | Unread], dtype: torch.dtype = torch.float32
) -> Iterator[Predictions]:
    classes = ensemble.record.classes
    nothing = Predictions([], classes, np.empty((0, len(classes)), np.float32), ())
    for part in inputs:
        if isinstance(part, Unread):
            yield replace(nothing, problems=[part.message]) if part.is_error else replace(nothing, notes=[part.message])
            continue
        try:
            for chunk, votes in _poll(ensemble, part, dtype):
                names, probabilities = [part.name(row) for row in chunk.rows], ensemble.combine(votes).numpy()
                yield Predictions(names, classes, probabilities, list(chunk.problems.values()))
        except AvidityError as error:  # It concerns a whole array, such as its bands.
            yield replace(nothing, problems=[str(error)])


def answer(run: Path, data: str, device: str = "auto", label: str | None = None, precision: str = "float32") -> Answers:
    """On the data's test part, or on all of the data if it has none. `label` names a table's column of labels."""
    folder, hardware = RunFolder.open(run), choose_hardware(device, precision)
    ensemble = to_device(load_ensemble(folder), hardware.device)
    settings = DataSettings.model_validate(folder.manifest()["settings"]["data"])
    fitted = folder.read_record(DATA, DataRecord) if folder.has(DATA) else None
    return answer_with(ensemble, data, settings.changed(label=label or settings.label), fitted, hardware.dtype)


def answer_with(
    ensemble: Ensemble,
    data: Data,
    settings: DataSettings,
    fitted: DataRecord | None = None,
    dtype: torch.dtype = torch.float32,
) -> Answers:
    source = open_source(data, settings)
    known, seen = set(fitted.checksums if fitted else ()), 0
    parts = [source["test"]()] if "test" in source else [load() for load in source.values()]
    numbered = [number_labels(part.labels, ensemble.record.classes, str(data)) for part in parts]
    skipped, labels, combined, by_member = Skipped(sum(map(len, numbered))), [], [], []
    for part, numbers in zip(parts, numbered, strict=True):
        for chunk, votes in _poll(ensemble, part.images, dtype):
            skipped.add(chunk.problems)
            seen += sum(checksum in known for checksum in chunk.checksums)
            labels.append(numbers[list(chunk.rows)])
            combined.append(ensemble.combine(votes).numpy())
            by_member.append(votes.argmax(2).numpy())
    answers = np.concatenate(labels), np.concatenate(combined), np.concatenate(by_member, 1)
    groups: set[str] = set()
    if fitted and settings.group:
        with suppress(AvidityError):  # Other data need not have the groups.
            groups = {name for part in parts for name in group_names(part, settings.group)}.intersection(fitted.groups)
    used = "test" if "test" in source else "all"
    return Answers(ensemble.record, used, *answers, seen, len(groups), skipped.problems, parts)


def evaluate(
    run: Path, data: str, device: str = "auto", label: str | None = None, precision: str = "float32"
) -> Evaluation:
    answers, folder = answer(run, data, device, label, precision), RunFolder.open(run)
    if not folder.has(DATA):
        return measure(answers)
    manifest, record = folder.manifest(), answers.ensemble
    places = [place for place in dict.fromkeys([manifest["data"], data]) if place]
    settings, fitted = DataSettings.model_validate(manifest["settings"]["data"]), folder.read_record(DATA, DataRecord)
    return measure(answers, count_near_copies(answers.parts, places, settings, fitted, record.classes, record.canvas))


def measure(answers: Answers, near_copies: int | None = None) -> Evaluation:
    labels, probabilities, predicted = answers.labels, answers.probabilities, answers.probabilities.argmax(1)
    overall, by_class = Estimate.of(predicted, labels), zip(*recalls(predicted, labels), strict=True)
    return Evaluation(
        accuracy=overall.accuracy,
        balanced_accuracy=overall.balanced_accuracy,
        nll=float(losses(probabilities, labels).mean()),
        ece=expected_calibration_error(probabilities.max(1), predicted == labels),
        at_chance=overall.at_chance,
        images=len(labels),
        part=answers.part,
        seen_images=answers.seen_images,
        seen_groups=answers.seen_groups,
        near_copies=near_copies,
        classes=tuple(ClassResult(answers.ensemble.classes[c], int(n), float(recall)) for c, n, recall in by_class),
        members=tuple(
            MemberResult(member.candidate, member.weight, float(np.mean(given == labels)))
            for member, given in zip(answers.ensemble.members, answers.member_labels, strict=True)
        ),
        skipped=answers.skipped,
    )


@torch.inference_mode()
def _poll(ensemble: Ensemble, part: Images, dtype: torch.dtype) -> Iterator[tuple[Chunk, Tensor]]:
    """The members' votes, on the CPU."""
    record, device = ensemble.record, next(ensemble.parameters()).device
    activations = max(
        cost_of(one.architecture).activations * len(one.views) * passes_of(one.architecture) for one in record.members
    )
    size = max(_FEWEST_IN_A_BATCH, _ACTIVATIONS_PER_BATCH[device.type] // activations)
    tiled = [part.read(replace(record.canvas, is_mosaic=True))] if record.has_tiles else []
    for chunk, *mosaics in zip(screened(part, record.canvas, record.peak), *tiled, strict=True):
        if not chunk.rows:
            yield chunk, torch.empty(len(record.members), 0, len(record.classes))
            continue
        mosaics = [mosaic.without(chunk.problems) for mosaic in mosaics]
        batches = zip(*(form.images.to(device).split(size) for form in (chunk, *mosaics)), strict=True)
        with full_float32(), torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16):
            votes = torch.cat([ensemble.poll(*batch).cpu() for batch in batches], 1)
        yield chunk, votes
