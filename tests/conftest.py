import pytest
import torch
from hypothesis import settings
from made import run_fit, save_folders, stripes

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available(), *["mps"] * torch.backends.mps.is_available()]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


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
