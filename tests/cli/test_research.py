"""Follows docs/research.md, with its own examples."""

import csv
import json
import re
import runpy
from pathlib import Path

from made import avidity

PAGE = (Path(__file__).parents[2] / "docs" / "research.md").read_text()
PLUGIN, OWN_SPACE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
(CONFIG,) = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)


def test_an_added_operation_is_searched_listed_retrained_and_never_imported_unasked(photos, tmp_path):
    (plugin := tmp_path / "gate.py").write_text(PLUGIN)
    (config := tmp_path / "gate.toml").write_text(CONFIG)
    options = "--config", config, "--steps", 80, "--search-only"
    assert "--plugin" in avidity("fit", photos, "--out", tmp_path / "search", *options).stderr
    assert (
        "No expected accuracy"
        in avidity("fit", photos, "--out", tmp_path / "search", *options, "--plugin", plugin).stdout
    )

    table = list(csv.DictReader(avidity("journal", tmp_path / "search").stdout.splitlines()))
    gated = next(row for row in table if "gate(" in row["layers"])
    (genome := tmp_path / "genome.json").write_text(
        avidity("journal", tmp_path / "search", "--genome", gated["id"]).stdout
    )
    avidity("fit", photos, "--out", tmp_path / "run", "--genome", genome, "--steps", 40, "--plugin", plugin)
    (trained,) = json.loads(avidity("journal", tmp_path / "run", "--json").stdout)
    assert (trained["layers"], trained["origin"], trained["steps"]) == (gated["layers"], "final", 40)

    refused = avidity("predict", tmp_path / "run", photos / "test")
    assert (refused.returncode, "operation 'gate' is not built in" in refused.stderr) == (1, True)
    assert len(avidity("predict", tmp_path / "run", photos / "test", "--plugin", plugin).stdout.splitlines()) == 31


def test_a_space_of_ones_own(tmp_path):
    (tmp_path / "own.py").write_text(OWN_SPACE)
    assert runpy.run_path(str(tmp_path / "own.py"))["best"].score > 0.8
