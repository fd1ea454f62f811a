import onnxruntime
import pytest
import torch

from avidity.ensemble.model import load_ensemble
from avidity.runs.folder import RunFolder


@pytest.mark.filterwarnings("ignore")
def test_the_ensemble_and_its_resize_export_to_onnx(photo_run, tmp_path):
    ensemble = load_ensemble(RunFolder.open(photo_run))
    images = torch.rand(2, 3, 31, 45, generator=torch.Generator().manual_seed(0)) * 255
    torch.onnx.export(ensemble, (images,), tmp_path / "model.onnx", input_names=["images"], external_data=False)
    (exported,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": images.numpy()})
    assert torch.allclose(torch.from_numpy(exported), ensemble(images), atol=1e-3)
