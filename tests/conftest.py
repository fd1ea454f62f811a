import gc
import os

import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, settings
from made import run_fit, save_folders, stripes

from avidity.allocator import keep_freed_memory
from avidity.strategies.auto.tuning import Tuning

keep_freed_memory()
# No test may reach the real Hub.
os.environ["HF_HUB_OFFLINE"] = "1"
# Otherwise each of the many commands that the tests start would compile avidity again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
if "PYTEST_XDIST_WORKER" in os.environ:
    # Processes that each take every core slow one another many times over.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)

# The deadline and that health check go by the clock.
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
    max_examples=30,
    database=None,
)
settings.load_profile("quick")

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.backends.mps.is_available()]


def pytest_collection_finish():
    # As in the command line, the garbage collector need not walk PyTorch's objects again and again.
    gc.freeze()


@pytest.fixture
def small_networks(monkeypatch):
    """With a budget in steps every size costs the same, so the plan would choose large and slow networks."""
    monkeypatch.setattr(Tuning, "sizes", Tuning.sizes[:2])


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture
def gate(tmp_path_factory):
    """For clocked.command."""
    return tmp_path_factory.mktemp("gate")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Class folders with train/ and test/, named to upset spreadsheets and terminals."""
    root = tmp_path_factory.mktemp("photos")
    for part, count, seed in (("train", 90, 0), ("test", 30, 1)):
        save_folders(root / part, *stripes(count, seed=seed), names=("=1+1", "[bold]é", "-1"))
    return root


@pytest.fixture(scope="session")
def photo_run(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "photos"
    run_fit(photos, out, steps=80)
    return out


@pytest.fixture(scope="session")
def trunk_file(tmp_path_factory):
    """Even with random weights, its features tell stripes apart."""
    import timm

    path = tmp_path_factory.mktemp("weights") / "test_resnet.safetensors"
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        safetensors.torch.save_file(timm.create_model("test_resnet").state_dict(), path)
    return path
