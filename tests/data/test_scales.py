"""No-data pixels, and images on another scale than the training images."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from made import evaluate, read, save_npz, stripes

import avidity
from avidity.data.arrays import ArrayImages
from avidity.data.screening import screened

X, Y = stripes(120)
UNIT, CT, TWELVE_BITS = X / np.float32(255), X * np.float32(10) - 1500, X.astype(np.uint16) * 16
MRI = (X * np.random.default_rng(0).lognormal(1, 1.5, (120, 1, 1, 1))).astype(np.float32)
MARKS = [(UNIT, -9999), (UNIT, -3.4e38), (UNIT.astype(float), -1.7e308), (UNIT, -77), (TWELVE_BITS, 65535)]


def store_of(folder, images, labels=Y, **settings):
    return read(save_npz(folder / "data.npz", x_train=images, y_train=labels), **settings).store


def save_tiffs(root, images):
    for row, (image, label) in enumerate(zip(images, Y, strict=False)):
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(root / str(label) / f"{row:03}.tif", image, photometric="rgb")
    return root


def marked(images, rows, mark):
    images = images.copy()
    images[rows, :3] = mark
    return images


def refusals(store, images):
    chunks = screened(ArrayImages(images, "X"), store.format.canvas, store.format.peak)
    return {row: why for chunk in chunks for row, why in chunk.problems.items()}


@pytest.mark.parametrize(("images", "mark"), [*MARKS, (MRI, -3.4e38)])
def test_one_image_with_no_data_pixels_is_left_out_and_named(tmp_path, images, mark):
    store = store_of(tmp_path, marked(images, 7, mark))
    clean = store_of(tmp_path, np.delete(images, 7, 0), np.delete(Y, 7))
    assert (store.format, store.checksums) == (clean.format, clean.checksums)
    assert np.array_equal(store.pixels, clean.pixels)
    assert ["x_train[7] has values" in problem for problem in store.problems] == [True]
    assert list(refusals(store, marked(images, 7, mark))) == [7]


def test_one_file_with_smeared_no_data_pixels_is_left_out(tmp_path):
    store = read(save_tiffs(tmp_path, marked(UNIT, 7, np.linspace(-9000, 0, 12)[:, None]))).store
    assert ["007.tif has values" in problem for problem in store.problems] == [True]
    assert 0 < store.format.mean[0] < store.format.peak < 1


@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize(("images", "mark"), MARKS)
def test_no_data_in_many_images_does_not_spoil_the_scaling(tmp_path, images, mark, every):
    spoiled = marked(images, slice(None, None, every), mark)
    spoiled[0] = mark
    store, clean = store_of(tmp_path, spoiled), store_of(tmp_path, images)
    assert np.allclose(store.format.mean + store.format.std, clean.format.mean + clean.format.std, rtol=0.05)
    assert np.array_equal(store.pixels[1:, 3:], clean.pixels[1:, 3:])
    assert f"{120 // every} images have no-data pixels" in store.notes[0]
    assert not refusals(store, spoiled)
    assert len(refusals(store, images * np.float32(255))) == 120


def test_each_band_has_its_own_range(tmp_path):
    images = UNIT * np.float32([1, 1, 9000])
    assert store_of(tmp_path, marked(images, slice(60), -9999)).format.std[0] < 1


def test_far_values_that_vary_are_data(tmp_path):
    stars = UNIT.copy()
    stars[:, 5, 5] = 100 * (1 + Y[:, None])
    assert np.array_equal(store_of(tmp_path, stars).pixels, stars)


@pytest.mark.parametrize("images", [MRI, (X > 150).astype(np.uint16) * 65535, (X > 150).astype(np.float32)])
def test_scans_of_many_scales_and_masks_are_kept_as_they_are(tmp_path, images):
    store = store_of(tmp_path, images)
    assert np.array_equal(store.pixels, images)
    assert not refusals(store, images)


def test_a_set_without_one_scale_refuses_none(tmp_path):
    assert not refusals(store_of(tmp_path, MRI), np.concatenate([UNIT, MRI * 100]))


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (CT, X),
        (CT, X - np.float32(60)),
        (CT, UNIT),
        (UNIT, X),
        (UNIT, CT),
        (UNIT, UNIT * 2 - 1),
        (UNIT * 2 - 1, UNIT - UNIT.min()),
        (X, UNIT),
        (X, TWELVE_BITS),
        (TWELVE_BITS, X),
        (TWELVE_BITS, TWELVE_BITS * 16),
        (TWELVE_BITS * 16, X.astype(np.uint16)),
    ],
)
def test_another_scale_is_refused_with_both_ranges(tmp_path, training, new):
    found = refusals(store_of(tmp_path, training), new)
    assert len(found) == len(new)
    assert f"{new[0].min():.4g} to {new[0].max():.4g}" in found[0]
    assert f"{training.min():.4g} to {training.max():.4g}" in found[0]


@pytest.mark.parametrize("images", [X, UNIT, CT, TWELVE_BITS])
def test_dark_bright_and_blank_images_get_answers(tmp_path, images):
    store, low, high = store_of(tmp_path, images), float(images.min()), float(images.max())
    faint = (images - low) / 10
    for new in (low + faint, high - faint, images / 10, images * 1.2, images * 0, images * 0 + low, images * 0 + high):
        assert not refusals(store, new.astype(images.dtype))
        assert not refusals(store, new[:1].astype(images.dtype))


def test_a_canvas_without_a_scale_is_checked_by_its_peak_alone(tmp_path):
    store = store_of(tmp_path, CT)
    old = replace(store, format=replace(store.format, canvas=replace(store.format.canvas, scale=None)))
    assert not refusals(old, X)
    with pytest.raises(avidity.AvidityError, match="reach"):
        refusals(old, UNIT)


def test_every_front_door_treats_no_data_and_other_scales_alike(tmp_path):
    images = marked(CT, slice(None, None, 2), -32768)
    model = avidity.ImageClassifier(steps=40, device="cpu", pretrained=False, verbose=False, out=tmp_path / "run")
    model.fit(save_tiffs(tmp_path / "ct", images))
    assert evaluate(tmp_path / "run", str(tmp_path / "ct")).accuracy == 1
    assert np.allclose(model.module(torch.from_numpy(images)), model.predict_proba(images), atol=1e-5)
    for use in (model.predict, model.score, lambda folder: evaluate(tmp_path / "run", str(folder))):
        with pytest.raises(avidity.AvidityError, match=r"from \d+ to \d+ \(uint8\), but .* from -\d+ to \d+"):
            use(save_tiffs(tmp_path / "bytes", X))
