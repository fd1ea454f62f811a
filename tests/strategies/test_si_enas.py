import json

import pytest
from made import evaluate, fit_with_notes

from avidity.engine.history import read_journal
from avidity.errors import AvidityError
from avidity.journal import genome_of, journal_table
from avidity.runs.folder import FOLDS, SEARCH_STATE, held_out_file
from avidity.settings import resolve_settings
from avidity.starts import starts_from_file, starts_from_run
from avidity.training.sampled import SampledStore

SMALL = {"width": 4, "nodes": 2, "population": 4, "generations": 4, "batch_size": 16}


@pytest.fixture(scope="module")
def preset_run(data, tmp_path_factory):
    # A copy of a parent gets no line in the journal. Among four, the best can win every tournament and breed only
    # copies of itself, and rounding decides whether it does. Mutants are new whoever wins.
    small = SMALL | {"mutation": 1, "final": {"epochs": 2}}
    return fit_with_notes(data, tmp_path_factory.mktemp("run"), preset="si-enas-cifar10", si_enas=small)


@pytest.mark.parametrize(
    ("name", "batch", "width", "flip"),
    [("cifar10", 128, 32, True), ("cifar100", 64, 64, True), ("svhn", 128, 32, False)],
)
def test_the_presets_hold_table_two(name, batch, width, flip):
    s = resolve_settings(preset=f"si-enas-{name}").si_enas
    assert (s.nodes, s.crossover, s.mutation, s.batch_size, s.weight_decay) == (5, 0.95, 0.05, batch, 1e-4)
    assert (s.recipe, s.learning_rate, s.momentum, s.dropout, s.width, s.flip) == ("paper", 0.1, 0.9, 0.5, width, flip)
    assert (s.population, s.generations, s.validation_share) == (25, 300, 0.2)
    assert [drop * 300 for drop in s.rate_drops] == [150, 225]
    assert (s.final.members, s.final.learning_rate, s.final.epochs) == (1, 0.05, 500)
    assert [drop * 500 for drop in s.final.rate_drops] == [300, 450]
    assert not (s.resampling or s.distinct_survivors or s.drop_early or s.warm_up or s.hold_out or s.final.inherit)


def test_a_preset_without_a_budget_trains_an_epoch_a_generation_then_the_best_from_scratch(preset_run):
    summary, run, notes = preset_run
    history, (*searched, survivor, final) = run.read_record(SEARCH_STATE, dict)["history"], run.journal()
    assert (summary.search_stopped_by, summary.generations, summary.expected_accuracy) == ("generations", 4, None)
    assert "no time limit" in notes
    assert [(one["stage"], one["steps"]) for one in history] == [(1, 8), (1, 8), (2, 8), (3, 8)]
    assert all(1 <= one["distinct"] <= 4 for one in history)
    assert {(one["origin"], one["steps"], one["scored_images"]) for one in searched} == {
        ("founder", 0, 30),
        ("offspring", 0, 30),
    }
    assert final["genome"] == survivor["genome"] == searched[history[-1]["best"]]["genome"]
    assert (final["inherited"], final["fold"], final["steps"]) == (0, None, 20)
    assert [final["recipe"][key] for key in ("optimiser", "sgd_rate", "drops")] == ["sgd", 0.05, [0.6, 0.9]]


def test_a_scaled_search_delivers_distinct_survivors_that_go_on_from_the_store(data, tmp_path, device):
    table = {"width": 4, "nodes": 2}
    summary, run, notes = fit_with_notes(data, tmp_path, strategy="si-enas", steps=300, si_enas=table, device=device)
    finalists = [line for line in run.journal() if line["origin"] == "final"]
    assert (summary.steps, summary.members) == (300, 3)
    assert "population 4 (from 25)" in notes
    assert evaluate(tmp_path, data, device).accuracy > 0.9 < summary.expected_accuracy
    assert len({json.dumps(line["genome"]) for line in finalists}) == 3
    assert {line["inherited"] for line in finalists} == {1}
    steering_rows = run.read_tensors(held_out_file(finalists[0]["parent"]))["rows"]
    assert (run.read_tensors(FOLDS)["folds"][steering_rows] != 0).all()


def ablation(data, out, **changes):
    table = SMALL | {"final": {"members": 1}} | changes
    return fit_with_notes(data, out, strategy="si-enas", steps=40, si_enas=table)[1]


@pytest.mark.parametrize("between", ["none", "se", "rcam"])
def test_attention_can_be_taken_out_of_the_cells_and_put_between_the_blocks(data, tmp_path, between):
    run = ablation(data, tmp_path, fr=False, between_blocks=between, nodes=3)
    assert not any("fr" in row["layers"] for row in journal_table(tmp_path))
    names = run.read_tensors(f"weights/{run.journal()[-1]['id']}.safetensors")
    gated = {name.split(".")[1] for name in names if ".gate." in name}
    assert gated == {f"block{block}_{between}" for block in range(4) if between != "none"}


def test_the_other_ablations_run_and_a_seed_repeats(data, tmp_path):
    changes = {"a": {}, "b": {}, "copies": {"weights": "best-parent"}, "few": {"population": 2}}
    runs = {name: ablation(data, tmp_path / name, **change) for name, change in changes.items()}
    weights = {name: [path.read_bytes() for path in sorted(run.path.glob("weights/*"))] for name, run in runs.items()}
    assert weights["a"] == weights["b"] != weights["copies"]
    assert [len(runs[name].read_record(SEARCH_STATE, dict)["population"]) for name in ("a", "few")] == [4, 2]


def test_the_warm_up_trains_other_cells_than_the_parents(data, tmp_path, monkeypatch):
    trained, real = [], SampledStore.train
    monkeypatch.setattr(SampledStore, "train", lambda *given: trained.append(given[1].cells) or real(*given))
    for name, share in (("warm", 1), ("cold", 0)):
        trained.clear()
        known = {trial.genome.cells for trial in read_journal(ablation(data, tmp_path / name, warm_up=share))}
        assert {cells in known for cells in trained} == {not share}


def test_without_a_search_random_cells_get_all_of_the_budget(data, tmp_path):
    summary, run, _ = fit_with_notes(data, tmp_path, strategy="si-enas", steps=9, search={"share": 0}, si_enas=SMALL)
    assert [(line["origin"], line["steps"]) for line in run.journal()] == [("final", 9)]
    assert summary.search_stopped_by is None


def test_each_stage_can_be_transferred(preset_run, photos, photo_run, tmp_path):
    run = preset_run[1]
    history = run.read_record(SEARCH_STATE, dict)["history"]
    for stage, best in enumerate([0, *(one["best"] for one in history[1:])]):
        _, moved, _ = fit_with_notes(photos, tmp_path / str(stage), starts_from_run(run.path, stage), steps=2)
        assert [line["genome"] for line in moved.journal()] == [genome_of(run.path, best)]
    with pytest.raises(AvidityError, match="Choose from 0, 1, 2, 3"):
        starts_from_run(run.path, 4)
    with pytest.raises(AvidityError, match="Leave out --stage"):
        starts_from_run(photo_run, 1)


def test_a_genome_file_is_trained_unless_a_node_reads_a_later_one(preset_run, data, tmp_path):
    genome, path = genome_of(preset_run[1].path, 1), tmp_path / "genome.json"
    path.write_text(json.dumps(genome))
    assert fit_with_notes(data, tmp_path / "run", starts_from_file(path), steps=2)[1].journal()[0]["genome"] == genome
    genome["cells"][0]["inputs"][0] = 2
    path.write_text(json.dumps(genome))
    with pytest.raises(AvidityError, match="not a whole genome"):
        starts_from_file(path)
