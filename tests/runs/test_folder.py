import json
import os
import shutil

import pytest

from avidity.ensemble.model import load_ensemble
from avidity.errors import AvidityError
from avidity.runs.folder import RunFolder


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    run = RunFolder(tmp_path)
    run.write_record("state.json", {"generation": 1})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(AvidityError, match="No space left"):
        run.write_record("state.json", {"generation": 2})
    assert run.read_record("state.json", dict) == {"generation": 1}


def test_a_journal_line_cut_short_is_left_out(tmp_path):
    run = RunFolder(tmp_path)
    run.append_to_journal({"id": 0})
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('{"id": 1, "sco')
    assert run.journal() == [{"id": 0}]
    run.cut_journal()
    run.append_to_journal({"id": 1, "name": "\udcff"})
    assert run.journal() == [{"id": 0}, {"id": 1, "name": "\udcff"}]


def test_a_folder_with_anything_in_it_is_not_taken(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(AvidityError, match="never overwrites"), RunFolder.create(tmp_path, {}):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_run_holds_only_json_safetensors_and_its_report(photo_run):
    assert {path.suffix for path in photo_run.rglob("[!.]*") if path.is_file()} == {
        ".html",
        ".json",
        ".jsonl",
        ".safetensors",
    }


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("run.json", None, "not a run folder"),
        ("run.json", json.dumps({"format": 99}), "Upgrade"),
        ("model.json", None, "has not finished"),
        ("model.json", "{}", "damaged"),
        ("weights/*", "junk", "damaged"),
    ],
)
def test_a_damaged_run_is_explained(photo_run, tmp_path, pattern, content, message):
    copy = shutil.copytree(photo_run, tmp_path / "copy")
    for path in copy.glob(pattern):
        path.unlink() if content is None else path.write_text(content)
    with pytest.raises(AvidityError, match=message):
        load_ensemble(RunFolder.open(copy))
