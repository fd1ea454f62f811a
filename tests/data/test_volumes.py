"""NIfTI files and TIFF stacks."""

import nibabel
import numpy as np
import onnxruntime
import pytest
import tifffile
from made import answers, blobs, evaluate, read, run_fit
from PIL import Image

from avidity.budget import start_clock
from avidity.data.files import FileImages, ImageFile
from avidity.data.images import Canvas
from avidity.ensemble.model import load_ensemble
from avidity.errors import AvidityError
from avidity.export import export
from avidity.progress import Observer
from avidity.resume import resume
from avidity.runs.folder import RunFolder

VOLUME = blobs(1, (6, 8, 10))[0]
"""Indexed as nibabel does: left to right, back to front, foot to head."""
CANVAS = Canvas(8, 6, 10, "float32", volume=(10, 8, 6), voxels=(10, 8, 6))


def save(path, values, spacing=(1, 1, 1), kind=nibabel.Nifti1Image):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(kind(values, np.diag([*spacing, 1.0])), path)
    return path


def decoded(path, canvas=CANVAS):
    """Returns the volume indexed as VOLUME is, or the reason why it cannot be read."""
    (chunk,) = FileImages([ImageFile(str(path))]).read(canvas)
    return chunk.problems[0] if chunk.problems else chunk.images[0].numpy().T


@pytest.mark.parametrize("codes", ["RAS", "LPS", "ASL", "IRP"])
@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
def test_a_scan_is_the_same_however_its_axes_are_stored(tmp_path, codes, name):
    change = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("RAS", codes)))
    nibabel.save(nibabel.Nifti1Image(VOLUME, np.diag([1, 2, 3, 1.0])).as_reoriented(change), tmp_path / name)
    canvas = FileImages([ImageFile(str(tmp_path / name))]).natural_canvas()
    assert (canvas.shape, canvas.volume) == ((8, 6, 10), (3000, 1600, 600))
    assert np.allclose(decoded(tmp_path / name, canvas), VOLUME, atol=1e-5)


def test_nifti_2_a_fourth_axis_of_one_and_scaled_integers_are_read(tmp_path):
    assert np.allclose(
        decoded(save(tmp_path / "a.nii", VOLUME[..., None], kind=nibabel.Nifti2Image)), VOLUME, atol=1e-5
    )
    nibabel.save(nibabel.Nifti1Image(VOLUME, np.eye(4), dtype=np.int16), tmp_path / "b.nii")
    assert np.allclose(decoded(tmp_path / "b.nii"), VOLUME, atol=1e-2)


def test_spacing_gives_a_scan_its_proportions(tmp_path):
    thick, flat = (save(tmp_path / f"{gap}.nii", 1 + VOLUME[..., ::2] ** 2, (1, 1, gap)) for gap in (2, 1))
    filled = [(volume > volume.min()).any((0, 1)).sum() for volume in map(decoded, (thick, flat))]
    assert filled == [10, 5]


@pytest.mark.parametrize("axis", "ZT")
def test_a_tiff_stack_is_a_volume(tmp_path, axis):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME.T, imagej=True, metadata={"axes": f"{axis}YX"})
    assert np.allclose(decoded(tmp_path / "a.tif"), VOLUME, atol=1e-5)


def test_what_is_not_one_whole_volume_is_refused_with_the_cause(tmp_path):
    assert "2 band(s), but the training volumes have 1" in decoded(
        save(tmp_path / "series.nii", np.stack([VOLUME] * 2, -1))
    )
    assert "NaN" in decoded(save(tmp_path / "gap.nii", VOLUME * np.nan))
    (tmp_path / "cut.nii.gz").write_bytes(save(tmp_path / "whole.nii.gz", VOLUME).read_bytes()[:900])
    assert "cut.nii.gz" in decoded(tmp_path / "cut.nii.gz")
    Image.new("L", (6, 8)).save(tmp_path / "slice.png")
    assert "not a volume" in decoded(tmp_path / "slice.png")
    assert "volume of 10 slices" in decoded(tmp_path / "whole.nii.gz", Canvas(8, 6, 10, "float32"))


def save_scans(root, count, seed, scales):
    """Scans of several sizes and types. One class is bright towards the head, and the other towards the feet."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        shape, name = rng.integers(8, 13, 3), ("head", "feet")[index % 2]
        values = 10 + rng.random(shape) + 3 * np.linspace(0, 1, shape[2])[:: 1 - 2 * (index % 2)]
        scale = scales[index // 2 % len(scales)]
        save(
            root / name / f"{index}.nii.gz", (scale * values).astype(np.int16 if scale > 50 else np.float32), (1, 1, 3)
        )
    return root


def test_one_scan_on_another_scale_is_kept_and_scales_all_on_their_own(tmp_path):
    steady = read(save_scans(tmp_path / "steady", 24, 0, [1, 2]))
    assert not steady.store.format.canvas.scales_each and steady.store.pixels.mean() > 10
    mixed = read(save_scans(tmp_path / "mixed", 24, 0, [1000] + [1] * 11))
    assert len(mixed.labels) == 24 and np.allclose(mixed.store.pixels.std((1, 2, 3)), 1, atol=1e-3)


def test_a_large_grid_is_shrunk_along_its_longest_axes(tmp_path):
    for index in range(4):
        save(tmp_path / "ab"[index % 2] / f"{index}.nii", blobs(1, (20, 30, 4), index)[0])
    assert read(tmp_path, data={"max_side": 8}).store.pixels.shape == (4, 11, 11, 4)


def test_scans_of_any_size_and_scale_train_predict_resume_and_export(tmp_path, small_networks):
    save_scans(tmp_path / "data" / "train", 60, 0, [0.1, 1, 100])
    new = save_scans(tmp_path / "data" / "test", 20, 1, [0.001, 1000])
    run_fit(tmp_path / "data", run := tmp_path / "run", steps=40)
    resume(run, Observer(), start_clock(), steps=10)
    assert evaluate(run, str(tmp_path / "data")).accuracy == 1
    ensemble, scan = load_ensemble(RunFolder.open(run)), new / "head" / "0.nii.gz"
    assert export(ensemble, tmp_path / "model.onnx") < 1e-3
    pixels = nibabel.load(scan).get_fdata(dtype=np.float32).transpose(1, 0, 2)[None]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_modelmeta().custom_metadata_map["spacing"] == "[1.0, 1.0, 3.0]"
    assert np.allclose(np.log(session.run(None, {"pixels": pixels})[0]), np.log(answers(run, scan)), atol=0.01)
    np.save(tmp_path / "array.npy", pixels)
    with pytest.raises(AvidityError, match="orientation and spacing are unknown"):
        answers(run, tmp_path / "array.npy")
