import io
from itertools import count

import numpy as np
import pytest
from made import evaluate, read, run_fit, save_folders, save_npz, stripes
from PIL import Image, ImageEnhance, ImageOps
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from avidity.data.copies import search
from avidity.data.copies.search import find_near_copies
from avidity.data.folds import SET_ASIDE


def scenes(number, size=(48, 48), seed=0):
    """Random landscapes of colour, with detail at several scales, as photos have."""
    noise = np.random.default_rng(seed).normal(size=(3, number, *size, 3))
    field = sum(
        sigma * gaussian_filter(one, (0, sigma, sigma, 0)) for sigma, one in zip((1.5, 3, 6), noise, strict=True)
    )
    return (128 + 90 * field).clip(0, 255).astype(np.uint8)


def recompressed(image):
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


EDITS = {
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
    "tilted": lambda image: image.rotate(17, Image.BILINEAR),
    "cropped": lambda image: image.resize(image.size, Image.BILINEAR, (7, 2, 46, 41)),
    "recoloured": lambda image: ImageEnhance.Color(ImageEnhance.Brightness(image).enhance(0.7)).enhance(0.3),
    "recompressed": recompressed,
}


def edited(images, *edits):
    for edit in edits:
        images = np.stack([EDITS[edit](Image.fromarray(image)) for image in images])
    return images


def groups_of(images, labels=None, **options):
    labels = np.zeros(len(images), np.int64) if labels is None else labels
    return find_near_copies(images, labels, np.arange(len(images)), **options).groups


@pytest.mark.parametrize("edits", [*([edit] for edit in EDITS), ["mirrored", "cropped", "recoloured"]], ids="+".join)
def test_an_edited_image_joins_its_original_and_no_other(edits):
    originals = scenes(60)
    groups = groups_of(np.concatenate([originals, edited(originals, *edits)]), bursts=False)
    assert np.mean(groups[:60] == groups[60:]) >= 0.95
    assert len(set(groups[:60])) == 60


def test_a_few_copies_are_found_among_many_images_of_any_type():
    originals = scenes(600, (32, 32))
    groups = groups_of(np.concatenate([originals, originals[:3, ::-1]]).astype(np.float32)[..., :2] * 40 - 1000)
    assert (groups[600:].tolist(), len(set(groups))) == (groups[:3].tolist(), 600)


def test_the_frames_of_a_video_form_one_group():
    frames = [scene[:, step : step + 48] for scene in scenes(8, (48, 110)) for step in range(0, 60, 3)]
    assert groups_of(np.stack(frames)).tolist() == np.repeat(np.arange(8), 20).tolist()


def test_shots_that_share_only_their_colours_join_a_burst():
    rng = np.random.default_rng(0)
    tinted = (scenes(40, (48, 200)) * 0.4 + rng.integers(0, 150, (40, 1, 1, 3))).astype(np.uint8)
    shots = np.stack([scene[:, start : start + 48] for scene in tinted for start in (0, 8, 150)])
    shots = (shots * rng.uniform(0.9, 1, (len(shots), 1, 1, 1))).astype(np.uint8)
    aligned, groups = groups_of(shots, bursts=False).reshape(40, 3), groups_of(shots).reshape(40, 3)
    assert (aligned[:, 2] != aligned[:, 0]).all()
    assert np.mean(groups[:, 2] == groups[:, 0]) > 0.2
    assert len(set(groups[:, 0])) >= 36


def test_images_that_only_look_alike_stay_apart():
    digits = load_digits()
    handwritten = np.stack([Image.fromarray(one).resize((28, 28), Image.BICUBIC) for one in digits.images.astype("f")])
    assert len(set(groups_of(handwritten[..., None], digits.target))) >= 0.99 * len(handwritten)
    fixed_camera = (scenes(1) * 0.9 + scenes(100, seed=1) * 0.1).astype(np.uint8)
    assert len(set(groups_of(fixed_camera))) == 100
    assert len(set(groups_of(*stripes(90, (24, 24))))) == 90


def test_plain_shapes_stay_apart_though_some_agree_almost_exactly():
    rng, (rows, columns) = np.random.default_rng(0), np.indices((48, 48)) - 23.5
    ovals = [np.hypot(rows / height, columns / width) < 1 for height, width in rng.uniform(12, 22, (150, 2))]
    assert len(set(groups_of(gaussian_filter(np.float32(ovals), (0, 1, 1))[..., None]))) >= 140


def test_a_large_set_is_searched_whole_where_a_sample_shows_copies_or_time_allows(monkeypatch):
    monkeypatch.setattr(search, "_MOST_WITHOUT_A_SAMPLE", 100)
    monkeypatch.setattr(search, "_BLOCK", 200)
    originals = scenes(300, (32, 32))
    groups = groups_of(np.concatenate([originals, originals[:, ::-1]]), np.arange(600) % 3)
    assert np.array_equal(groups[:300], groups[300:])


def test_a_search_that_runs_out_of_time_says_so_and_takes_the_best_proposals_unchecked(monkeypatch):
    monkeypatch.setattr(search.time, "monotonic", count().__next__)
    images = scenes(400, (32, 32))
    found = find_near_copies(np.concatenate([images, images[:, ::-1]]), np.arange(800) % 2, np.arange(800), seconds=1)
    assert found.is_cut_short
    assert np.array_equal(found.groups[:400], found.groups[400:])


@pytest.fixture(scope="module")
def augmented(tmp_path_factory):
    """Labels that mean nothing, on images that were copied twice before they were shared."""
    originals, labels = scenes(90, (32, 32)), np.arange(90) % 2
    dimmer = (originals * 0.9).astype(np.uint8)
    images = np.concatenate([originals, dimmer, edited(originals, "recompressed")])
    return save_npz(tmp_path_factory.mktemp("copies") / "data.npz", x_train=images, y_train=np.tile(labels, 3))


def test_copies_share_a_fold_and_fit_says_so(augmented):
    data = read(augmented)
    assert not np.ptp(data.folds.reshape(3, 90), axis=0).any()
    assert "270 images are near copies" in data.record.notes[0]
    assert np.ptp(read(augmented, data={"auto_group": False}).folds.reshape(3, 90), axis=0).any()


def test_copies_do_not_make_random_labels_look_learnable(augmented, tmp_path):
    summary = run_fit(augmented, tmp_path / "grouped", steps=200)
    assert summary.expected_accuracy_interval[0] < 0.5 < summary.expected_accuracy_interval[1]
    assert summary.held_out_groups * 3 >= summary.held_out_images > summary.held_out_groups
    assert run_fit(augmented, tmp_path / "leaky", steps=200, data={"auto_group": False}).expected_accuracy > 0.8


@pytest.mark.parametrize("own", [40, 0])
def test_validation_images_that_copy_training_images_are_neither_scored_nor_trained_on(tmp_path, own):
    images, labels = scenes(100 + own), np.arange(100 + own) % 2
    validation = np.concatenate([edited(images[:40], "mirrored"), images[100:]])
    arrays = {"x_val": validation, "y_val": np.arange(40 + own) % 2}
    data = read(save_npz(tmp_path / "d.npz", x_train=images[:100], y_train=labels[:100], **arrays))
    assert (data.folds[100:140] == SET_ASIDE).all()
    assert data.split(None).training.tolist() == [*range(100), *range(140, 140 + own)]
    assert data.split(0).scoring.tolist() == list(range(140, 180)) if own else data.fold_count == 5


def test_a_validation_part_of_copies_that_trains_shares_its_folds_with_their_originals(tmp_path):
    images, labels = scenes(60), np.arange(60) % 2
    path = save_npz(tmp_path / "d.npz", x_train=images, y_train=labels, x_val=edited(images, "mirrored"), y_val=labels)
    folds = read(path, data={"train_on_validation": True}).folds
    assert (folds[:60].tolist(), folds.min()) == (folds[60:].tolist(), 0)


def test_a_class_of_one_scene_does_not_undo_the_other_classes_groups(tmp_path):
    video, originals = scenes(1, (48, 170), seed=1)[0], scenes(40)
    frames = np.stack([video[:, step : step + 48] for step in range(0, 120, 2)])
    images, labels = np.concatenate([originals, edited(originals, "mirrored"), frames]), np.arange(140) // 80
    data = read(save_npz(tmp_path / "d.npz", x_train=images, y_train=labels))
    assert np.array_equal(data.folds[:40], data.folds[40:80])
    assert "these sources only" in data.record.notes[0]


def test_a_stray_copy_does_not_merge_two_sites(tmp_path):
    images, labels = scenes(100), np.arange(100) % 2
    images[50] = images[0, ::-1]
    path = save_npz(tmp_path / "d.npz", x_train=images, y_train=labels, site_train=np.arange(100) // 20)
    assert len(set(read(path, data={"group": "site"}).groups)) == 5


def test_evaluate_counts_near_copies_of_training_images(tmp_path):
    images, labels = scenes(70), np.arange(70) % 2
    run_fit(save_folders(tmp_path / "train", images[:60], labels[:60]), tmp_path / "run", steps=4)
    new = np.concatenate([images[:2], edited(images[2:10], "mirrored", "recompressed"), images[60:]])
    result = evaluate(tmp_path / "run", save_folders(tmp_path / "new", new, labels[:20]))
    assert (result.seen_images, result.near_copies) == (2, 8)
    (tmp_path / "train").rename(tmp_path / "moved")
    assert evaluate(tmp_path / "run", str(tmp_path / "new")).near_copies is None


def test_arrays_that_are_no_pictures_are_not_searched(tmp_path):
    rng = np.random.default_rng(0)
    # Ten tight clusters, which the search takes for copies.
    inputs = rng.random((10, 24, 24))[np.arange(200) % 10] + rng.normal(0, 0.01, (200, 24, 24))
    data = read(save_npz(tmp_path / "data.npz", x_train=inputs, y_train=np.arange(200) % 2))
    assert len(np.unique(data.groups)) == 200
    assert len(np.unique(find_near_copies(data.store.pixels, data.labels, data.groups).groups)) < 100
