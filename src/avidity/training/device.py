"""Which device trains, and in what precision."""

from dataclasses import dataclass

import torch

from avidity.errors import AvidityError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of convolutions and matrix products. Weights stay in float32."""

    def autocast(self) -> torch.autocast:
        # A CUDA graph cannot capture casts that are cached from outside it.
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16, cache_enabled=False)

    def wait(self) -> None:
        """Returns when the device has done all that it was given."""
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)


def choose_hardware(device_name: str, precision: str) -> Hardware:
    device = choose_device(device_name)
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
