"""Builds the nn.Module that a Transfer describes. timm takes seconds to import, so that happens only here, on use."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avidity.errors import AvidityError
from avidity.models.base import Cost
from avidity.models.layout import layout_on, safe_pooling
from avidity.models.network import Network
from avidity.models.trunk.genome import Tap, Transfer
from avidity.models.trunk.slices import sheet_bands, sheet_of_slices
from avidity.task import Geometry, resize

_DEPTHS, _UNITS = 4, 512
_DEEP = 8
"""With more stages than this they are a transformer's blocks, and the taps are spread among them."""


class Trunk(nn.Module):
    """A pretrained backbone, which maps normalised images to its taps' features, concatenated."""

    gain: Tensor
    offset: Tensor
    mixture: Tensor
    model: Any

    def __init__(
        self, backbone: str, side: int, image: Geometry, reads_slices: bool, weights: Path | None = None
    ) -> None:
        """Load a timm model for inputs of that geometry. It gives no features until `cut` has chosen its taps."""
        import timm

        super().__init__()
        # Names such as hf-hub:NAME would make timm go online.
        if ":" in backbone or not timm.is_model(backbone):
            raise AvidityError(f"timm {timm.__version__} has no model '{backbone}'. Check the name, or upgrade timm.")
        settings = timm.get_pretrained_cfg(backbone)
        options: dict[str, Any] = {"img_size": side} if settings and settings.fixed_input_size else {}
        if weights:
            options |= {"pretrained": True, "pretrained_cfg_overlay": {"file": str(weights), "custom_load": False}}
        self._volume = image if reads_slices else None
        bands = sheet_bands(image) if reads_slices else image.channels
        self.model = timm.create_model(backbone, num_classes=0, in_chans=bands, **options)
        self.side, self._has_stages = side, hasattr(self.model, "prune_intermediate_layers")
        self._has_token = (
            self._has_stages
            and getattr(self.model, "num_prefix_tokens", 0) > 0
            and "return_prefix_tokens" in inspect.signature(self.model.forward_intermediates).parameters
        )
        self.taps: tuple[Tap, ...] = ()
        self.register_buffer("gain", torch.ones(bands, 1, 1))
        self.register_buffer("offset", torch.zeros(bands, 1, 1))
        self.eval()

    def expect_photos(self, mean: Sequence[float], std: Sequence[float]) -> None:
        """Convert inputs from the data's normalisation of 8-bit colours to the model's own."""
        theirs = {name: 255 * torch.tensor(self.model.pretrained_cfg[name]) for name in ("mean", "std")}
        self.gain.copy_((torch.tensor(std) / theirs["std"]).view(-1, 1, 1))
        self.offset.copy_(((torch.tensor(mean) - theirs["mean"]) / theirs["std"]).view(-1, 1, 1))

    @torch.no_grad()
    def possible_taps(self) -> tuple[Tap, ...]:
        count = len(self.model.feature_info) if self._has_stages else 0
        stages = list(range(count))[:: -(count // _DEPTHS if count > _DEEP else 1)][:_DEPTHS][::-1] or [-1]
        found = self._stages(torch.zeros(1, len(self.gain), self.side, self.side), stages)
        taps = []
        for depth, stage in enumerate(stages, _DEPTHS - len(stages)):
            taps.append(Tap("mean", depth, stage, found["mean", stage].shape[1]))
            taps += [replace(taps[-1], kind="token")] * (self._has_token and depth >= _DEPTHS - 2)
        return (*taps, Tap("units", _DEPTHS - 1, stages[-1], _UNITS))

    def cut(self, taps: tuple[Tap, ...]) -> None:
        """Use these taps, and drop all layers after the deepest of them."""
        self.taps, self._stage_numbers = taps, sorted({tap.stage for tap in taps})
        if self._has_stages:
            self.model.prune_intermediate_layers(self._stage_numbers, prune_norm=False, prune_head=True)
        if taps[-1].kind == "units":
            with torch.no_grad():
                found = self._stages(torch.zeros(1, len(self.gain), self.side, self.side), [taps[-1].stage])
            width = found["mean", taps[-1].stage].shape[1]
            mixture = torch.randn(width, _UNITS, generator=torch.Generator().manual_seed(0)) / width**0.5
            self.register_buffer("mixture", mixture)

    def forward(self, images: Tensor) -> Tensor:
        if self._volume:
            images = sheet_of_slices(images.float(), self._volume, self.side)
        images = resize(torch.addcmul(self.offset.float(), images.float(), self.gain.float()), self.side, self.side)
        images = images.to(self.gain.dtype, memory_format=layout_on(images.device))
        with safe_pooling(images):
            found = self._stages(images, self._stage_numbers)
        if (last := self.taps[-1]).kind == "units":
            summary = found.get(("token", last.stage), found["mean", last.stage])
            found["units", last.stage] = (F.layer_norm(summary, summary.shape[1:]) @ self.mixture).relu()
        return torch.cat([found[tap.kind, tap.stage].float() for tap in self.taps], 1)

    def _stages(self, images: Tensor, stages: list[int]) -> dict[tuple[str, int], Tensor]:
        if not self._has_stages:
            return {("mean", -1): self.model(images)}
        options = {"return_prefix_tokens": True, "norm": True} if self._has_token else {}
        outputs = self.model.forward_intermediates(images, stages, stop_early=True, intermediates_only=True, **options)
        found = {}
        for stage, output in zip(stages, outputs, strict=True):
            found["mean", stage] = (output[0] if self._has_token else output).mean((2, 3))
            if self._has_token:
                found["token", stage] = output[1][:, 0]
        return found


class TransferNetwork(Network):
    """A pretrained backbone, whose features are standardised and read by a linear layer."""

    centre: Tensor
    spread: Tensor
    can_be_captured = False

    def __init__(self, architecture: Transfer) -> None:
        super().__init__(architecture)
        width = sum(tap.width for tap in architecture.taps)
        self.trunk = Trunk(architecture.backbone, architecture.side, architecture.input, architecture.reads_slices)
        self.trunk.cut(architecture.taps)
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.classifier = nn.Linear(width, architecture.classes)
        weights = list(self.trunk.parameters())
        for weight in weights[: round(len(weights) * (1 - architecture.tuned))]:
            weight.requires_grad_(False)

    def train(self, mode: bool = True) -> "TransferNetwork":
        """Leave the backbone in eval mode, since a few images would only spoil its statistics."""
        self.training = mode
        return self

    def features(self, images: Tensor) -> Tensor:
        return (self.trunk(images) - self.centre) / self.spread


@torch.no_grad()
def measured_cost(network: Trunk | TransferNetwork, image: Geometry) -> Cost:
    """Count the cost of convolutions and linear layers in one pass. Attention adds a few percent more."""
    multiply_adds = activations = 0

    def count(layer: nn.Module, inputs: object, output: Tensor) -> None:
        nonlocal multiply_adds, activations
        assert isinstance(layer, nn.Conv2d | nn.Linear)
        multiply_adds += layer.weight[0].numel() * output.numel()
        activations += output.numel()

    hooks = [part.register_forward_hook(count) for part in network.modules() if isinstance(part, nn.Conv2d | nn.Linear)]
    network(torch.zeros(1, *image.axes))
    for hook in hooks:
        hook.remove()
    return Cost(sum(weight.numel() for weight in network.parameters()), multiply_adds, activations)
