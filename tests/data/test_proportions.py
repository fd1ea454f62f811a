import numpy as np
import pytest
import torch
from made import read, save_folders
from PIL import Image

import avidity
from avidity.data.files import FileImages, ImageFile

LABELS = np.arange(60) % 3


def crops(ratios, seed=0):
    """Plain patches, which differ only in their proportions."""
    rng = np.random.default_rng(seed)
    heights = rng.integers(12, 24, len(ratios))
    return [
        np.full((height, round(height * ratio), 3), rng.integers(120, 250, 3), np.uint8)
        for height, ratio in zip(heights, ratios, strict=True)
    ]


BY_CLASS = np.array([1, 1.5, 2.2])[LABELS]
PHOTOS = np.random.default_rng(0).choice([4 / 3, 3 / 2, 3 / 4, 1], 60)


@pytest.mark.parametrize(
    ("ratios", "resize", "is_padded"),
    [
        (BY_CLASS, "auto", True),
        (np.random.default_rng(0).choice([0.4, 1, 3], 60), "auto", True),
        (PHOTOS, "auto", False),
        (np.ones(60), "auto", False),
        (BY_CLASS, "stretch", False),
        (PHOTOS, "pad", True),
    ],
)
def test_images_are_padded_where_their_proportions_matter(tmp_path, ratios, resize, is_padded):
    store = read(save_folders(tmp_path, crops(ratios), LABELS), data={"resize": resize}).store
    assert (store.pixels == 0).any() == is_padded
    assert any("padded" in note for note in store.notes) == (is_padded and resize == "auto")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_prediction_pads_as_training_did(tmp_path, suffix):
    for row, (image, label) in enumerate(zip(crops(BY_CLASS), LABELS, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        image = image.repeat(5, 0).repeat(5, 1)
        pixels = image[..., 0] + np.float32(5000) if suffix == "tif" else image
        Image.fromarray(pixels).save(tmp_path / str(label) / f"{row:02}.{suffix}")
    data = read(tmp_path, data={"max_side": 16})
    chunks = FileImages([ImageFile(name) for name in data.record.names]).read(data.store.format.canvas)
    seen = torch.cat([chunk.images for chunk in chunks]).permute(0, 2, 3, 1).numpy()
    assert np.abs(seen - data.store.pixels).max() <= 2
    assert np.ptp(seen) < 256


def test_a_class_that_is_only_a_shape_is_learned_and_the_module_agrees():
    model = avidity.ImageClassifier(steps=80, device="cpu", pretrained=False, verbose=False)
    new = crops(BY_CLASS, seed=1)
    assert model.fit(crops(BY_CLASS), LABELS).score(new, LABELS) > 0.95
    direct = torch.cat([model.module(torch.from_numpy(image)[None]) for image in new[:6]])
    assert np.allclose(direct, model.predict_proba(new[:6]), atol=1e-5)
