from itertools import product

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from made import answers, read, run_fit, save_folders, save_npz, stripes
from PIL import Image, ImageOps
from sklearn.datasets import load_digits

from avidity.data import images as images_module
from avidity.data import pictures
from avidity.data.files import FileImages, ImageFile
from avidity.data.images import Canvas
from avidity.errors import AvidityError
from avidity.task import DISTORTIONS

X, Y = stripes(30, size=(10, 14))


def files(*paths):
    return FileImages([ImageFile(str(path)) for path in paths])


def decode(path, bands=3, dtype="uint8"):
    """The pixels, or why there are none."""
    (chunk,) = files(path).read(Canvas(10, 14, bands, dtype))
    return chunk.problems.get(0) or chunk.images[0].permute(1, 2, 0).numpy()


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
    assert files(path).natural_canvas().shape == (10, 14, 3)


def test_thin_lines_of_a_large_mask_survive_shrinking(tmp_path):
    masks = np.eye(80, dtype=bool)[:9, :, None].repeat(80, axis=2)
    path = save_npz(tmp_path / "data.npz", x_train=masks, y_train=Y[:9])
    assert read(path, data={"max_side": 10}).store.pixels.any(axis=(1, 2, 3)).all()


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_in_the_alpha_channel_stays_visible(tmp_path, ink):
    Image.fromarray(np.dstack([np.full_like(X[0], ink), X[0, ..., 0]])).save(tmp_path / "drawing.png")
    assert abs(np.corrcoef(decode(tmp_path / "drawing.png", bands=1).ravel(), X[0, ..., 0].ravel())[0, 1]) > 0.99


def twelve_bits(bands):
    return np.random.default_rng(0).integers(4096, size=(10, 14, bands), dtype=np.uint16)


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_files_keep_their_values_and_are_not_guessed_into_eight(tmp_path, suffix, bands):
    imagecodecs.imwrite(path := tmp_path / f"deep.{suffix}", twelve_bits(bands).squeeze())
    assert np.array_equal(decode(path, bands, "uint16"), twelve_bits(bands))
    assert "one bit depth" in decode(path)


def encoded(kind, pixels, bits):
    header = f"# made up\n14 10\n{2**bits - 1}\n".encode()
    return {
        "jp2": lambda: imagecodecs.jpeg2k_encode(pixels, level=0, bitspersample=bits),
        "j2k": lambda: imagecodecs.jpeg2k_encode(pixels, level=0, bitspersample=bits, codecformat="j2k"),
        "avif": lambda: imagecodecs.avif_encode(pixels, level=100, bitspersample=bits),
        "ppm": lambda: b"P6\n" + header + pixels.astype(">u2").tobytes(),
        "plain": lambda: b"P3\n" + header + " ".join(map(str, pixels.flat)).encode(),
    }[kind]()


@pytest.mark.parametrize("kind", ["jp2", "j2k", "ppm", "plain"])
def test_sixteen_bit_colour_keeps_its_values(tmp_path, kind):
    (path := tmp_path / "deep").write_bytes(encoded(kind, twelve_bits(3), 16))
    assert files(path).natural_canvas() == Canvas(10, 14, 3, "uint16")
    assert np.array_equal(decode(path, 3, "uint16"), twelve_bits(3))


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("kind", ["jp2", "ppm", "avif"])
def test_a_stated_depth_is_spread_over_sixteen_bits_and_may_be_dark_beside_eight(tmp_path, kind, bits):
    dark = twelve_bits(3) // 32
    (path := tmp_path / "deep").write_bytes(encoded(kind, dark, bits))
    assert np.array_equal((decode(path, 3, "uint16") / 2 ** (16 - bits)).round(), dark)
    assert np.allclose(decode(path), dark / 2 ** (bits - 8), atol=0.2)


@pytest.mark.parametrize("suffix", ["jp2", "ppm", "avif", "sgi"])
def test_eight_bit_files_of_those_formats_stay_eight_bit(tmp_path, suffix):
    Image.fromarray(X[0]).save(path := tmp_path / f"plain.{suffix}")
    with Image.open(path) as image:
        assert np.array_equal(decode(path), image)


def test_a_deep_file_that_would_be_cut_is_refused(tmp_path):
    Image.fromarray(X[0]).save(path := tmp_path / "deep.sgi", bpc=2)
    assert "16-bit SGI" in decode(path)


def test_files_that_use_all_sixteen_bits_may_share_a_folder_with_eight_bit_ones(tmp_path):
    save_folders(tmp_path, X, Y)
    clean = np.array(read(tmp_path).store.pixels)
    for path in sorted(tmp_path.glob("*/*"))[5:]:
        imagecodecs.imwrite(path, imagecodecs.imread(path).astype(np.uint16) * 257)
    assert np.array_equal(read(tmp_path).store.pixels, clean)


def test_a_sixteen_bit_drawing_in_the_alpha_channel_stays_visible(tmp_path):
    alpha = twelve_bits(1) * 16
    imagecodecs.imwrite(tmp_path / "drawing.png", np.dstack([alpha * 0, alpha]))
    assert np.allclose(decode(tmp_path / "drawing.png", 1, "uint16"), (65535 - alpha) / 2, atol=1)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("CYX", {"imagej": True, "metadata": {"axes": "CYX"}}),
        ("CYX", {"ome": True, "metadata": {"axes": "CYX"}, "compression": "lzw"}),
        ("CYX", {"metadata": None}),
        ("CYX", {"planarconfig": "separate"}),
        ("YXC", {"planarconfig": "contig", "byteorder": ">"}),
    ],
)
def test_a_tiff_keeps_all_of_its_bands(tmp_path, dtype, axes, options):
    pixels, path = twelve_bits(5).astype(dtype), tmp_path / "bands.tif"
    tifffile.imwrite(path, pixels.transpose(2, 0, 1) if axes == "CYX" else pixels, photometric="minisblack", **options)
    assert files(path).natural_canvas() == Canvas(10, 14, 5, dtype)
    assert np.array_equal(decode(path, 5, dtype), pixels)
    assert "has 5 bands" in decode(path)


def test_a_fourth_band_beside_colour_is_kept_unless_it_is_alpha(tmp_path):
    pixels = twelve_bits(4).astype(np.uint8)
    tifffile.imwrite(tmp_path / "infrared.tif", pixels, photometric="rgb", extrasamples=["unspecified"])
    assert np.array_equal(decode(tmp_path / "infrared.tif", 4), pixels)
    tifffile.imwrite(tmp_path / "alpha.tif", pixels, photometric="rgb", extrasamples=["unassalpha"])
    assert files(tmp_path / "alpha.tif").natural_canvas().bands == 3


def test_a_deep_tiff_is_turned_upright_and_white_is_bright(tmp_path):
    stored = 65535 - np.rot90(twelve_bits(1)[..., 0])
    tifffile.imwrite(tmp_path / "scan.tif", stored, photometric="miniswhite", extratags=[(274, "H", 1, 6, True)])
    assert np.array_equal(decode(tmp_path / "scan.tif", 1, "uint16"), twelve_bits(1))


@pytest.mark.parametrize("kind", ["imagej", "ome"])
@pytest.mark.parametrize("axes", ["ZCYX", "TCYX"])
def test_a_stack_with_channels_is_not_taken_for_an_image(tmp_path, kind, axes):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((6, 2, 10, 14), np.uint16), metadata={"axes": axes}, **{kind: True})
    assert "a volume of 6 slices" in decode(tmp_path / "a.tif", 2, "uint16")


def test_every_mode_and_size_may_share_a_folder(tmp_path):
    grey = np.kron(X[:, ::5, ::7, :1], np.ones((1, 5, 7, 1), np.uint8))
    save_folders(tmp_path, grey, Y)
    clean, paths = np.array(read(tmp_path).store.pixels), sorted(tmp_path.glob("*/*"))
    for path, mode in zip(paths, ["RGB", "RGBA", "P", "LA", "CMYK"], strict=False):
        Image.open(path).convert(mode).save(path, "TIFF" if mode == "CMYK" else "PNG")
    Image.open(paths[-1]).resize((28, 30), Image.Resampling.NEAREST).save(paths[-1])
    mixed = read(tmp_path).store.pixels
    assert np.array_equal(mixed[:-1], clean[:-1])
    assert np.abs(mixed[-1] - clean[-1].astype(float)).mean() < 5


def test_a_few_broken_files_are_left_out_and_named_but_many_stop_the_fit(tmp_path):
    save_folders(tmp_path, X, Y)
    whole, paths = read(tmp_path), sorted(tmp_path.glob("*/*"))
    paths[0].write_bytes(paths[0].read_bytes()[:80])
    paths[15].write_text("<html>404</html>")
    data = read(tmp_path)
    assert np.array_equal(data.store.pixels, np.delete(whole.store.pixels, [0, 15], 0))
    assert np.array_equal(data.labels, np.delete(whole.labels, [0, 15]))
    assert [str(paths[row]) in note for row, note in zip((0, 15), data.record.notes, strict=True)] == [True, True]
    for path in paths[20:22]:
        path.write_bytes(b"")
    with pytest.raises(AvidityError, match="4 of the 30 inputs cannot be read"):
        read(tmp_path)


def test_an_image_beyond_the_limit_is_refused_by_its_header(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MOST_PIXELS", 100)
    Image.fromarray(X[0]).save(path := tmp_path / "large.png")
    path.write_bytes(path.read_bytes()[:80])
    assert "it is 14x10, beyond 100 pixels" in decode(path)


def test_a_huge_image_is_resized_in_strips_to_the_same_values(tmp_path, monkeypatch):
    Image.fromarray(stripes(1, size=(90, 77))[0][0]).save(path := tmp_path / "large.png")
    whole = decode(path)
    monkeypatch.setattr(images_module, "_LARGE_IMAGE", 1000)
    monkeypatch.setattr(images_module, "CHUNK_ELEMENTS", 1000)
    assert np.allclose(decode(path), whole, atol=1e-3)


def test_decoding_jpegs_at_reduced_size_for_training_costs_no_accuracy(tmp_path):
    digits, accuracies = load_digits(), {"jpg": 0, "png": 0}
    for row, (image, label) in enumerate(zip(digits.images[:900], digits.target, strict=False)):
        photo = Image.fromarray((image * 15).astype(np.uint8)).resize((100, 100), Image.Resampling.BICUBIC)
        for kind in ["new"] if row % 3 else ["jpg", "png"]:
            (path := tmp_path / kind / str(label) / f"{row}.{kind.replace('new', 'jpg')}").parent.mkdir(
                exist_ok=True, parents=True
            )
            # The PNG has the JPEG's exact pixels, but cannot be decoded at reduced size.
            (Image.open(str(path).replace("png", "jpg")) if kind == "png" else photo).save(path)
    labels = [int(path.parent.name) for path in sorted(tmp_path.glob("new/*/*"))]
    # Left to the probe, the augmentation could differ between the two as well.
    said = dict.fromkeys((*DISTORTIONS, "mirror", "upend", "turn"), False)
    for kind, seed in product(("jpg", "png"), range(3)):
        run = tmp_path / f"run-{kind}-{seed}"
        run_fit(
            tmp_path / kind, run, steps=150, seed=seed, data={"max_side": 12}, search={"share": 0}, augmentation=said
        )
        accuracies[kind] += np.mean(answers(run, tmp_path / "new").argmax(1) == labels) / 3
    assert accuracies["jpg"] > max(accuracies["png"] - 0.015, 0.9)


def test_prediction_sees_the_pixels_that_training_stored(tmp_path):
    images, labels = stripes(9, size=(40, 60))
    store = read(save_folders(tmp_path, images, labels), data={"max_side": 16}).store
    seen = torch.cat([chunk.images for chunk in files(*sorted(tmp_path.glob("*/*"))).read(store.format.canvas)])
    assert np.abs(seen.permute(0, 2, 3, 1).numpy() - store.pixels).max() <= 0.5
