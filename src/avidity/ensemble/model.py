"""The delivered model: a calibrated, weighted average of networks. It needs nothing but a run folder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn

from avidity.data.images import Canvas, clipped, resized_to_canvas, volumes_to_canvas, with_bands
from avidity.data.layouts import arranged
from avidity.data.training_set import TrainingSet
from avidity.models import AnyArchitecture, Architecture, Preprocess, build_network, to_device
from avidity.models.folding import fold_normalisation
from avidity.runs.folder import MODEL, RunFolder, weights_file
from avidity.settings import Metric, TaskKind
from avidity.task import BaseCalibration, Label, Target, View
from avidity.task.kinds import saved_target
from avidity.task.mosaic import cut_mosaic
from avidity.task.regression.scale import Scale


@dataclass(frozen=True)
class MemberRecord:
    """One member of the ensemble, as model.json describes it."""

    candidate: int
    weight: float
    architecture: AnyArchitecture
    mean: tuple[float, ...]
    std: tuple[float, ...]
    views: tuple[View, ...]
    temperature: float = 1.0
    """The temperature that makes this member as confident as the members of other kinds."""
    witness: int | None = None
    """For a member that trained on all images, the id of its last ancestor with held-out predictions."""

    @classmethod
    def of(cls, data: TrainingSet, trial: int, weight: float, network: Architecture, *rest: Any) -> "MemberRecord":
        """Return a record with the training images' normalisation. `rest` are the fields from `views` on."""
        return cls(trial, weight, network, *data.store.normalisation(network.input), *rest)

    @property
    def scored_trial(self) -> int:
        """The id of the trial whose held-out predictions are used for this member."""
        return self.candidate if self.witness is None else self.witness


@dataclass(frozen=True)
class EnsembleRecord:
    """The whole ensemble without its weights, as model.json describes it."""

    classes: tuple[Label, ...]
    """The names of the classes, the labels or the columns."""
    canvas: Canvas
    peak: float
    """The largest magnitude among the training pixels."""
    members: tuple[MemberRecord, ...]
    temperature: float
    offsets: tuple[float, ...] = ()
    stopped_at: float | None = None
    """For a network that stands in until a stopped run's members are finished, its accuracy."""
    task: TaskKind = "classification"
    metric: Metric | None = None
    positive: int = 1
    scales: tuple[Scale, ...] = ()
    # The rest of the calibration. Each kind of task uses some of these.
    thresholds: tuple[float, ...] = ()
    slopes: tuple[float, ...] = ()
    stretches: tuple[float, ...] = ()
    margins: tuple[float, ...] = ()
    never_negative: tuple[bool, ...] = ()

    @classmethod
    def of(cls, data: TrainingSet, members: Sequence[MemberRecord], calibration: BaseCalibration) -> "EnsembleRecord":
        pixels, target = data.store.format, data.target
        of_target: dict[str, Any] = {"task": target.kind, "metric": target.metric} | target.saved_fields()
        return cls(target.names, pixels.canvas, pixels.peak, tuple(members), **of_target, **vars(calibration))

    @cached_property
    def target(self) -> Target:
        target = saved_target(self.task, self.classes, self.metric, self.scales, self.positive)
        return target.with_thresholds(self.thresholds)

    @cached_property
    def calibration(self) -> BaseCalibration:
        kind = self.target.calibration_type
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})

    @property
    def has_tiles(self) -> bool:
        return any(member.architecture.input.tiles for member in self.members)


class Member(nn.Module):
    """One network with its own resolution, preprocessing and test-time augmentation."""

    def __init__(self, record: MemberRecord, target: Target) -> None:
        super().__init__()
        self.target, self.views, self.calibration = target, record.views, target.calibration_type(record.temperature)
        self.preprocess = Preprocess(record.architecture.input, record.mean, record.std)
        self.network = build_network(record.architecture)

    def forward(self, prepared: Tensor) -> Tensor:
        """Return predictions for inputs that `preprocess` has prepared."""
        return self.calibration(self.network.predict(prepared, self.views, self.target))


class Ensemble(nn.Module):
    """Maps a batch of raw inputs, in the canvas's `input_axes` and the training data's range, to predictions."""

    def __init__(self, record: EnsembleRecord, members: list[Member]) -> None:
        super().__init__()
        self.record, self._calibration = record, record.calibration
        self.members = nn.ModuleList(members)

    def forward(self, pixels: Tensor) -> Tensor:
        canvas = self.record.canvas
        inputs = arranged(pixels.float(), canvas.input_axes)
        if canvas.volume:
            return self.combine(self.by_member(volumes_to_canvas(inputs, None, canvas)))
        images = with_bands(clipped(inputs.permute(0, 3, 1, 2), canvas), canvas.bands)
        mosaics = cut_mosaic(images) if self.record.has_tiles else None
        shrunk = resized_to_canvas(images, *canvas.inner_size(images.shape[2:]), canvas)
        return self.combine(self.by_member(shrunk, mosaics))

    def by_member(self, shrunk: Tensor, mosaics: Tensor | None = None) -> Tensor:
        """Return each member's predictions for images on the canvas, in the shape (members, batch, outputs)."""
        members = list(cast(Iterable[Member], self.members))
        # Members with the same geometry have the same normalisation too, so they share their inputs.
        steps = {member.preprocess.geometry: member.preprocess for member in members}
        inputs = {geometry: preprocess(mosaics if geometry.tiles else shrunk) for geometry, preprocess in steps.items()}
        return torch.stack([member(inputs[member.preprocess.geometry]) for member in members])

    def combine(self, by_member: Tensor) -> Tensor:
        weights = by_member.new_tensor([member.weight for member in self.record.members])
        return self._calibration((by_member * weights[:, None, None]).sum(0))


def load_ensemble(run: RunFolder) -> Ensemble:
    run.require_model()
    return assemble(run.read_record(MODEL, EnsembleRecord), lambda trial: run.read_tensors(weights_file(trial)))


def assemble(record: EnsembleRecord, weights_of: Callable[[int], Mapping[str, Tensor]] | None = None) -> Ensemble:
    """Return the ensemble, ready to predict. Without `weights_of` its weights are random, which suits timing."""
    with torch.random.fork_rng([]):
        members = [Member(member, record.target) for member in record.members]
    for member, saved in zip(members, record.members, strict=True):
        if weights_of:
            member.network.load_state_dict(weights_of(saved.candidate))
        fold_normalisation(member.network)
    return to_device(Ensemble(record, members).eval().requires_grad_(False), torch.device("cpu"))
