import json

import numpy as np
import onnxruntime
import pytest
import torch
from made import run_fit, save_npz, stripes
from torch import nn

from avidity import export as exporting
from avidity.ensemble.model import load_ensemble
from avidity.errors import AvidityError
from avidity.models.folding import fold_normalisation
from avidity.runs.folder import RunFolder
from avidity.strategies.auto.tuning import Tuning

KINDS = {
    "auto": {
        "search": {"share": 0.9, "method": "random"},
        "augmentation": {"turn": True},
        "ensemble": {"max_members": 2},
    },
    "padded": {"data": {"resize": "pad"}},
    "poses": {"augmentation": {"mirror": True}},
    "tiles": {"data": {"max_side": 8}, "steps": 300, "training": {"batch_size": 4}},
    "simple": {"strategy": "immunes", "immunes": {"stem_width": 4}},
    "block": {"strategy": "immunes", "immunes": {"stem_width": 4, "space": "block"}},
    "cells": {"strategy": "si-enas", "si_enas": {"width": 4, "nodes": 2, "between_blocks": "rcam"}},
    "trunk": {"pretrained": True},
}


@pytest.mark.parametrize("kind", KINDS)
def test_both_formats_agree_with_python_at_any_size(tmp_path, trunk_file, monkeypatch, kind):
    if kind == "poses":
        monkeypatch.setattr(Tuning, "least_for_rotations", (0, 0))
    images, labels = stripes(30, size=(64, 64) if kind == "tiles" else (12, 12))
    if kind == "tiles":
        shifts = np.random.default_rng(0).integers(4, size=(30, 2))
        images = np.stack([np.roll(image, shift, (0, 1)) for image, shift in zip(images, shifts, strict=True)])
    images = {"simple": images.astype(np.uint16) * 200, "block": images[..., :2] / 255}.get(kind, images)
    images = images + np.float32([0, 300, 900]) if kind == "padded" else images
    if kind == "padded":
        images[::2, :2] = -9999
    settings = {"steps": 12, "backbones": [str(trunk_file)] * (kind == "trunk")} | KINDS[kind]
    run_fit(save_npz(tmp_path / "data.npz", x_train=images, y_train=labels), tmp_path / "run", **settings)
    ensemble = load_ensemble(RunFolder.open(tmp_path / "run"))
    assert ensemble.record.has_tiles == (kind == "tiles")
    assert kind != "poses" or ensemble.record.members[0].architecture.poses == 4
    for name in ("model.onnx", "model.pt2"):
        exporting.export(ensemble, tmp_path / name)
    session, metadata = onnxruntime.InferenceSession(tmp_path / "model.onnx"), {"classes": ""}
    module = torch.export.load(tmp_path / "model.pt2", extra_files=metadata).module()
    assert (
        json.loads(metadata["classes"])
        == json.loads(session.get_modelmeta().custom_metadata_map["classes"])
        == [0, 1, 2]
    )
    assert session.get_inputs()[0].shape[:3] == ["batch", "height", "width"]
    for batch in (
        images[:1],
        images[:5, :7, 1:],
        np.tile(images[:2], (1, 9, 4, 1)),
        np.tile(images[:2, :2], (1, 1, 9, 1)),
    ):
        pixels = torch.from_numpy(batch.astype(ensemble.record.canvas.dtype))
        assert np.allclose(session.run(None, {"pixels": pixels.numpy()})[0], ensemble(pixels), atol=1e-3)
        assert torch.allclose(module(pixels), ensemble(pixels), atol=1e-3)
    assert {path.name for path in tmp_path.iterdir()} == {"data.npz", "run", "model.onnx", "model.pt2"}
    assert all(b"avidity/nets" not in (tmp_path / name).read_bytes() for name in ("model.onnx", "model.pt2"))


def test_a_file_that_fails_the_check_is_not_kept(photo_run, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "TOLERANCE", -1)
    with pytest.raises(AvidityError, match="not saved"):
        exporting.export(load_ensemble(RunFolder.open(photo_run)), tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "message"), [("a.h5", "must end in"), ("b.pt2", "never overwrites"), ("no/c.pt2", "Cannot write")]
)
def test_a_bad_destination_is_named(photo_run, tmp_path, name, message):
    (tmp_path / "b.pt2").write_text("mine")
    with pytest.raises(AvidityError, match=message):
        exporting.export(load_ensemble(RunFolder.open(photo_run)), tmp_path / name)
    assert (tmp_path / "b.pt2").read_text() == "mine"


@pytest.mark.parametrize(("scale", "norms_left"), [(1.0, 0), (-1.0, 1)])
def test_folding_keeps_the_function_also_where_a_pool_comes_before_a_negative_scale(scale, norms_left):
    network = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1), nn.MaxPool2d(2), nn.BatchNorm2d(4)
    )
    images = torch.randn(8, 2, 8, 8)
    network(images)
    for norm in (network[1], network[4]):
        nn.init.constant_(norm.weight, scale)
    before = network.eval()(images)
    assert torch.allclose(fold_normalisation(network)(images), before, atol=1e-5)
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in network) == norms_left
