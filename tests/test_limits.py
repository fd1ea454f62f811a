import pytest
from made import evaluate, run_fit, save_npz, stripes

from avidity import rounds
from avidity.ensemble import limits
from avidity.errors import AvidityError
from avidity.runs.folder import RunFolder
from avidity.settings import resolve_settings
from avidity.training.step import TrainingStep

STRATEGIES = {
    "auto": {"search": {"share": 0.7}, "max_params": 9000},
    "immunes": {"immunes": {"stem_width": 16}, "max_params": 3000},
    "si-enas": {"si_enas": {"nodes": 2, "population": 6}, "max_params": 25_000},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    x, y = stripes(90, size=(8, 8), bands=1)
    return save_npz(tmp_path_factory.mktemp("data") / "data.npz", x_train=x, y_train=y)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_size_limit_binds_the_ensemble_and_every_candidate_that_can_win(data, tmp_path, strategy):
    summary, most = (
        run_fit(data, tmp_path, steps=90, strategy=strategy, **STRATEGIES[strategy]),
        STRATEGIES[strategy]["max_params"],
    )
    assert most / 10 < summary.parameters <= most
    assert all(line["parameters"] <= most or not line["score"] for line in RunFolder(tmp_path).journal())


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("limit", "message"),
    [({"max_params": 10}, "Raise --max-params"), ({"max_latency": "0.001ms"}, "Raise --max-latency")],
)
def test_a_limit_that_nothing_can_meet_is_refused_before_any_training(data, tmp_path, strategy, limit, message):
    with pytest.raises(AvidityError, match=message):
        run_fit(data, tmp_path / "run", steps=90, strategy=strategy, **limit)
    assert not (tmp_path / "run").exists()


def test_a_latency_limit_gives_up_views_and_members(data, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_timed", lambda record: 1e-3 * len(record.members[0].views))
    monkeypatch.setattr(rounds, "seconds_for_one_image", lambda ensemble: 1e-3 * len(ensemble.members))
    flips = {"mirror": True, "upend": True}
    summary = run_fit(data, tmp_path, steps=90, search={"share": 0.7}, max_latency="2.5ms", augmentation=flips)
    assert summary.members == 2
    assert {len(line["views"]) for line in RunFolder(tmp_path).journal()} == {1}


def test_a_model_that_turns_out_slower_than_planned_loses_members(data, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_timed", lambda record: 1e-4)
    monkeypatch.setattr(rounds, "seconds_for_one_image", lambda ensemble: 1e-3 * len(ensemble.members))
    summary = run_fit(data, tmp_path, steps=90, search={"share": 0.7}, max_latency="2.5ms")
    assert (summary.members, summary.latency_ms, len(RunFolder(tmp_path).members())) == (2, 2, 2)


def test_a_lone_member_that_is_too_slow_is_an_error_that_leaves_the_run_usable(data, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_timed", lambda record: 1e-4)
    monkeypatch.setattr(rounds, "seconds_for_one_image", lambda ensemble: 3e-3)
    with pytest.raises(AvidityError, match=r"takes 3ms an image with one member, over --max-latency 2\.5ms"):
        run_fit(data, tmp_path, steps=90, max_latency="2.5ms")
    assert evaluate(tmp_path, data).accuracy > 0.9
    assert (tmp_path / "report.html").exists()


def test_one_member_is_taught_by_the_others(data, tmp_path, monkeypatch):
    taught = []
    monkeypatch.setattr(
        TrainingStep, "_ask", lambda *given, real=TrainingStep._ask: taught.append(given[1]) or real(*given)
    )
    summary = run_fit(data, tmp_path, steps=180, search={"share": 0.7}, ensemble={"max_members": 1, "distil": True})
    student = RunFolder(tmp_path).journal()[-1]
    assert (summary.members, RunFolder(tmp_path).members(), student["fold"]) == (1, [student["id"]], None)
    assert (len(set(taught)), len(taught)) == (3, 3 * student["steps"])
    assert evaluate(tmp_path, data).accuracy == 1


def test_limits_are_read_as_people_write_them_and_saved_so_that_they_read_back():
    settings = resolve_settings(max_params="1.5M", max_latency="0.25 ms")
    assert (settings.max_params, settings.max_latency) == (1_500_000, 0.00025)
    assert resolve_settings(None, settings.model_dump()) == settings
    with pytest.raises(AvidityError, match="with its unit"):
        resolve_settings(max_latency="5")
