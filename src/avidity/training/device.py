"""Which device trains, and in what precision."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor

from avidity.errors import AvidityError
from avidity.models import Cost, layout_on

TOO_LARGE = "The networks do not fit in this device's memory. Lower the batch size, width or resolution."

_BYTES_PER_PARAMETER = 20
"""For the weight, its gradient, the optimiser's state and a checkpoint's copy."""
_COPIES_OF_ACTIVATIONS = 3
_MEMORY_FOR_A_NETWORK = 0.6
"""The share of the device's memory that training one network may need."""


@dataclass(frozen=True)
class Hardware:
    """The device that trains, with its precision and its memory."""

    device: torch.device
    dtype: torch.dtype
    """The precision of convolutions and matrix products. Weights stay in float32."""
    ceiling: int = sys.maxsize
    """The most memory that this process may count on, where it shares the device."""

    @cached_property
    def memory(self) -> int:
        """The memory that this process can count on in bytes, regardless of how much is in use."""
        if self.device.type == "cuda":
            return min(torch.cuda.get_device_properties(self.device).total_memory, self.ceiling)
        total = psutil.virtual_memory().total
        with suppress(OSError, ValueError):  # A container's limit, if there is one.
            total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
        return min(total, self.ceiling)

    def has_room_for(self, cost: Cost, batch_size: int) -> bool:
        """Return whether a network can train. Running out of overcommitted memory would kill the process."""
        activations = _COPIES_OF_ACTIVATIONS * self.dtype.itemsize * cost.activations * batch_size
        return _BYTES_PER_PARAMETER * cost.parameters + activations <= _MEMORY_FOR_A_NETWORK * self.memory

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

    def as_input(self, batch: Tensor) -> Tensor:
        """Return the batch in the precision and the memory layout that this device trains in."""
        return batch.to(self.dtype, memory_format=layout_on(self.device))

    def wait(self) -> None:
        """Returns when the device has done all that it was given."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)


@contextmanager
def full_float32() -> Iterator[None]:
    """Keeps float32 convolutions and matrix products from being rounded to TF32, as cuDNN's are by default.

    The flags belong to the process, so a generator must not yield in here. torch.export refuses to run under them.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    with ExitStack() as stack:
        # From the general to the particular: a flag that was never set follows the one above it, and stays unset.
        for scope in (backends, cudnn, cudnn.conv, backends.cuda.matmul, mkldnn.conv, mkldnn.matmul):
            stack.enter_context(_flag(scope, "fp32_precision", "ieee"))
        yield


@contextmanager
def cudnn_kernels(*, repeatable: bool) -> Iterator[None]:
    """Chooses kernels without timing them. cudnn.flags would fail in a program that has set an fp32_precision."""
    cudnn = torch.backends.cudnn
    with _flag(cudnn, "enabled", True), _flag(cudnn, "benchmark", False), _flag(cudnn, "deterministic", repeatable):
        yield


@contextmanager
def _flag(scope: object, name: str, value: object) -> Iterator[None]:
    with ExitStack() as stack:
        if (before := getattr(scope, name)) != value:
            stack.callback(setattr, scope, name, before)
            setattr(scope, name, value)
        yield


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an error class for it.
    messages = "out of memory", "can't allocate memory"
    return isinstance(error, MemoryError) or any(message in str(error) for message in messages)


def choose_hardware(device_name: str, precision: str) -> Hardware:
    device = choose_device(device_name)
    if precision not in ("auto", "float32", "bfloat16"):
        raise AvidityError(f"There is no precision '{precision}'. Use float32, bfloat16 or auto.")
    if precision == "auto":
        precision = "bfloat16" if _has_native_bfloat16(device) else "float32"
    return Hardware(device, getattr(torch, precision))


def choose_device(name: str) -> torch.device:
    """Return the device called auto, cpu, mps, cuda or cuda:N, or raise an error that lists those present."""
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
    if device.type != "cpu" or not torch.cpu.get_capabilities().get("avx512_bf16"):
        return False
    # ATEN_CPU_CAPABILITY and ONEDNN_MAX_CPU_ISA can hold the libraries below what the processor has.
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.ops.mkldnn._is_mkldnn_bf16_supported()
