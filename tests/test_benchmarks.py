import json

import measure
import numpy as np
import page
from results import ResultStore, pack, unpack
from table import paired_interval

from avidity.runs.folder import RunFolder


def test_correctness_survives_packing():
    correct = np.random.default_rng(0).random(157) < 0.9
    assert np.array_equal(unpack(pack(correct)), correct)


def test_a_stored_run_is_found_again_only_for_its_machine(tmp_path):
    ResultStore(tmp_path / "results.jsonl").add({"machine": "a", "task": "t", "accuracy": 0.5})
    store = ResultStore(tmp_path / "results.jsonl")
    assert store.find({"machine": "a", "task": "t"})["accuracy"] == 0.5
    assert store.find({"machine": "b", "task": "t"}) is None


def test_a_finished_run_can_be_measured(photo_run, photos, capsys):
    measure.main(RunFolder.open(photo_run), str(photos), "cpu")
    figures = json.loads(capsys.readouterr().out)
    assert unpack(figures["correct"]).mean() == figures["accuracy"] == 1
    assert figures["disagreement"] == 0


def test_the_page_is_what_the_stored_results_give():
    assert page.PAGE.read_text() == page.render()


def test_noise_is_told_from_a_real_gain():
    def pair(gained, lost):
        images = np.arange(1000)
        return {"correct": pack(images >= lost)}, {"correct": pack(images < 1000 - gained)}

    low, high = paired_interval([pair(22, 20)])
    assert low < 0 < high
    assert paired_interval([pair(60, 20)])[0] > 0
