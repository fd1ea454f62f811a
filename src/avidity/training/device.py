"""Which device trains, and in what precision."""

import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil
import torch
from torch import Tensor

from avidity.errors import AvidityError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of convolutions and matrix products. Weights stay in float32."""
    ceiling: int = sys.maxsize
    """The most memory that this process may count on, where it shares the device."""

    @cached_property
    def memory(self) -> int:
        """In bytes, whatever is in use."""
        if self.device.type == "cuda":
            return min(torch.cuda.get_device_properties(self.device).total_memory, self.ceiling)
        total = psutil.virtual_memory().total
        with suppress(OSError, ValueError):  # A container's limit, if there is one.
            total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
        return min(total, self.ceiling)

    def random_state(self) -> Tensor:
        if self.device.type == "cpu":
            return torch.get_rng_state()
        return torch.get_device_module(self.device).get_rng_state(self.device)

    def set_random_state(self, state: Tensor) -> None:
        if self.device.type == "cpu":
            torch.set_rng_state(state)
        else:
            torch.get_device_module(self.device).set_rng_state(state, self.device)

    def autocast(self) -> torch.autocast:
        # A CUDA graph cannot capture casts that are cached from outside it.
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False)

    def wait(self) -> None:
        """Returns when the device has done all that it was given."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an error class for it.
    return isinstance(error, MemoryError) or any(
        text in str(error) for text in ("out of memory", "can't allocate memory")
    )


def choose_hardware(device_name: str, precision: str) -> Hardware:
    device = choose_device(device_name)
    if precision not in ("auto", "float32", "bfloat16"):
        raise AvidityError(f"There is no precision '{precision}'. Use float32, bfloat16 or auto.")
    if precision == "auto":
        precision = "bfloat16" if _has_native_bfloat16(device) else "float32"
    return Hardware(device, getattr(torch, precision))


def choose_device(name: str) -> torch.device:
    """`name` is auto, cpu, mps, cuda or cuda:N."""
    if name == "cpu":
        return torch.device("cpu")
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in present:
        raise AvidityError(f"This machine has no device '{name}'. Use --device auto or one of: {', '.join(present)}.")
    return torch.device(wanted)


def _has_native_bfloat16(device: torch.device) -> bool:
    # Emulated bfloat16 is several times slower than float32.
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
