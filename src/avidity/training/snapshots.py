"""The state of training as one flat table of tensors, which is what safetensors stores."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

Snapshot = dict[str, Tensor]


def nest(**parts: Mapping[str, Tensor]) -> Snapshot:
    return {f"{part}:{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}


def unnest(snapshot: Mapping[str, Any], part: str) -> dict[str, Any]:
    return {name.removeprefix(f"{part}:"): value for name, value in snapshot.items() if name.startswith(f"{part}:")}
