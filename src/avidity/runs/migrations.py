"""Upgrades the files of an older run folder as they are read. No other module knows about older formats.

Each step leaves a file of the present format as it is, because a resumed run holds files of both formats.
"""

import re
import zlib
from typing import Any

from torch import Tensor

FORMAT = 2

_RENAMED_IN_PLAN = {"turn": "cycle", "turns": "cycles", "lineage_turns": "lineage_cycles"}
_NEW_IN_SUMMARY = dict.fromkeys(("expected_balanced_accuracy", "held_out_accuracy", "held_out_groups", "latency_ms"))
_NEW_IN_IMMUNES = {"inherit": True, "deep_founders": 0} | dict.fromkeys(
    ("steps_by_cost", "smooth_affinity", "widen", "plain_draws", "change_anywhere"), False
)
"""The settings that ImmuNES has gained, each with the value by which an earlier run searched."""
_NEW_IN_DESIGNS = re.compile(
    r", (volume_bands=1\b|panels=\(1, 1\)|parts='bands'|(standardises|compares|reads_slices)=False)"
)
"""The fields that architectures have gained, each with the value that an earlier architecture has."""


def upgraded_record(name: str, record: dict[str, Any]) -> dict[str, Any]:
    """Return a JSON file of the run folder, given its name, in the present format."""
    if name == "summary.json":
        return _NEW_IN_SUMMARY | {"at_chance": False, "skipped_images": 0, "race": [], "input_kind": "image"} | record
    if name == "data.json":
        return {"classes": [], "copies": 0} | record
    if name != "run.json":
        return record
    return _with_task(_with_immunes_settings(_manifest_in_format_2(record) if record.get("format") == 1 else record))


def _with_task(manifest: dict[str, Any]) -> dict[str, Any]:
    """A run from before there were other tasks took any labels as classes."""
    if "data" not in (settings := manifest.get("settings", {})):
        return manifest
    return manifest | {"settings": settings | {"data": {"task": "classification"} | settings["data"]}}


def _with_immunes_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    settings, plan = manifest.get("settings", {}), manifest.get("plan")
    if settings.get("strategy") not in ("immunes", "random", "ga"):
        return manifest
    manifest = manifest | {"settings": settings | {"immunes": _NEW_IN_IMMUNES | settings["immunes"]}}
    if plan and "template" in plan:
        return manifest | {"plan": plan | {"settings": _NEW_IN_IMMUNES | plan["settings"]}}
    return manifest


def _manifest_in_format_2(record: dict[str, Any]) -> dict[str, Any]:
    # The run's networks were trained on stretched, unscreened images, and its folds were cut without these groups.
    data = record["settings"]["data"] | {"resize": "stretch", "check_values": False, "auto_group": False}
    settings = {"si_enas": {}, "metric": "accuracy", "pretrained": True, "backbones": []} | record["settings"]
    plan = {_RENAMED_IN_PLAN.get(key, key): value for key, value in record["plan"].items()}
    plan |= {"title": "an image network"} if "founders" in plan else {}
    # A run without a round cannot be replayed. Its plan is made invalid, so that the rest is planned afresh.
    plan = plan if "round" in record else {"settings": plan.get("settings")}
    changes = {"format": 2, "settings": settings | {"data": data}, "plan": plan}
    return {"round": {}, "data_digest": None} | record | changes


def missing_data_record(images: int) -> dict[str, Any]:
    """Return a data.json for a run of that many images that was saved without one."""
    names = [f"[{row}]" for row in range(images)]
    return {"names": names} | {key: [] for key in ("skipped", "conflicts", "notes", "checksums", "groups")}


def upgraded_trial(line: dict[str, Any]) -> dict[str, Any]:
    """Return a line of the journal with the `role` that format 1 implied by its other fields."""
    if "role" in line:
        return line
    is_in_lineage = line.get("lineage") is not None
    if line["origin"] == "probe":
        role = "probe"
    elif line["recipe"].get("span", (0, 1))[1] < 1:
        role = "interim"
    elif is_in_lineage and line["fold"] is None:
        role = "refit"
    else:
        role = "member" if is_in_lineage or line["origin"] == "final" else "search"
    return {"role": role, "failure": "diverged" if line["diverged"] else None} | line


def check_without_checksum(tensors: dict[str, Tensor]) -> None:
    """Raise ValueError if a tensor file of format 1, which has no checksum, is plainly damaged."""
    # Neither weights nor probabilities are ever all zero.
    floats = [tensor for tensor in tensors.values() if tensor.is_floating_point() and tensor.numel()]
    if floats and not any(tensor.any() for tensor in floats):
        raise ValueError("all its values are zero")


def design_checksums(design: str) -> list[int]:
    """Return the checksums by which a checkpoint may name a network with this repr. The present format's is first."""
    without_stride = design.replace(", stem_stride=1, kind='graph'", ", kind='graph'")
    earlier = _NEW_IN_DESIGNS.sub("", without_stride)
    in_format_1 = earlier.replace("Geometry(", "Shape(").replace(", is_volume=False, scaled_lines=None", "")
    return [zlib.crc32(text.encode()) for text in (design, without_stride, earlier, in_format_1)]
