import json
import math

import numpy as np
import pytest
from made import evaluate, fit_with_notes, read, save_npz, stripes

from avidity.engine.history import read_journal
from avidity.ensemble.model import load_ensemble
from avidity.errors import AvidityError
from avidity.export import export
from avidity.runs.folder import FOLDS, MODEL, held_out_file
from avidity.runs.migrations import upgraded_record
from avidity.settings import resolve_settings
from avidity.starts import starts_from_file, starts_from_run
from avidity.strategies.immunes.scaling import partial_split
from avidity.strategies.sizing import SizingRules
from avidity.strategies.splits import final_split
from avidity.task import Geometry


@pytest.fixture(scope="module")
def other_data(tmp_path_factory):
    x, y = stripes(90, size=(10, 14), bands=3)
    return save_npz(tmp_path_factory.mktemp("data") / "other.npz", x_train=x[y < 2], y_train=y[y < 2])


def test_the_presets_hold_table_three():
    def column(preset):
        s = resolve_settings(preset=preset).immunes
        p, f = s.partial, s.final
        assert (s.recipe, s.stop_on_plateau, s.hold_out, s.stem_width) == ("paper", True, False, None)
        assert not (s.distinct_survivors or s.novel_offspring or s.partial_inheritance)
        assert s.inherit and not (s.steps_by_cost or s.smooth_affinity or s.widen or s.plain_draws or s.change_anywhere)
        return [
            (s.space, s.population, s.initial_layers, s.clones, s.augmented_clones, s.insertions, s.rho),
            (s.patience, s.threshold, p.training_share, p.validation_share, p.batch_size, p.flip, p.cutout > 0),
            (p.learning_rate, p.weight_decay, p.patience, p.threshold, p.max_epochs),
            (f.members, f.rate_divisor, f.restarts, f.epochs),
        ]

    assert column("immunes-fashion-mnist") == [
        ("simple", 12, 3, 3, 3, 1, 5),
        (2, 0.0075, 0.2, 0.2, 128, False, False),
        (0.1, 1e-5, 2, 0.005, 15),
        (12, 3, (25,), 50),
    ]
    assert column("immunes-cifar10") == [
        ("block", 12, 6, 3, 5, 1, 5),
        (2, 0.005, 0.2, 0.2, 64, True, True),
        (0.05, 1e-5, 2, 0.003, 30),
        (5, 3, (30, 90), 210),
    ]


@pytest.mark.parametrize("hold_out", [False, True])
def test_partial_training_uses_two_disjoint_stratified_fifths(data, hold_out):
    images, settings = read(data), resolve_settings(strategy="immunes", immunes={"hold_out": hold_out}).immunes
    part, whole = partial_split(images, settings), final_split(images, hold_out)
    assert len(whole.training) == (120 if hold_out else 150)
    assert len({*part.training, *part.scoring} & {*whole.training}) == 2 * len(whole.training) // 5
    for rows in (part.training, part.scoring):
        assert np.ptp(np.bincount(images.labels[rows])) <= 1


@pytest.mark.parametrize(
    ("strategy", "space"), [("immunes", "simple"), ("immunes", "block"), ("random", "simple"), ("ga", "simple")]
)
def test_a_scaled_search_delivers_a_vote_weighted_by_affinity(data, tmp_path, device, strategy, space):
    immunes = {"space": space, "stem_width": 8, "initial_layers": 5, "final": {"members": 2}}
    summary, run, notes = fit_with_notes(data, tmp_path, strategy=strategy, steps=300, immunes=immunes, device=device)
    journal, members = run.journal(), run.read_record(MODEL, dict)["members"]
    assert (summary.steps, summary.search_stopped_by, summary.members) == (300, "budget", 2)
    assert evaluate(tmp_path, data, device).accuracy > 0.9 < summary.expected_accuracy
    assert run.manifest()["plan"]["scaled"]["population"] == [12, 3]
    assert "population 3 (from 12)" in notes

    finalists = [journal[member["candidate"]] for member in members]
    affinities = np.array([journal[finalist["parent"]]["score"] for finalist in finalists])
    assert [member["weight"] for member in members] == pytest.approx(affinities / affinities.sum())
    assert [finalist["inherited"] for finalist in finalists] == [1, 1]
    steering_rows = run.read_tensors(held_out_file(0))["rows"]
    assert (run.read_tensors(FOLDS)["folds"][steering_rows] != 0).all()


def test_a_scaled_search_trains_narrow_networks_from_scratch_and_delivers_them_wider(tmp_path, monkeypatch):
    x, y = stripes(90, size=(24, 24), bands=1)
    data = save_npz(tmp_path / "data.npz", x_train=x, y_train=y)
    monkeypatch.setattr(SizingRules, "images_per_work", 0.0002)
    immunes = {"stem_width": 32, "partial": {"flip": True}}
    _, run, _ = fit_with_notes(data, tmp_path / "run", strategy="immunes", steps=100, immunes=immunes)
    searched, members = ([t for t in read_journal(run) if t.role == role] for role in ("search", "member"))
    assert {(t.architecture.stem_width, t.architecture.stem_stride, t.inherited) for t in searched} == {(16, 2, 0)}
    assert len({trial.architecture.without_identities() for trial in searched}) == len(searched)
    assert max(member.architecture.stem_width for member in members) > 16
    for member in members:
        assert member.architecture.nodes == searched[member.parent].architecture.nodes
        assert member.views == ("plain", "mirrored")
    assert export(load_ensemble(run), tmp_path / "model.onnx") < 1e-3


def test_a_run_from_before_a_setting_existed_keeps_searching_as_it_did():
    settings = {"strategy": "ga", "immunes": {"rho": 2}}
    manifest = {"format": 2, "settings": settings, "plan": {"template": {}, "settings": {"rho": 2}}}
    upgraded = upgraded_record("run.json", manifest)
    for saved in (upgraded["settings"]["immunes"], upgraded["plan"]["settings"]):
        own = resolve_settings(strategy="ga", immunes=saved).immunes
        assert (own.rho, own.inherit, own.widen, own.plain_draws) == (2, True, False, False)


def test_a_preset_without_a_budget_runs_to_the_papers_stopping_rule(data, tmp_path, device):
    small = {"stem_width": 4, "population": 2, "clones": 1, "augmented_clones": 1, "threshold": 1}
    small |= {"partial": {"batch_size": 8}, "final": {"members": 2, "epochs": 4, "restarts": [1]}}
    summary, run, notes = fit_with_notes(data, tmp_path, preset="immunes-fashion-mnist", immunes=small, device=device)
    *searched, _, last = run.journal()
    assert (summary.search_stopped_by, summary.expected_accuracy) == ("plateau", None)
    assert "stopping rule: roughly" in notes
    assert "Infinity" not in (tmp_path / "run.json").read_text()
    assert run.manifest()["plan"]["scaled"] == {}
    assert {line["steps"] for line in searched} <= {4 * epochs for epochs in range(3, 16)}
    assert min(line["steps"] for line in searched) < 4 * 15
    assert (last["steps"], last["fold"], last["scored_images"]) == (4 * math.ceil(150 / 8), None, 0)
    assert (last["recipe"]["optimiser"], last["recipe"]["adam_rate"], last["recipe"]["restarts"]) == (
        "adam",
        0.1 / 3,
        [0.25],
    )


@pytest.mark.parametrize("strategy", ["auto", "immunes", "random", "ga", "si-enas"])
def test_a_search_alone_then_transfer_then_searching_on(data, other_data, tmp_path, strategy):
    small = {"width": 4, "nodes": 2} if strategy == "si-enas" else None
    _, first, _ = fit_with_notes(
        data, tmp_path / "first", strategy=strategy, si_enas=small, steps=60, search={"final_training": False}
    )
    assert "final" not in {line["origin"] for line in first.journal()}
    assert evaluate(first.path, data).images == 60

    def layers(line):
        return line["genome"].get("nodes") or line["genome"].get("cells") or line["genome"]["layers"]

    members = [first.journal()[member["candidate"]] for member in first.read_record(MODEL, dict)["members"]]
    summary, moved, _ = fit_with_notes(other_data, tmp_path / "moved", starts_from_run(first.path), steps=45)
    assert (summary.classes, summary.generations) == ((0, 1), 0)
    assert [layers(line) for line in moved.journal()] == [layers(line) for line in members]
    assert {line["inherited"] for line in moved.journal()} == {0}

    starts = starts_from_run(first.path)
    summary, onward, _ = fit_with_notes(
        other_data, tmp_path / "onward", starts, steps=120, search={"keep_searching": True}
    )
    assert summary.generations >= 1
    assert layers(onward.journal()[0]) in [layers(line) for line in first.journal()]
    assert onward.manifest()["settings"]["strategy"] == strategy


def test_transfer_takes_a_new_resolution_but_not_another_space(data, other_data, tmp_path):
    starts = starts_from_run(fit_with_notes(data, tmp_path / "first", strategy="immunes", steps=30)[1].path)
    _, moved, _ = fit_with_notes(
        other_data, tmp_path / "moved", starts, steps=9, immunes={"resolution": 32}, ensemble={"max_members": 1}
    )
    assert [trial.architecture.input for trial in read_journal(moved)] == [Geometry(3, 10, 14)]
    with pytest.raises(AvidityError, match="other operations"):
        fit_with_notes(
            data, tmp_path / "on", starts, steps=9, preset="immunes-cifar10", search={"keep_searching": True}
        )


def test_the_same_seed_and_steps_give_the_same_weights(data, tmp_path, device):
    runs = [fit_with_notes(data, tmp_path / name, strategy="immunes", steps=60, device=device)[1].path for name in "ab"]
    first, second = ({path.name: path.read_bytes() for path in run.glob("weights/*")} for run in runs)
    assert first == second != {}


@pytest.mark.parametrize(
    "genome",
    [
        {"kind": "graph", "operations": ["conv"], "stem_width": 8, "resolution": 8, "nodes": []},
        {"kind": "chain", "frame": {}, "layers": [{"key": 0, "genes": {}}], "recipe": {}},
        [1, 2],
    ],
)
def test_a_broken_genome_file_is_explained(tmp_path, genome):
    (tmp_path / "genome.json").write_text(json.dumps(genome))
    with pytest.raises(AvidityError, match="not a whole genome"):
        starts_from_file(tmp_path / "genome.json")


def test_genomes_of_another_strategy_are_refused(data, photo_run, tmp_path):
    with pytest.raises(AvidityError, match="Leave out --strategy"):
        fit_with_notes(data, tmp_path, starts_from_run(photo_run), strategy="ga", steps=10)
