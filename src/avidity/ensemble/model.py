"""The delivered model: a weighted soft vote, calibrated. It is read from a run folder and nothing else."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from avidity.data.images import Canvas, Label
from avidity.data.mosaic import cut_mosaic
from avidity.data.resize import resize
from avidity.ensemble.calibration import Calibration
from avidity.nets.build import Architecture, build_network
from avidity.nets.preprocess import Preprocess
from avidity.nets.views import vote
from avidity.runs.folder import MODEL, RunFolder, weights_file
from avidity.spaces.augmentation import View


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

    def forward(self, shrunk: Tensor, mosaics: Tensor | None) -> Tensor:
        votes = vote(self.network, self.preprocess(mosaics if self.preprocess.shape.tiles else shrunk), self.views)
        return self.calibration.logs(votes).exp()


class Ensemble(nn.Module):
    """Float images of (batch, bands, height, width), in the training data's range, in; probabilities out."""

    def __init__(self, record: EnsembleRecord, members: list[Member]) -> None:
        super().__init__()
        self.record = record
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        canvas, mosaics = self.record.canvas, cut_mosaic(images) if self.record.has_tiles else None
        return self.combine(self.poll(resize(images, canvas.height, canvas.width), mosaics))

    def poll(self, shrunk: Tensor, mosaics: Tensor | None = None) -> Tensor:
        """Each member's probabilities for images on the canvas: (members, batch, classes)."""
        return torch.stack([member(shrunk, mosaics) for member in self.members])

    def combine(self, votes: Tensor) -> Tensor:
        weights = votes.new_tensor([member.weight for member in self.record.members])
        return self.record.calibration.logs((votes * weights[:, None, None]).sum(0)).exp()


def load_ensemble(run: RunFolder) -> Ensemble:
    run.require_model()
    record = run.read_record(MODEL, EnsembleRecord)
    members = [Member(member) for member in record.members]
    for member, saved in zip(members, record.members, strict=True):
        member.network.load_state_dict(run.read_tensors(weights_file(saved.candidate)))
    return Ensemble(record, members).eval().to(memory_format=torch.channels_last)
