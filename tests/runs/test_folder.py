import json
import os
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from avidity.ensemble.model import load_ensemble
from avidity.errors import AvidityError
from avidity.runs.folder import RunFolder, weights_file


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
    run.append_to_journal({"id": 0, "role": "member"})
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('{"id": 1, "sco')
    assert run.journal() == [{"id": 0, "role": "member"}]
    run.cut_journal()
    run.append_to_journal({"id": 1, "role": "member", "name": "\udcff"})
    assert run.journal() == [{"id": 0, "role": "member"}, {"id": 1, "role": "member", "name": "\udcff"}]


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


def zero_values(path):
    content = path.read_bytes()
    path.write_bytes(content[: 8 + int.from_bytes(content[:8], "little")].ljust(len(content), b"\0"))


@pytest.mark.parametrize("strategy", [None, "auto", "immunes", "si-enas"])
def test_zeroed_weights_are_refused_even_in_format_1(photo_run, tmp_path, strategy):
    original = Path(__file__).with_name("format-1") / strategy if strategy else photo_run
    run = RunFolder.open(shutil.copytree(original, tmp_path / "copy"))
    load_ensemble(run)
    zero_values(run.path / (name := weights_file(run.members()[-1])))
    with pytest.raises(AvidityError, match=f"{name} is missing or damaged .*Copy the run again"):
        load_ensemble(run)


def test_every_tensor_file_of_a_run_has_a_checksum(photo_run):
    paths = list(photo_run.rglob("*.safetensors"))
    assert {path.parent.name for path in paths} == {photo_run.name, "weights", "held-out"}
    assert all("crc32" in safetensors.safe_open(path, "pt").metadata() for path in paths)


def test_tensors_of_every_kind_come_back_from_ordinary_safetensors(tmp_path):
    tensors = {
        "filters": torch.randn(4, 3, 2, 2).to(memory_format=torch.channels_last).requires_grad_(),
        "zeros": torch.zeros(3, dtype=torch.bfloat16),
        "flags": torch.tensor([True, False]),
        "count": torch.tensor(7),
        "none": torch.empty(0, 3),
        "part": torch.arange(9)[4:],
    }
    RunFolder(tmp_path).write_tensors("file", tensors)
    for found in (RunFolder(tmp_path).read_tensors("file"), safetensors.torch.load_file(tmp_path / "file")):
        torch.testing.assert_close(found, tensors, rtol=0, atol=0)


def test_no_wrong_bit_in_a_tensor_file_changes_what_is_read(tmp_path):
    run, tensors = RunFolder(tmp_path), {"a": torch.randn(2, 3), "none": torch.empty(0, 2), "rows": torch.arange(2)}
    run.write_tensors("file", tensors)
    content = (tmp_path / "file").read_bytes()
    for place, byte in enumerate(content):
        (tmp_path / "file").write_bytes(content[:place] + bytes([byte ^ 1]) + content[place + 1 :])
        try:
            torch.testing.assert_close(run.read_tensors("file"), tensors, rtol=0, atol=0)
        except AvidityError as error:
            assert "damaged" in str(error)
