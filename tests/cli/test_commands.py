import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import clocked
import pytest
from made import avidity

from avidity.cli.output import spreadsheet_text
from avidity.terminal import printable


def test_fit_by_the_clock_gives_json_on_stdout_and_plain_progress_on_stderr(photos, tmp_path):
    command = clocked.command("fit", photos, "--out", tmp_path / "run", "--time", "15s", "--seed", 4, "--json")
    done = subprocess.run(command, capture_output=True, text=True)
    summary = json.loads(done.stdout)
    low, high = summary["expected_accuracy_interval"]
    assert 0.5 < low <= summary["expected_accuracy"] <= high <= 1
    assert "left] Training a network" in done.stderr
    assert "\x1b" not in done.stderr
    settings = json.loads((tmp_path / "run" / "run.json").read_text())["settings"]
    assert (settings["time"], settings["seed"]) == (15, 4)


@pytest.mark.skipif(sys.platform != "linux", reason="reads a pseudo-terminal as Linux ends it")
def test_a_terminal_shows_one_live_line(photos, tmp_path):
    (tmp_path / "config.toml").write_text("steps = 200\n[search]\nshare = 0.4\n")
    command = [sys.executable, "-m", "avidity", "fit", photos, "--out", "run", "--config", "config.toml"]
    screen, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, cwd=tmp_path, env=environment) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(screen, 4096)
    assert process.returncode == 0
    assert all(text in shown for text in (b"\x1b[2K", b"best score", b"Expected accuracy"))


def test_predict_prints_csv_in_which_labels_stay_text(photos, photo_run):
    header, *rows = csv.reader(avidity("predict", photo_run, photos / "test", "--proba").stdout.splitlines())
    assert header == ["input", "label", "confidence", "p(-1)", "p(=1+1)", "p([bold]é)"]
    assert [row[1] for row in rows] == ["-1"] * 10 + ["'=1+1"] * 10 + ["[bold]é"] * 10
    assert all(row[2] == max(row[3:]) for row in rows)


def test_predict_json_has_the_exact_text(photos, photo_run):
    image = photos / "test" / "=1+1" / "000.png"
    (record,) = json.loads(avidity("predict", photo_run, image, "--json", "--proba").stdout)
    assert (record["input"], record["label"]) == (str(image), "=1+1")
    assert record["confidence"] == record["probabilities"]["=1+1"]


def test_evaluate_reports_the_ensemble_and_its_members(photos, photo_run):
    result = json.loads(avidity("evaluate", photo_run, photos, "--json").stdout)
    assert (result["accuracy"], result["balanced_accuracy"], result["images"]) == (1, 1, 30)
    assert 0 < result["ece"] <= result["nll"] < 0.3
    assert all(member["accuracy"] > 0.9 for member in result["members"])
    shown = avidity("evaluate", photo_run, photos).stdout
    assert "accuracy 100.00% (88.65% to 100.00%)" in " ".join(shown.split())
    assert "class [bold]é images 10, precision 100.00%, recall 100.00%" in " ".join(shown.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["digits", "--time", "soon"], "such as 30s"),
        (["digits", "--time", "0.000001s"], "too short"),
        (["digits", "--strategy", "magic"], "no strategy 'magic'. Choose from auto, immunes"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, arguments, message):
    done = avidity("fit", *arguments, "--out", tmp_path / "run")
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()


def test_fit_never_overwrites(photo_run):
    before = {path: path.read_bytes() for path in photo_run.glob("*.json*")}
    assert "never overwrites" in avidity("fit", "digits", "--out", photo_run).stderr
    assert before == {path: path.read_bytes() for path in photo_run.glob("*.json*")}


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "avidity", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "sklearn", "pydantic"}
    assert "evaluate" in done.stdout


@pytest.mark.parametrize(
    ("text", "cell"), [("=1+1", "'=1+1"), ("@x", "'@x"), ("-2+3", "'-2+3"), ("-1", "-1"), ("+.5", "+.5"), ("猫", "猫")]
)
def test_formulas_are_defused_and_numbers_left(text, cell):
    assert spreadsheet_text(text) == cell


def test_terminal_codes_are_spelled_out():
    assert printable("a\x1b[2Jb\udcff") == r"a\x1b[2Jb\udcff"


def test_predict_answers_for_the_rest_names_what_it_cannot_read_and_fails(photos, photo_run, tmp_path):
    (tmp_path / "[red]broken.jpg").write_text("no image")
    done = avidity("predict", photo_run, tmp_path, photos / "test", "--json")
    assert (done.returncode, len(json.loads(done.stdout))) == (1, 30)
    assert "[red]broken.jpg: it is not an image" in done.stderr


def test_out_of_fold_lists_held_out_images_by_name(photos, photo_run):
    rows = list(csv.DictReader(avidity("out-of-fold", photo_run).stdout.splitlines()))
    assert len(rows) == json.loads((photo_run / "summary.json").read_text())["held_out_images"]
    for row in rows:
        assert row["label"] == row["predicted"] == spreadsheet_text(Path(row["input"]).parent.name)
