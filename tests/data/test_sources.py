import gzip

import numpy as np
import pytest
from made import idx_bytes, read, save_folders, save_npz, stripes

from avidity.data.images import Canvas
from avidity.data.sources import open_inputs
from avidity.errors import AvidityError

X, Y = stripes(30, size=(10, 14))


def write_idx(path, array):
    content = idx_bytes(array)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": X, "y_train": Y},
        {"X_train": X.transpose(0, 3, 1, 2), "Y_train": Y.astype(float)},
        {"train_images": X, "train_labels": Y[:, None].astype(np.uint8)},
        {"x_train": np.asfortranarray(X).astype(">i4"), "y_train": np.eye(3)[Y]},
    ],
)
def test_npz_layouts_read_alike(tmp_path, arrays):
    data = read(save_npz(tmp_path / "data.npz", **arrays))
    assert np.array_equal(data.store.pixels, X)
    assert np.array_equal(data.labels, Y)
    assert data.classes == (0, 1, 2)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files(tmp_path, suffix):
    write_idx(tmp_path / f"train-images-idx3-ubyte{suffix}", X[..., 0])
    write_idx(tmp_path / f"train-labels-idx1-ubyte{suffix}", Y)
    data = read(tmp_path)
    assert np.array_equal(data.store.pixels, X[..., :1])
    assert np.array_equal(data.labels, Y)


def test_a_cut_off_idx_file_is_named(tmp_path):
    write_idx(images := tmp_path / "train-images-idx3-ubyte", X[..., 0])
    write_idx(tmp_path / "train-labels-idx1-ubyte", Y)
    images.write_bytes(images.read_bytes()[:-5])
    with pytest.raises(AvidityError, match=r"train-images.*not a whole IDX file"):
        read(tmp_path)


@pytest.mark.parametrize("part", [".", "train", "Training"])
def test_class_folders_amid_clutter(tmp_path, part):
    save_folders(tmp_path / part, X, Y, names=("1", "2", "10"))
    (tmp_path / "LICENSE.txt").write_text("CC BY")
    for junk in ("1/Thumbs.db", "1/._000.png", "__MACOSX/1/a.png", ".ipynb_checkpoints/b.png"):
        (tmp_path / part / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / part / junk).write_text("junk")
    data = read(tmp_path)
    assert data.classes == ("1", "10", "2")
    assert np.array_equal(data.store.pixels, np.concatenate([X[label == Y] for label in (0, 2, 1)]))


def test_a_class_may_be_called_train(tmp_path):
    assert read(save_folders(tmp_path, X, Y, names=("bus", "car", "train"))).classes == ("bus", "car", "train")


def test_parts_are_known_by_a_word_in_their_names(tmp_path):
    save_folders(tmp_path / "seg_train", X, Y)
    save_folders(tmp_path / "seg_test", X[:6], Y[:6])
    assert len(read(tmp_path).labels) == 30


@pytest.mark.parametrize(
    "names", [("a/train", "a/test", "b/train"), ("a", "b", "test"), ("train_images", "test_images", "test_images")]
)
def test_layouts_that_would_train_on_test_images_are_refused(tmp_path, names):
    with pytest.raises(AvidityError, match="meant for testing"):
        read(save_folders(tmp_path, X, Y, names))


def test_one_colour_image_is_not_taken_for_a_stack_of_grey_ones(tmp_path):
    np.save(tmp_path / "input.npy", X[0])
    assert len(open_inputs([tmp_path / "input.npy"], Canvas(10, 14, 1, "uint8"))[0]) == 1


@pytest.mark.parametrize(
    ("name", "message"), [("flat.npy", r"Reshape it to \(30, 10, 14, -1\)"), ("a.npz", "not a zip file")]
)
def test_flattened_images_and_misnamed_arrays_are_no_input(tmp_path, name, message):
    with (tmp_path / name).open("wb") as file:
        np.save(file, X.reshape(30, -1))
    with pytest.raises(AvidityError, match=message):
        open_inputs([tmp_path / name], Canvas(10, 14, 3, "uint8"))


def test_an_empty_class_folder_is_mentioned(tmp_path):
    (tmp_path / "orchid").mkdir()
    assert "orchid" in read(save_folders(tmp_path, X, Y)).record.notes[0]


def test_parts_beside_classes_are_refused(tmp_path):
    save_folders(tmp_path / "test", X, Y)
    with pytest.raises(AvidityError, match="parts or classes"):
        read(save_folders(tmp_path, X, Y))


def test_digits_need_no_file():
    data = read("digits")
    assert (data.store.pixels.shape, data.classes) == ((1797, 8, 8, 1), tuple(range(10)))


def with_nan():
    images = X.astype(np.float32)
    images[4, 2, 7, 1] = np.nan
    return images


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X}, "has the keys images.*x_train"),
        ({"x_train": X}, "no y_train"),
        ({"x_test": X, "y_test": Y}, "no training part"),
        ({"x_train": X, "y_train": Y[:-1]}, "30 images but 29 labels"),
        ({"x_train": X.reshape(30, 2, 5, 2, 7, 3), "y_train": Y}, r"shape \(30, 2, 5, 2, 7, 3\)"),
        ({"x_train": X, "y_train": Y, "x_val": X.reshape(30, -1), "y_val": Y}, "flattened images"),
        ({"x_train": X, "y_train": Y * 0}, "only one class"),
        ({"x_train": X, "y_train": np.ones((30, 3))}, "have the same labels"),
        ({"x_train": X, "y_train": Y.astype(object)}, "not Python objects"),
        ({"x_train": with_nan(), "y_train": Y}, r"\[4\] has NaN or infinity at row 2, column 7"),
        ({"x_train": X[:3], "y_train": Y[:3]}, "Add more images"),
        ({"x_train": X, "y_train": Y, "x_val": X, "y_val": Y + 1}, "classes that training did not: 3"),
        ({"x_train": X, "y_train": Y, "x_val": X / 255, "y_val": Y}, "Scale them"),
    ],
)
def test_bad_arrays_are_explained(tmp_path, arrays, message):
    with pytest.raises(AvidityError, match=message):
        read(save_npz(tmp_path / "data.npz", **arrays))


def test_bad_paths_are_explained(tmp_path):
    (tmp_path / "broken.npz").write_text("not an archive")
    for path, message in (("gone", "does not exist"), (".", "no class folders"), ("broken.npz", "Cannot read")):
        with pytest.raises(AvidityError, match=message):
            read(tmp_path / path)


@pytest.mark.parametrize(
    ("shape", "bands", "count"),
    [((8, 9), 1, 1), ((5, 8, 9), 1, 5), ((8, 9, 1), 1, 1), ((8, 9, 3), 3, 1), ((3, 8, 9), 3, 1), ((5, 8, 9, 3), 3, 5)],
)
def test_an_npy_holds_one_image_or_many(tmp_path, shape, bands, count):
    np.save(tmp_path / "input.npy", np.zeros(shape, np.uint8))
    (images,) = open_inputs([tmp_path / "input.npy"], Canvas(8, 9, bands, "uint8"))
    assert images.pixels().shape == (count, 8, 9, bands)
