"""Numbers, grades and several labels, from the fit to the export."""

import csv
import io
import json
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from made import evaluate, run_fit, save_npz
from sklearn.base import clone, is_regressor

from avidity import AvidityError, ImageClassifier, ImageRegressor, load
from avidity.budget import start_clock
from avidity.cli.output import print_predictions
from avidity.ensemble.out_of_fold import out_of_fold_table
from avidity.inference import predict
from avidity.progress import Observer
from avidity.resume import resume
from avidity.task.multilabel.target import Multilabel

pytestmark = pytest.mark.usefixtures("small_networks")
QUICK = {"steps": 150, "device": "cpu", "pretrained": False, "verbose": False}


def tinted(count, seed=0):
    """Noisy images, and how strong each one's red and green are, from 0 to 1."""
    rng = np.random.default_rng(seed)
    strengths = rng.random((count, 3))
    return (150 * strengths[:, None, None] + rng.integers(0, 100, (count, 8, 8, 3))).astype(np.uint8), strengths[:, :2]


LABELS = {
    "regression": lambda strengths: 1000 * np.exp(2 * strengths[:, 0]),
    "multilabel": lambda strengths: (strengths > [0.5, 0.8]).astype(float),
    "ordinal": lambda strengths: (4 * strengths[:, 0]).astype(int),
}


def saved(folder, kind):
    images, strengths = tinted(600)
    labels = LABELS[kind](strengths)
    if kind == "multilabel":
        labels[::7, 0] = np.nan
    return save_npz(
        folder / "data.npz", x_train=images[:300], y_train=labels[:300], x_test=images[300:], y_test=labels[300:]
    )


def has_learned(kind, result):
    return {
        "regression": lambda: result.r2,
        "multilabel": lambda: result.mean_average_precision,
        "ordinal": lambda: result.kappa,
    }[kind]() > 0.8


@pytest.fixture(scope="module", params=list(LABELS))
def fitted(request, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("task"), request.param
    data = saved(folder, kind)
    return kind, data, folder / "run", run_fit(data, folder / "run", steps=200, data={"task": kind})


def test_a_fit_learns_each_task_and_expects_what_new_images_give(fitted):
    kind, data, run, summary = fitted
    result, expected = evaluate(run, data), summary.as_json()
    assert has_learned(kind, result) and not (result.at_chance or summary.at_chance)
    name = {"regression": "r2", "multilabel": "auc", "ordinal": "kappa"}[kind]
    assert expected[f"expected_{name}"] == pytest.approx(getattr(result, name), abs=0.1)
    low, high = getattr(result, f"{name}_interval")
    assert low < getattr(result, name) < high
    assert kind != "regression" or 0.8 < result.interval_coverage < 0.99
    assert len(out_of_fold_table(run)) >= 60


def test_the_commands_the_estimator_and_the_export_give_the_same_answers(fitted, tmp_path, capsys):
    kind, data, run, _ = fitted
    print_predictions(predict(run, [Path(data)]), proba=False, as_json=False)
    header, *rows = csv.reader(io.StringIO(capsys.readouterr().out))
    model, images = load(run), np.load(data)["x_test"]
    model.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    outputs, metadata = session.run(None, {"pixels": images})[0], session.get_modelmeta().custom_metadata_map
    assert metadata["task"] == kind
    if kind == "regression":
        assert header == ["input", "value", "low", "high"]
        assert np.allclose(np.array(rows)[:, 1:].astype(float), outputs, rtol=1e-3)
        assert np.allclose(np.c_[model.predict(images), model.predict_interval(images)], outputs, rtol=1e-3)
    elif kind == "multilabel":
        assert header == ["input", "labels", "p(0)", "p(1)"]
        assert np.array_equal(model.predict(images), outputs >= json.loads(metadata["thresholds"]))
        assert [row[1] for row in rows] == [";".join(map(str, np.flatnonzero(own))) for own in model.predict(images)]
    else:
        assert header == ["input", "label", "confidence", "expected"]
        assert [int(row[1]) for row in rows] == model.predict(images).tolist()
        assert np.allclose([float(row[3]) for row in rows], outputs @ np.arange(4), atol=1e-3)


def test_a_finished_run_of_each_task_takes_more_steps(fitted):
    kind, data, run, first = fitted
    assert resume(run, Observer(), start_clock(), steps=40).steps > first.steps
    assert has_learned(kind, evaluate(run, data))


@pytest.mark.parametrize(("strategy", "kind"), [("immunes", "regression"), ("si-enas", "multilabel")])
def test_the_papers_strategies_learn_other_tasks(tmp_path, strategy, kind):
    sizes = {"si_enas": {"nodes": 1, "width": 8}} if strategy == "si-enas" else {"immunes": {"stem_width": 8}}
    run_fit(data := saved(tmp_path, kind), tmp_path / "run", steps=250, strategy=strategy, **sizes)
    assert has_learned(kind, evaluate(tmp_path / "run", data))


def test_shuffled_numbers_are_at_chance(tmp_path):
    data = save_npz(tmp_path / "data.npz", x_train=tinted(400)[0], y_train=LABELS["regression"](tinted(400, 1)[1]))
    summary = run_fit(data, tmp_path / "run", steps=100)
    assert summary.at_chance and abs(summary.expected["r2"].value) < 0.1


def test_the_regressor_follows_scikit_learn_with_several_columns():
    (images, strengths), (new, truth) = tinted(300), tinted(100, 1)
    model = pickle.loads(pickle.dumps(clone(ImageRegressor(**QUICK)).fit(images, strengths * [1, -1e-6])))
    assert is_regressor(model) and model.score(new, truth * [1, -1e-6]) > 0.8
    assert (model.predict(new).shape, model.predict_interval(new).shape) == ((100, 2), (100, 2, 2))


def test_the_classifier_takes_a_matrix_as_several_labels_but_refuses_fractions():
    images, strengths = tinted(300)
    model = ImageClassifier(**QUICK).fit(images, labels := strengths > 0.5)
    assert model.classes_.tolist() == [0, 1] and model.score(images, labels) > 0.8
    with pytest.raises(AvidityError, match="ImageRegressor"):
        model.fit(images, strengths[:, 0])


def test_a_wanted_sensitivity_travels_with_the_model(tmp_path):
    images, strengths = tinted(1200)
    labels = np.where(strengths[:, 0] + np.random.default_rng(0).normal(0, 0.3, 1200) > 0.7, "ill", "well")
    data = save_npz(
        tmp_path / "data.npz", x_train=images[:600], y_train=labels[:600], x_test=images[600:], y_test=labels[600:]
    )
    with pytest.raises(AvidityError, match="--positive"):
        run_fit(data, tmp_path / "run", steps=100, sensitivity=0.95)
    run_fit(data, tmp_path / "run", steps=100, sensitivity=0.95, positive="ill", metric="auc")
    result = evaluate(tmp_path / "run", data)
    assert result.positive == "ill" and result.sensitivity > 0.85 > result.specificity
    assert (load(tmp_path / "run").predict(images[600:]) == labels[600:]).mean() == pytest.approx(result.accuracy)


def test_a_metric_of_another_task_is_refused(tmp_path):
    with pytest.raises(AvidityError, match="Choose from rmse, r2, mae"):
        run_fit(saved(tmp_path, "regression"), tmp_path / "run", steps=10, metric="auc")


def test_mixup_blends_whole_rows_of_labels(tmp_path, monkeypatch):
    seen, real = [], Multilabel.loss
    monkeypatch.setattr(Multilabel, "loss", lambda *given, **options: seen.append(given[2]) or real(*given, **options))
    run_fit(saved(tmp_path, "multilabel"), tmp_path / "run", steps=4, augmentation={"mixing": True})
    assert seen[0].nan_to_num().equal(seen[1].nan_to_num().roll(1, 0))
