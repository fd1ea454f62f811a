import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from avidity.training.device import choose_hardware, full_float32
from avidity.training.optimiser import Optimiser
from avidity.training.recipe import Recipe

FLAGS = """
import torch
from avidity.training.device import cudnn_kernels, full_float32

backends, cudnn = torch.backends, torch.backends.cudnn

def flags():
    scopes = cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul, cudnn, backends
    return [scope.fp32_precision for scope in scopes] + [cudnn.deterministic, cudnn.benchmark]

def flags_and_what_they_follow():
    now, general = flags(), backends.fp32_precision
    backends.fp32_precision = "ieee"
    followed, backends.fp32_precision = flags(), general
    return now, followed

for choice in (
    "pass",
    "cudnn.benchmark = True; torch.set_float32_matmul_precision('medium')",
    "backends.fp32_precision = 'tf32'",
    "cudnn.conv.fp32_precision = 'ieee'",
):
    exec(choice)
    before = flags_and_what_they_follow()
    try:
        with cudnn_kernels(repeatable=True), full_float32():
            assert flags() == ["ieee"] * 5 + [True, False], choice
            torch.nn.Conv2d(2, 2, 1)(torch.ones(1, 2, 2, 2)) @ torch.ones(2, 2)
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert flags_and_what_they_follow() == before, choice
"""


def test_the_caller_s_flags_come_back_however_they_were_set():
    # In a process of its own, because PyTorch has no way to unset these flags.
    subprocess.run([sys.executable, "-c", FLAGS], check=True)


def test_full_float32_keeps_the_bits_that_tf32_drops(device):
    images, filters = torch.full((8, 64, 16, 16), 1 + 2**-12, device=device), torch.ones(64, 64, 3, 3, device=device)
    with full_float32():
        assert (F.conv2d(images, filters) - 576).mean().item() == pytest.approx(576 * 2**-12, rel=0.05)


@pytest.mark.parametrize("limit", [{"ONEDNN_MAX_CPU_ISA": "AVX2"}, {"ATEN_CPU_CAPABILITY": "default"}])
def test_a_library_that_is_held_below_bfloat16_gets_float32(limit):
    program = "from avidity.training.device import choose_hardware; print(choose_hardware('cpu', 'auto').dtype)"
    assert subprocess.check_output([sys.executable, "-c", program], env=os.environ | limit) == b"torch.float32\n"


@pytest.mark.parametrize("rule", ["muon", "adam", "sgd"])
def test_the_optimiser_takes_the_same_steps_and_keeps_the_same_state_in_either_layout(rule):
    found = []
    for layout in (torch.channels_last, torch.contiguous_format):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Conv2d(3, 4, (3, 2)), nn.Tanh(), nn.Conv2d(4, 2, 1)).to(memory_format=layout)
        optimiser = Optimiser(network, Recipe(5, optimiser=rule), choose_hardware("cpu", "float32"))
        for images in torch.randn(3, 5, 3, 6, 6):
            optimiser.descend(network(images).square().mean(), torch.tensor(1.0))
        found.append(network.state_dict() | optimiser.state)
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)
