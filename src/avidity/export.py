"""Writes a whole ensemble as one portable file, and checks that file against the ensemble."""

import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export import Dim, ExportedProgram

from avidity.data.layouts import as_picture, reordered
from avidity.ensemble.model import Ensemble
from avidity.errors import AvidityError

TOLERANCE = 1e-3
Predictor = Callable[[Tensor], Tensor]
_AXIS_NAMES = {"C": "bands", "D": "depth", "H": "height", "W": "width", "L": "length"}


def export(ensemble: Ensemble, path: Path) -> float:
    """Write the file, and return how far its predictions are from the ensemble's. A file too far off is not kept."""
    if (write := {".onnx": _write_onnx, ".pt2": _write_pt2}.get(path.suffix.lower())) is None:
        raise AvidityError(f"{path} must end in .onnx or .pt2, which says what to write.")
    if path.exists():
        raise AvidityError(f"{path} already exists, and export never overwrites. Remove it, or give another name.")
    if write is _write_onnx and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise AvidityError("ONNX needs the extra of that name. In avidity's folder, run: pip install '.[onnx]'")
    record, canvas = ensemble.record, ensemble.record.canvas
    axes = canvas.input_axes
    bands = canvas.input_shape[axes.index("C")] if "C" in axes else 1
    metadata = {"classes": json.dumps(record.classes), "axes": axes, "bands": str(bands), "dtype": canvas.dtype}
    metadata |= {"task": record.task} | {
        key: json.dumps(value) for key, value in record.target.export_metadata().items()
    }
    if canvas.volume and canvas.voxels:
        spacing = dict(zip("DHW", np.divide(canvas.volume, canvas.voxels), strict=True))
        finest = min(spacing.values())
        metadata["spacing"] = json.dumps([round(spacing[axis] / finest, 3) for axis in axes if axis != "C"])
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".avidity-") as scratch, _quietly():
            example = _images(ensemble, 3, 2 * canvas.height + 71, 2 * canvas.width + 83)
            draft = Path(scratch, path.name)
            varying = {place: Dim.DYNAMIC for place, axis in enumerate("N" + axes) if axis != "C"}
            program = torch.export.export(ensemble, (example,), dynamic_shapes=[varying])
            difference = _largest_difference(ensemble, write(program, draft, metadata))
            if not difference <= TOLERANCE:
                raise AvidityError(
                    f"The exported model's predictions are off by {difference:.2g}, so it was not saved. "
                    "Try the other format, or newer releases of torch, onnxscript and onnxruntime."
                )
            draft.replace(path)
    except RuntimeError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise AvidityError(f"PyTorch cannot export a layer of this model as {path.suffix} ({cause}).") from error
    except OSError as error:
        raise AvidityError(f"Cannot write {path}: {error.strerror}. Give a path in a writable folder.") from None
    return difference


def _write_pt2(program: ExportedProgram, path: Path, metadata: dict[str, str]) -> Predictor:
    for node in program.graph.nodes:
        # It would put this machine's paths into the file.
        node.meta.pop("stack_trace", None)
    program.example_inputs = None
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files=metadata)
    with path.open("rb") as file:
        return torch.export.load(file).module()


def _write_onnx(program: ExportedProgram, path: Path, metadata: dict[str, str]) -> Predictor:
    import onnxruntime

    output = "values" if metadata["task"] == "regression" else "probabilities"
    names = {"input_names": ["pixels"], "output_names": [output]}
    exported = torch.onnx.export(program, verbose=False, **names)  # type: ignore[arg-type]
    assert exported is not None
    graph = exported.model.graph
    sizes = zip(graph.inputs[0].shape or (), ["batch", *map(_AXIS_NAMES.__getitem__, metadata["axes"])], strict=True)
    exported.rename_axes({size: name for size, name in sizes if not isinstance(size, int)})
    for node in graph.all_nodes():
        node.metadata_props.clear()
    exported.model.metadata_props.update(metadata)
    exported.save(path, external_data=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda pixels: torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])


@torch.no_grad()
def _largest_difference(ensemble: Ensemble, exported: Predictor) -> float:
    """Compare the export with the ensemble at the canvas's size, and at a larger and a smaller one."""
    height, width, _ = ensemble.record.canvas.shape
    sizes = (1, height, width), (4, 3 * height + 5, 2 * width + 1), (2, max(height // 2, 2), width + 9)
    shorter = [(2, height, max(width // 2, 2))] * ensemble.record.canvas.is_signal
    batches = (_images(ensemble, *size) for size in (*sizes, *shorter))
    differences = torch.cat([exported(pixels) - ensemble(pixels) for pixels in batches])
    return float((differences / ensemble.record.target.units()).abs().max())


def _images(ensemble: Ensemble, count: int, height: int, width: int) -> Tensor:
    """Return random blotchy images to check an export with, in the training images' layout, range and type."""
    canvas, member, generator = ensemble.record.canvas, ensemble.record.members[0], torch.Generator().manual_seed(0)
    height = canvas.height if canvas.is_signal else height
    blotches = F.interpolate(torch.randn(count, canvas.bands, 6, 6, generator=generator), (height, width))
    noise = blotches + torch.randn(blotches.shape, generator=generator) / 3
    mean, std = (torch.tensor(values).view(canvas.bands, -1).mean(1) for values in (member.mean, member.std))
    pixels = noise.permute(0, 2, 3, 1) * std + mean
    if canvas.volume:
        # A volume's depth varies too.
        slices = pixels.unflatten(3, (canvas.volume_bands, -1))
        pixels = reordered(torch.cat([slices, slices[..., :count]], 4), "HWCD", canvas.input_axes)
    else:
        pixels = reordered(pixels, "HWC", as_picture(canvas.input_axes))
    dtype = getattr(torch, canvas.dtype)
    return (pixels if dtype.is_floating_point else pixels.clamp(0, torch.iinfo(dtype).max)).to(dtype).contiguous()


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporters' warnings, which are about their own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
