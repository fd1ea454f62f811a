"""The delivered model: a weighted soft vote, calibrated. It is read from a run folder and nothing else."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from avidity.data.images import Canvas, Label, clipped, with_bands, with_margins
from avidity.data.mosaic import cut_mosaic
from avidity.data.resize import resize
from avidity.ensemble.calibration import Calibration
from avidity.nets.build import Architecture, build_network
from avidity.nets.folding import fold_normalisation
from avidity.nets.preprocess import Preprocess
from avidity.nets.views import vote
from avidity.runs.folder import MODEL, RunFolder, weights_file
from avidity.spaces.augmentation import View
from avidity.spaces.shapes import Shape


@dataclass(frozen=True)
class MemberRecord:
    candidate: int
    weight: float
    architecture: Architecture
    mean: tuple[float, ...]
    std: tuple[float, ...]
    views: tuple[View, ...]
    temperature: float = 1.0
    """Brings it into line with members of other kinds."""
    witness: int | None = None
    """If it trained on all images, the candidate whose held-out predictions speak for it."""

    @property
    def speaker(self) -> int:
        return self.candidate if self.witness is None else self.witness


@dataclass(frozen=True)
class EnsembleRecord:
    classes: tuple[Label, ...]
    canvas: Canvas
    peak: float
    """The largest magnitude among the training pixels."""
    members: tuple[MemberRecord, ...]
    temperature: float
    offsets: tuple[float, ...] = ()
    stopped_at: float | None = None
    """The accuracy of a network that stands in until the members are finished."""

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.temperature, self.offsets)

    @property
    def has_tiles(self) -> bool:
        return any(member.architecture.input.tiles for member in self.members)


class Member(nn.Module):
    """One network with its own resolution, preprocessing and test-time augmentation."""

    def __init__(self, record: MemberRecord) -> None:
        super().__init__()
        self.views, self.calibration = record.views, Calibration(record.temperature)
        self.preprocess = Preprocess(record.architecture.input, record.mean, record.std)
        self.network = build_network(record.architecture)

    def forward(self, prepared: Tensor) -> Tensor:
        """Takes what `preprocess` gives."""
        votes = vote(self.network, prepared, self.views)
        return self.calibration.logs(votes).exp()


class Ensemble(nn.Module):
    """Raw pixels of (batch, height, width, bands), in the training data's range, in; calibrated probabilities out."""

    def __init__(self, record: EnsembleRecord, members: list[Member]) -> None:
        super().__init__()
        self.record = record
        self.members = nn.ModuleList(members)

    def forward(self, pixels: Tensor) -> Tensor:
        canvas = self.record.canvas
        images = with_bands(clipped(pixels.float().permute(0, 3, 1, 2), canvas), canvas.bands)
        mosaics = cut_mosaic(images) if self.record.has_tiles else None
        shrunk = with_margins(resize(images, *canvas.inner_size(images.shape[2:])), canvas)
        return self.combine(self.poll(shrunk, mosaics))

    def poll(self, shrunk: Tensor, mosaics: Tensor | None = None) -> Tensor:
        """Each member's probabilities for images on the canvas: (members, batch, classes)."""
        prepared: dict[Shape, Tensor] = {}
        for member in cast(Iterable[Member], self.members):
            # All members have one normalisation, and most have one resolution.
            if (shape := member.preprocess.shape) not in prepared:
                prepared[shape] = member.preprocess(mosaics if shape.tiles else shrunk)
        return torch.stack(
            [
                member(prepared[one.architecture.input])
                for member, one in zip(self.members, self.record.members, strict=True)
            ]
        )

    def combine(self, votes: Tensor) -> Tensor:
        weights = votes.new_tensor([member.weight for member in self.record.members])
        return self.record.calibration.logs((votes * weights[:, None, None]).sum(0)).exp()


def load_ensemble(run: RunFolder) -> Ensemble:
    run.require_model()
    return assemble(run.read_record(MODEL, EnsembleRecord), lambda one: run.read_tensors(weights_file(one)))


def assemble(record: EnsembleRecord, weights_of: Callable[[int], Mapping[str, Tensor]] | None = None) -> Ensemble:
    """Ready to predict. Without weights it is good only for timing."""
    with torch.random.fork_rng([]):
        members = [Member(member) for member in record.members]
    for member, saved in zip(members, record.members, strict=True):
        if weights_of:
            member.network.load_state_dict(weights_of(saved.candidate))
        fold_normalisation(member.network)
    return Ensemble(record, members).eval().requires_grad_(False).to(memory_format=torch.channels_last)
