"""--axes, volumes with bands, and .npy files of one input each."""

import json

import nibabel
import numpy as np
import onnxruntime
import pytest
import tifffile
import torch
from made import answers, blobs, evaluate, read, run_fit, save_folders, save_npz, stripes

import avidity
from avidity.budget import start_clock
from avidity.data.screening import screened
from avidity.data.sources import open_inputs
from avidity.ensemble.model import load_ensemble
from avidity.errors import AvidityError
from avidity.export import export
from avidity.inference import predict
from avidity.progress import Observer
from avidity.resume import resume
from avidity.runs.folder import RunFolder
from avidity.settings import resolve_settings

LABELS = np.arange(12) % 2
VOLUMES = blobs(12, (2, 5, 6, 7))
"""In the layout CDHW."""
STORED = VOLUMES.reshape(12, 10, 6, 7).transpose(0, 2, 3, 1)
BY_CLASS = np.argsort(LABELS, kind="stable")


def save_nifti(path, volume):
    nibabel.save(nibabel.Nifti1Image(volume.T, np.eye(4)), path.with_suffix(".nii"))


def save_hyperstack(path, volume):
    tifffile.imwrite(path.with_suffix(".tif"), volume.swapaxes(0, 1), ome=True, metadata={"axes": "ZCYX"})


def save_plain_tiff(path, array):
    tifffile.imwrite(path.with_suffix(".tif"), array, photometric="minisblack")


def save_each(root, inputs, save=np.save):
    for index, array in enumerate(inputs):
        (root / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        save(root / "ab"[index % 2] / f"{index:03}", array)
    return root


def read_array(folder, inputs, axes=None):
    return read(save_npz(folder / "d.npz", x_train=inputs, y_train=LABELS), data={"axes": axes})


def as_predicted(path, data):
    """Returns the inputs as prediction reads them, in the store's layout, and the reasons for any refusals."""
    canvas, peak = data.store.format.canvas, data.store.format.peak
    chunks = [chunk for images in open_inputs([path], canvas) for chunk in screened(images, canvas, peak)]
    problems = [problem for chunk in chunks for problem in chunk.problems.values()]
    return torch.cat([chunk.images for chunk in chunks]).permute(0, 2, 3, 1).numpy(), problems


def test_axes_may_be_lower_case_count_the_inputs_and_call_depth_time():
    assert resolve_settings(data={"axes": "nthwc"}).data.axes == "DHWC"
    for wrong in ("", "H", "HWL", "CCHW", "DTHW", "XYZ"):
        with pytest.raises(AvidityError, match="a letter for each axis"):
            resolve_settings(data={"axes": wrong})


@pytest.mark.parametrize(("axes", "order"), [("CDHW", "CDHW"), ("DCHW", "DCHW"), (None, "CDHW"), (None, "DHWC")])
def test_the_channels_of_a_volume_go_band_after_band(tmp_path, axes, order):
    data = read_array(tmp_path, np.einsum(f"NCDHW->N{order}", VOLUMES), axes)
    assert (data.task.image.is_volume, data.task.image.volume_bands, data.task.image.depth) == (True, 2, 5)
    assert np.allclose(data.store.pixels, STORED, atol=1e-4)


@pytest.mark.parametrize(
    ("save", "axes"), [(np.save, None), (save_nifti, None), (save_hyperstack, None), (save_plain_tiff, "CDHW")]
)
def test_files_of_volumes_with_bands_are_read_as_arrays_are(tmp_path, save, axes):
    data = read(save_each(tmp_path, VOLUMES, save), data={"axes": axes})
    assert data.task.image.volume_bands == 2
    assert np.allclose(data.store.pixels, STORED[BY_CLASS], atol=1e-4)


@pytest.mark.parametrize(("frames", "options"), [(5, {"imagej": True, "metadata": {"axes": "TYXS"}}), (65, {})])
def test_a_colour_tiff_stack_is_a_clip_with_three_bands(tmp_path, frames, options):
    clips = np.random.default_rng(0).integers(0, 256, (4, frames, 6, 7, 3), np.uint8)
    save_each(tmp_path, clips, lambda path, clip: tifffile.imwrite(f"{path}.tif", clip, photometric="rgb", **options))
    assert np.array_equal(read(tmp_path).store.pixels[0], clips[0].transpose(1, 2, 3, 0).reshape(6, 7, -1))


def test_each_band_of_a_volume_has_its_own_normalisation(tmp_path):
    data = read_array(tmp_path, VOLUMES * np.array([1, 1000]).reshape(2, 1, 1, 1) + 50)
    mean, std = data.store.normalisation(data.task.image)
    bands = ((data.store.pixels - mean) / std).reshape(-1, 2, 5)
    assert len(set(std)) == 2 and np.allclose([bands.mean((0, 2)), bands.std((0, 2))], [[0], [1]], atol=1e-3)


def test_a_stated_layout_settles_whether_an_axis_holds_bands_or_slices(tmp_path):
    cubes = blobs(12, (8, 8, 8))
    guessed, bands, slices = (read_array(tmp_path, cubes, axes) for axes in (None, "CHW", "DHW"))
    assert [data.task.statistics.may_be_volumes for data in (guessed, bands)] == [True, False]
    assert [data.task.image.is_volume for data in (guessed, bands, slices)] == [False, False, True]
    assert np.array_equal(guessed.store.pixels, cubes)
    assert np.array_equal(bands.store.pixels, cubes.transpose(0, 2, 3, 1))


def test_a_stated_signal_keeps_its_channels_however_short_it_is(tmp_path):
    signals = blobs(12, (30, 9))
    path = save_npz(tmp_path / "d.npz", x_train=signals, y_train=LABELS)
    data = read(path, data={"axes": "LC", "max_side": 10})
    assert data.store.pixels.shape == (12, 9, 11, 1)
    np.save(tmp_path / "new.npy", signals[..., :8])
    with pytest.raises(AvidityError, match=r"8 channel\(s\), but the training signals have 9"):
        as_predicted(tmp_path / "new.npy", data)


def test_a_layout_that_does_not_fit_is_refused_with_the_cause(tmp_path):
    with pytest.raises(AvidityError, match="each input has 4 axes, but the layout DHW has 3"):
        read_array(tmp_path, VOLUMES, "DHW")
    photos = save_folders(tmp_path / "photos", *stripes(6))
    for data, axes, cause in (
        (photos, "DHW", "holds one image, but the layout DHW is that of volumes"),
        (photos, "HW", "3 bands, but --axes HW has no C"),
        (save_each(tmp_path / "arrays", VOLUMES), "CL", r"shape \(2, 5, 6, 7\), but the layout CL has 2 axes"),
        (save_each(tmp_path / "scans", VOLUMES, save_nifti), "DHW", "2 bands, but the layout DHW has no C"),
    ):
        with pytest.raises(AvidityError, match=cause):
            read(data, data={"axes": axes})


@pytest.mark.parametrize(
    ("shapes", "axes", "noun"),
    [
        ([(40,), (50,)], "L", "signal"),
        ([(40, 3), (50, 3)], "LC", "signal"),
        ([(10, 12), (14, 9)], None, "image"),
        ([(3, 10, 12), (3, 14, 9)], None, "image"),
        ([(13, 20, 20)], None, "image"),
        ([(20, 20, 20)], "HWD", "volume"),
        ([(6, 10, 10), (8, 10, 10)], "DHW", "volume"),
    ],
)
def test_npy_files_of_any_sizes_are_told_apart_by_their_shapes(tmp_path, shapes, axes, noun):
    inputs = [9 + blobs(1, shapes[index // 2 % len(shapes)], index)[0] for index in range(8)]
    data = read(save_each(tmp_path, inputs))
    assert (data.store.format.canvas.axes, data.store.format.canvas.noun, len(data.labels)) == (axes, noun, 8)
    assert np.allclose(as_predicted(tmp_path, data)[0], data.store.pixels, atol=1e-4)


def test_shorter_signals_are_padded_unless_they_are_to_be_stretched(tmp_path):
    save_each(tmp_path, [np.linspace(1, 3, length) for length in (5, 8, 9, 6)])
    assert np.allclose(read(tmp_path).store.pixels[0].ravel(), [1, 1.5, 2, 2.5, 3, 2, 2, 2, 2])
    assert read(tmp_path, data={"resize": "stretch"}).store.pixels[0].ravel()[-1] > 2.9


@pytest.mark.parametrize(
    ("save", "shape", "axes"),
    [
        (np.save, (40,), None),
        (np.save, (9, 9), None),
        (np.save, (6, 8, 8), None),
        (np.save, (2, 5, 6, 7), None),
        (save_nifti, (2, 5, 6, 7), None),
        (save_hyperstack, (2, 5, 6, 7), None),
        (save_plain_tiff, (6, 8, 8), "DHW"),
    ],
)
def test_scans_of_mixed_types_and_ranges_are_each_scaled_and_none_is_refused(tmp_path, save, shape, axes):
    forms = [(0.03, np.float32), (200, np.uint8), (3000, np.int16), (60_000, np.uint16), (1e5, np.float64)]
    scans = np.random.default_rng(0).uniform(0.5, 1, (15, *shape))
    scans = [(scan * top).astype(dtype) for scan, (top, dtype) in zip(scans, forms * 3, strict=True)]
    data = read(save_each(tmp_path, scans, save), data={"axes": axes})
    bands = data.store.pixels.reshape(15, -1, data.task.image.volume_bands, data.task.image.depth)
    assert np.allclose(bands.std((1, 3)), 1, atol=1e-3)
    pixels, problems = as_predicted(tmp_path, data)
    assert not problems and np.allclose(pixels, data.store.pixels, atol=1e-3)


def test_an_array_of_scans_with_no_common_scale_needs_no_stated_axes(tmp_path):
    scans = np.random.default_rng(0).uniform(0.5, 1, (12, 8, 8, 8)) * np.logspace(0, 3.5, 12).reshape(-1, 1, 1, 1)
    run_fit(file := save_npz(tmp_path / "mri.npz", x_train=scans, y_train=LABELS), tmp_path / "run", steps=2)
    assert np.allclose(read(file).store.pixels.std((1, 2, 3)), 1, atol=1e-3)
    model = avidity.load(tmp_path / "run")
    assert np.allclose(model.predict_proba(scans), model.predict_proba(scans * 1000), atol=1e-3)
    assert not read(file, data={"axes": "HWC"}).store.format.canvas.scales_each


def test_a_table_may_list_npy_files_and_a_pickle_among_them_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "opened").touch, ()

    save_each(tmp_path, VOLUMES)
    np.save(tmp_path / "a" / "trap.npy", np.array([Trap()]))
    rows = [f"{path.relative_to(tmp_path)},{path.parent.name}" for path in tmp_path.glob("*/*.npy")]
    (tmp_path / "table.csv").write_text("\n".join(["path,label", *rows]))
    data = read(tmp_path / "table.csv")
    assert len(data.labels) == 12 and "trap.npy" in data.record.skipped[0]
    assert not (tmp_path / "opened").exists()


def test_arrays_beside_images_are_not_inputs(tmp_path):
    save_folders(tmp_path, *stripes(6))
    for path in list(tmp_path.glob("*/*.png")):
        np.save(path.with_suffix(".npy"), np.zeros((12, 12)))
    data = read(tmp_path)
    assert len(data.labels) == 6 and any("6 .npy" in note for note in data.record.notes)


@pytest.mark.parametrize(
    ("keys", "used"), [(["x_train", "x_test"], "x_test"), (["x", "y"], "x"), (["arr_0"], "arr_0"), (["a", "b"], None)]
)
def test_predict_finds_the_inputs_in_an_npz(photo_run, tmp_path, keys, used):
    path = save_npz(tmp_path / "new.npz", **dict.fromkeys(keys, stripes(2)[0]))
    (chunk,) = predict(photo_run, [tmp_path / "new.npz"])
    assert chunk.inputs == ([f"{path}:{used}[0]", f"{path}:{used}[1]"] if used else [])
    assert used or "unclear which to predict" in chunk.problems[0]


def test_clips_with_bands_keep_their_layout_in_every_command(tmp_path, small_networks):
    labels = np.arange(60) % 2
    clips = np.random.default_rng(0).normal(size=(60, 4, 2, 8, 8)).astype(np.float32)
    clips[:, :, 1] += 3 * labels.reshape(-1, 1, 1, 1)
    arrays = {"x_train": clips[:48], "y_train": labels[:48], "x_test": clips[48:], "y_test": labels[48:]}
    data, run = save_npz(tmp_path / "d.npz", **arrays), tmp_path / "run"
    run_fit(data, run, steps=30, data={"axes": "TCHW"}, ensemble={"max_members": 1})
    resume(run, Observer(), start_clock(), steps=10)
    assert evaluate(run, data).accuracy == 1 and "48 volumes" in (run / "report.html").read_text()
    expected = answers(run, tmp_path / "d.npz")
    assert np.allclose(avidity.load(run).predict_proba(clips[48]), expected[:1], atol=1e-5)
    assert export(ensemble := load_ensemble(RunFolder.open(run)), tmp_path / "model.onnx") < 1e-4
    assert np.allclose(ensemble(torch.from_numpy(clips[48:])), expected, atol=1e-4)


def test_signals_of_several_lengths_train_in_python_and_export(tmp_path):
    lengths = np.random.default_rng(0).integers(30, 60, 40)
    signals = [np.sin(np.arange(n)[:, None] * (0.3 + index % 2) + [n, 1]) for index, n in enumerate(lengths)]
    model = avidity.ImageClassifier(steps=30, axes="lc", members=1, pretrained=False, device="cpu", verbose=False)
    model.fit(signals, np.arange(40) % 2).export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_inputs()[0].shape == ["batch", "length", 2]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == [0, 1]
    exported = [session.run(None, {"pixels": signal[None].astype(np.float32)})[0][0] for signal in signals[:4]]
    assert np.allclose(exported, model.predict_proba(signals[:4]), atol=1e-4)
