"""Applies a run's model to new images: predict and evaluate."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from avidity.data.copies.overlap import count_near_copies
from avidity.data.groups import group_names
from avidity.data.images import Chunk, Images, LabelledImages
from avidity.data.labels import encoded, unseen_labels
from avidity.data.screening import screened
from avidity.data.skipping import Skipped
from avidity.data.sources import Data, Unread, open_each, open_source
from avidity.data.training_set import DataRecord
from avidity.ensemble.model import Ensemble, EnsembleRecord, load_ensemble
from avidity.errors import AvidityError
from avidity.models import cost_of, to_device
from avidity.runs.folder import DATA, RunFolder
from avidity.settings import DataSettings
from avidity.task import Figure, Indices, Labels, Predictions, Scored, Target
from avidity.task.intervals import flattened
from avidity.training.device import choose_hardware, full_float32

_FEWEST_IN_A_BATCH = 8
_ACTIVATIONS_PER_BATCH = {"cpu": 1 << 22, "mps": 1 << 25, "cuda": 1 << 27}
"""The size of a prediction batch on each device. On a CPU, one that stays in the cache is fastest."""


@dataclass(frozen=True)
class PredictedChunk:
    """The predictions for a few consecutive inputs."""

    inputs: list[str]
    target: Target
    predictions: Predictions
    problems: Sequence[str]
    """A message for each input that could not be read."""
    notes: Sequence[str] = ()
    """Messages about files in a folder that are not images."""


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` prints: the target's metrics, and which images they rest on."""

    task: str
    figures: dict[str, Figure]
    details: dict[str, Any]
    """Whether the model is at chance, and tables such as that of the classes."""
    images: int
    part: str
    """Which images were used: test or all."""
    seen_images: int
    """How many of the evaluated images the run was fitted on."""
    seen_groups: int
    near_copies: int | None
    """How many others are near copies of training images. None if those could not be read again."""
    members: tuple[dict[str, float], ...]
    """Each member's id, weight and one metric."""
    skipped: Sequence[str]
    unseen_labels: Sequence[str]

    def as_json(self) -> dict[str, Any]:
        """Return what --json prints, where the figures and the details are at the top level."""
        rest = {
            key: value for key, value in asdict(replace(self, details={})).items() if key not in ("figures", "details")
        }
        return flattened(self.figures) | self.details | rest


@dataclass(frozen=True)
class Answers:
    """A run's answers on labelled images."""

    ensemble: EnsembleRecord
    part: str
    labels: Labels
    predictions: Predictions
    member_labels: Labels
    """The label that each member gives each image. The first axis is that of the members."""
    groups: Indices
    """Each image's group by --group or, without one, a group of its own."""
    seen_images: int
    seen_groups: int
    skipped: Sequence[str]
    parts: Sequence[LabelledImages]


def predict(
    run: Path, inputs: Sequence[Path], device: str = "auto", precision: str = "float32"
) -> Iterator[PredictedChunk]:
    """Yield predictions, a few images at a time. Every input gets an answer or a message, and none stops the others."""
    ensemble = to_device(load_ensemble(RunFolder.open(run)), (hardware := choose_hardware(device, precision)).device)
    return predict_with(ensemble, open_each(inputs, ensemble.record.canvas), hardware.dtype)


def predict_with(
    ensemble: Ensemble, inputs: Iterable[Images | Unread], dtype: torch.dtype = torch.float32
) -> Iterator[PredictedChunk]:
    target = ensemble.record.target
    nothing = PredictedChunk([], target, np.empty((0, target.width), np.float32), ())
    for part in inputs:
        if isinstance(part, Unread):
            yield replace(nothing, problems=[part.message]) if part.is_error else replace(nothing, notes=[part.message])
            continue
        try:
            for chunk, predictions in _predict_by_member(ensemble, part, dtype):
                names, combined = [part.name(row) for row in chunk.rows], ensemble.combine(predictions).numpy()
                yield PredictedChunk(names, target, combined, list(chunk.problems.values()))
        except AvidityError as error:  # It concerns a whole array, such as its bands.
            yield replace(nothing, problems=[str(error)])


def answer(
    run: Path, data: str, device: str = "auto", label: Sequence[str] | None = None, precision: str = "float32"
) -> Answers:
    """Predict the data's test part, or all of it if it has none. `label` names a table's columns of labels."""
    folder, hardware = RunFolder.open(run), choose_hardware(device, precision)
    ensemble = to_device(load_ensemble(folder), hardware.device)
    settings = DataSettings.model_validate(folder.manifest()["settings"]["data"])
    fitted = folder.read_record(DATA, DataRecord)
    return answer_with(ensemble, data, settings.changed(label=label or settings.label), fitted, hardware.dtype)


def answer_with(
    ensemble: Ensemble,
    data: Data,
    settings: DataSettings,
    fitted: DataRecord | None = None,
    dtype: torch.dtype = torch.float32,
) -> Answers:
    source, target = open_source(data, settings.changed(task=ensemble.record.task)), ensemble.record.target
    # The thresholds suit the calibrated ensemble, and no single member.
    for_members = target.with_thresholds(())
    known, seen = set(fitted.checksums if fitted else ()), 0
    parts = [source["test"]()] if "test" in source else [load() for load in source.values()]
    numbered = [encoded(part, target.kind, target.names, str(data)) for part in parts]
    skipped, rows, combined, by_member = Skipped(total := sum(map(len, numbered))), list[int](), [], []
    for part, first_row in zip(parts, np.cumsum([0, *map(len, numbered)]).tolist(), strict=False):
        for chunk, predictions in _predict_by_member(ensemble, part.images, dtype):
            skipped.add(chunk.problems)
            seen += sum(checksum in known for checksum in chunk.checksums)
            rows += [first_row + row for row in chunk.rows]
            combined.append(ensemble.combine(predictions).numpy())
            by_member.append(for_members.decide(predictions.numpy()))
    answers = np.concatenate(numbered)[rows], np.concatenate(combined), np.concatenate(by_member, 1)
    groups, seen_groups = np.arange(total), 0
    if fitted and settings.group:
        with suppress(AvidityError):  # Other data need not have the groups.
            names = [name for part in parts for name in group_names(part, settings.group)]
            groups, seen_groups = np.unique(names, return_inverse=True)[1], len(set(names).intersection(fitted.groups))
    used = "test" if "test" in source else "all"
    return Answers(ensemble.record, used, *answers, groups[rows], seen, seen_groups, skipped.problems, parts)


def evaluate(
    run: Path, data: str, device: str = "auto", label: Sequence[str] | None = None, precision: str = "float32"
) -> Evaluation:
    answers, folder = answer(run, data, device, label, precision), RunFolder.open(run)
    manifest, record = folder.manifest(), answers.ensemble
    places = [place for place in dict.fromkeys([manifest["data"], data]) if place]
    settings, fitted = DataSettings.model_validate(manifest["settings"]["data"]), folder.read_record(DATA, DataRecord)
    settings = settings.changed(task=record.task)
    return measure(answers, count_near_copies(answers.parts, places, settings, fitted, record.target, record.canvas))


def measure(answers: Answers, near_copies: int | None = None) -> Evaluation:
    target, members = answers.ensemble.target, zip(answers.ensemble.members, answers.member_labels, strict=True)
    return Evaluation(
        target.kind,
        *target.evaluate(Scored(answers.predictions, answers.labels, answers.groups)),
        images=len(answers.labels),
        part=answers.part,
        seen_images=answers.seen_images,
        seen_groups=answers.seen_groups,
        near_copies=near_copies,
        members=tuple(
            {"candidate": member.candidate, "weight": member.weight} | target.member_metric(decisions, answers.labels)
            for member, decisions in members
        ),
        skipped=answers.skipped,
        unseen_labels=unseen_labels(answers.parts, target.kind, target.names),
    )


@torch.inference_mode()
def _predict_by_member(ensemble: Ensemble, part: Images, dtype: torch.dtype) -> Iterator[tuple[Chunk, Tensor]]:
    """Yield each chunk of images with every member's predictions for it, on the CPU."""
    record, device = ensemble.record, next(ensemble.parameters()).device
    networks = [(member.architecture, len(member.views)) for member in record.members]
    activations = max(cost_of(network).activations * network.passes * views for network, views in networks)
    size = max(_FEWEST_IN_A_BATCH, _ACTIVATIONS_PER_BATCH[device.type] // activations)
    tiled = [part.read(replace(record.canvas, is_mosaic=True))] if record.has_tiles else []
    for chunk, *mosaics in zip(screened(part, record.canvas, record.peak), *tiled, strict=True):
        if not chunk.rows:
            yield chunk, torch.empty(len(record.members), 0, record.target.width)
            continue
        mosaics = [mosaic.without(chunk.problems) for mosaic in mosaics]
        batches = zip(*(form.images.to(device).split(size) for form in (chunk, *mosaics)), strict=True)
        with full_float32(), torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16):
            predictions = torch.cat([ensemble.by_member(*batch).cpu() for batch in batches], 1)
        yield chunk, predictions
