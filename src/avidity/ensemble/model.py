"""The delivered model: a weighted soft vote, calibrated. It is read from a run folder and nothing else."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from avidity.data.images import Canvas, Label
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


class Member(nn.Module):
    """One network with its own resolution, preprocessing and test-time augmentation."""

    def __init__(self, record: MemberRecord) -> None:
        super().__init__()
        self.views = record.views
        self.preprocess = Preprocess(record.architecture.input, record.mean, record.std)
        self.network = build_network(record.architecture)

    def forward(self, images: Tensor) -> Tensor:
        return vote(self.network, self.preprocess(images), self.views)


class Ensemble(nn.Module):
    """Float images of (batch, bands, height, width), in the training data's range, in; probabilities out."""

    def __init__(self, record: EnsembleRecord, members: list[Member]) -> None:
        super().__init__()
        self.record = record
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        return self.combine(self.poll(images))

    def poll(self, images: Tensor) -> Tensor:
        """Each member's probabilities: (members, batch, classes)."""
        canvas = self.record.canvas
        images = resize(images, canvas.height, canvas.width)
        return torch.stack([member(images) for member in self.members])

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
