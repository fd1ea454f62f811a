import logging
import random

import joblib
import numpy as np
import pytest
import torch
from made import answers, stripes
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

import avidity
from avidity.runs.folder import FOLDS, RunFolder
from avidity.training.optimiser import Optimiser

X, Y = stripes(60, size=(10, 14))


def quick(**parameters):
    return avidity.ImageClassifier(**{"steps": 20, "device": "cpu", "verbose": False} | parameters)


@pytest.fixture(scope="module")
def fitted():
    return quick().fit(X, Y)


@pytest.mark.parametrize("form", ["tensor", "arrays", "pil", "paths", "dataset"])
def test_every_form_of_the_same_images_gives_the_same_model(fitted, tmp_path, form):
    for row, image in enumerate(X):
        Image.fromarray(image).save(tmp_path / f"{row:02}.png")
    tensor = torch.from_numpy(X).permute(0, 3, 1, 2)
    given = {
        "tensor": tensor,
        "arrays": list(X),
        "pil": [Image.fromarray(image) for image in X],
        "paths": np.array(sorted(map(str, tmp_path.iterdir()))),
        "dataset": TensorDataset(tensor, torch.from_numpy(Y)[:, None]),
    }[form]
    model = quick().fit(given, None if form == "dataset" else Y)
    assert np.allclose(model.predict_proba(given), fitted.predict_proba(X), atol=1e-5)


def test_data_by_path_and_a_loaded_run_answer_as_the_command_line_does(photos, photo_run):
    loaded, dataset = avidity.load(photo_run), ImageFolder(photos / "test")
    assert loaded.classes_.tolist() == dataset.classes
    assert np.allclose(loaded.predict_proba(photos / "test"), answers(photo_run, photos / "test"), atol=1e-6)
    assert np.allclose(loaded.predict_proba(dataset), answers(photo_run, photos / "test"), atol=1e-6)
    assert loaded.score(photos) == clone(loaded).set_params(verbose=False).fit(photos).score(photos) == 1


@pytest.mark.parametrize(
    "labels", [np.array([True, False, False]), np.array([9.0, 10.0, -1.0]), np.array(list("cab"), object)]
)
def test_labels_come_back_as_they_were_given(labels):
    model = quick(steps=40).fit(X, labels[Y])
    assert model.classes_.tolist() == sorted(set(labels))
    assert (model.predict(X).dtype, model.score(X, labels[Y])) == (labels.dtype, 1)


def test_it_works_in_a_pipeline_under_cross_validation_and_survives_joblib(fitted, tmp_path):
    pipeline = make_pipeline(FunctionTransformer(lambda rows: rows.reshape(-1, 10, 14, 3)), quick(steps=40))
    assert cross_val_score(pipeline, X.reshape(60, -1), Y, cv=2).min() > 0.9
    joblib.dump(fitted, tmp_path / "model.joblib")
    assert np.array_equal(joblib.load(tmp_path / "model.joblib").predict_proba(X), fitted.predict_proba(X))


def test_the_module_takes_raw_pixels(fitted):
    assert isinstance(fitted.module, torch.nn.Module)
    assert np.allclose(fitted.module(torch.from_numpy(X)), fitted.predict_proba(X), atol=1e-5)


def test_groups_stay_in_one_fold(tmp_path):
    quick(out=tmp_path, steps=1).fit(X, Y, groups=np.arange(60) // 6)
    assert not RunFolder(tmp_path).read_tensors(FOLDS)["folds"].view(10, 6).diff().any()


def test_the_caller_s_state_is_left_alone(photo_run, capsys):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return generators, torch.get_num_threads(), logging.root.level, list(logging.root.handlers)

    before = state()
    quick(verbose=True).fit(X, Y).predict(X)
    avidity.load(photo_run)
    assert state() == before
    assert "Training" in capsys.readouterr().err


def test_an_interrupted_fit_keeps_the_best_model_so_far(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    steps = iter(range(30))

    def descend(*arguments, real=Optimiser.descend):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        real(*arguments)

    monkeypatch.setattr(Optimiser, "descend", descend)
    with pytest.raises(KeyboardInterrupt):
        (model := quick(steps=40)).fit(X, Y)
    assert model.score(X, Y) > 0.9


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (X, Y[1:], "60 images but y has 59"),
        (X, None, "no labels"),
        (X.ravel(), Y, "reshape"),
        (X, [None, *Y[1:]], "Label 0 of y is missing"),
        ([*X[:5], {}], Y[:6], r"X\[5\] is not"),
        ([], [], "empty"),
        ("digits", Y, "carries its own labels"),
    ],
)
def test_bad_input_is_named(images, labels, message):
    with pytest.raises(avidity.AvidityError, match=message):
        quick().fit(images, labels)


def test_predictions_never_slip_a_row(fitted, tmp_path):
    with pytest.raises(avidity.AvidityError, match=r"Cannot read .*gone\.png"):
        fitted.predict([Image.fromarray(X[0]), tmp_path / "gone.png"])
    with pytest.raises(NotFittedError):
        quick().predict(X)
