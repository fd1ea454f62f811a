"""The docs' examples, as they stand."""

import csv
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from made import avidity, stripes
from PIL import Image
from typer.main import get_command

from avidity.cli.app import app
from avidity.ensemble.model import load_ensemble
from avidity.export import export
from avidity.runs.folder import RunFolder
from avidity.settings import resolve_settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def python(code, folder):
    return subprocess.run(
        [sys.executable, "-c", code], cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def test_the_python_example_runs(tmp_path):
    (example,) = blocks("docs/python.md", "python")
    assert float(python(example.replace('time="10s"', "steps=100"), tmp_path).split()[0]) > 0.9


def test_the_deployment_examples_give_predict_s_answers_without_avidity(photo_run, tmp_path):
    ensemble, (onnx, pt2) = load_ensemble(RunFolder.open(photo_run)), blocks("docs/deployment.md", "python")
    assert "within" in avidity("export", photo_run, tmp_path / "model.onnx").stdout
    export(ensemble, tmp_path / "model.pt2")
    turned = Image.Exif()
    turned[0x0112] = 6
    for index, size in enumerate([(12, 12), (9, 20), (31, 14), (200, 150)]):
        image = Image.fromarray(stripes(3, size)[0][index % 3])
        image.convert("L" if index == 1 else "RGB").save(tmp_path / f"{index}.jpg", exif=turned)
    barred = "import sys\nsys.modules.update(avidity=None, {}=None)\n".format
    theirs = python(barred("torch") + onnx + "for index in range(4): print(*classify(f'{index}.jpg'))", tmp_path)
    ours = list(csv.reader(avidity("predict", photo_run, *sorted(tmp_path.glob("*.jpg"))).stdout.splitlines()))[1:]
    labels, confidences = zip(*map(str.split, theirs.splitlines()), strict=True)
    assert list(labels) == [row[1].lstrip("'") for row in ours]
    assert np.allclose(np.array(confidences, float), [float(row[2]) for row in ours], atol=1e-3)
    assert python(barred("timm") + pt2, tmp_path).strip() in ensemble.record.classes


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_settings_and_links_exist(page):
    commands = get_command(app).commands
    for name, rest in re.findall(r"\bavidity ([a-z-]+)([^#\n]*(?:\n +\[.*)*)", "".join(blocks(page, "sh"))):
        known = {option for one in commands[name].params for option in one.opts + one.secondary_opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known
    for config in blocks(page, "toml"):
        assert resolve_settings(tomllib.loads(config))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
