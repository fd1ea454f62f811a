import numpy as np
import pytest
import torch
from made import read, save_folders, save_npz, stripes
from PIL import Image, ImageOps

from avidity.data.files import FileImages
from avidity.data.images import Canvas
from avidity.errors import AvidityError

X, Y = stripes(30, size=(10, 14))


def decode(path, bands=3, dtype="uint8"):
    (chunk,) = FileImages([path]).read(Canvas(10, 14, bands, dtype))
    return chunk[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize(("dtype", "scale"), [("uint8", 1), ("uint16", 16), ("float32", 1e-3)])
def test_the_store_is_mapped_and_keeps_bands_and_type(tmp_path, dtype, scale):
    images, labels = stripes(30, size=(9, 9), bands=13)
    images = images.astype(dtype) * np.dtype(dtype).type(scale)
    pixels = read(save_npz(tmp_path / "data.npz", x_train=images, y_train=labels)).store.pixels
    assert isinstance(pixels.base, np.memmap)
    assert pixels.dtype == dtype
    assert np.array_equal(pixels, images)


def test_large_images_shrink_in_proportion(tmp_path):
    images, labels = stripes(9, size=(40, 160))
    assert read(save_folders(tmp_path, images, labels), data={"max_side": 20}).store.pixels.shape == (9, 10, 40, 3)


def test_grey_files_get_one_band_unless_one_file_has_colour(tmp_path):
    assert read(save_folders(tmp_path, X[..., :1], Y)).store.format.canvas.bands == 1
    Image.fromarray(X[0]).save(tmp_path / "rows" / "last.png")
    assert read(tmp_path).store.format.canvas.bands == 3


@pytest.mark.parametrize("suffix", ["png", "tiff", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_as_pillow_does(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(X[2] if orientation < 5 else X[2].swapaxes(0, 1)).save(path, exif=exif)
    with Image.open(path) as image:
        assert np.array_equal(decode(path), ImageOps.exif_transpose(image))
    assert FileImages([path]).natural_canvas().shape == (10, 14, 3)


def test_thin_lines_of_a_large_mask_survive_shrinking(tmp_path):
    masks = np.eye(80, dtype=bool)[:9, :, None].repeat(80, axis=2)
    path = save_npz(tmp_path / "data.npz", x_train=masks, y_train=Y[:9])
    assert read(path, data={"max_side": 10}).store.pixels.any(axis=(1, 2, 3)).all()


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_in_the_alpha_channel_stays_visible(tmp_path, ink):
    Image.fromarray(np.dstack([np.full_like(X[0], ink), X[0, ..., 0]])).save(tmp_path / "drawing.png")
    assert abs(np.corrcoef(decode(tmp_path / "drawing.png", bands=1).ravel(), X[0, ..., 0].ravel())[0, 1]) > 0.99


def test_sixteen_bit_grey_keeps_its_values_and_is_not_mixed_with_eight(tmp_path):
    deep = X[0, ..., :1].astype(np.uint16) * 16
    Image.fromarray(deep[..., 0]).save(tmp_path / "deep.png")
    assert np.array_equal(decode(tmp_path / "deep.png", bands=1, dtype="uint16"), deep)
    with pytest.raises(AvidityError, match="one bit depth"):
        decode(tmp_path / "deep.png")


def test_a_stack_is_refused_rather_than_cut_to_its_first_page(tmp_path):
    Image.fromarray(X[0]).save(tmp_path / "stack.tif", append_images=[Image.fromarray(X[1])], save_all=True)
    with pytest.raises(AvidityError, match="several pages"):
        decode(tmp_path / "stack.tif")


def test_a_broken_file_is_named(tmp_path):
    save_folders(tmp_path, X, Y)
    broken = tmp_path / "rows" / "003.png"
    broken.write_bytes(broken.read_bytes()[:80])
    with pytest.raises(AvidityError, match=r"003\.png"):
        read(tmp_path)


def test_prediction_sees_the_pixels_that_training_stored(tmp_path):
    images, labels = stripes(9, size=(40, 60))
    store = read(save_folders(tmp_path, images, labels), data={"max_side": 16}).store
    seen = torch.cat(list(FileImages(sorted(tmp_path.glob("*/*"))).read(store.format.canvas)))
    assert np.abs(seen.permute(0, 2, 3, 1).numpy() - store.pixels).max() <= 0.5
