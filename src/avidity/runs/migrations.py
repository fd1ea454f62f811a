"""Brings the manifest of a run folder from an earlier format to the present one, as it is read."""

from typing import Any

FORMAT = 2


def upgraded(manifest: dict[str, Any]) -> dict[str, Any]:
    """A manifest of the present format, or of an unknown one, is returned as it is."""
    if manifest.get("format") != 1:
        return manifest
    # The run's networks were trained on stretched, unscreened images, and its folds were cut without these groups.
    data = manifest["settings"]["data"] | {"resize": "stretch", "check_values": False, "auto_group": False}
    return manifest | {"format": 2, "settings": manifest["settings"] | {"data": data}}
