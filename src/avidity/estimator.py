"""The Python front door: a scikit-learn classifier and regressor over the same code as the command line."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from avidity.budget import start_clock
from avidity.data.arrays import ArrayImages, as_labels, with_labels
from avidity.data.in_memory import GROUPS, as_data, as_inputs, as_label_array
from avidity.data.labels import encoded
from avidity.engine.workers import Where
from avidity.ensemble.model import Ensemble, EnsembleRecord, load_ensemble
from avidity.errors import AvidityError
from avidity.export import export
from avidity.fit import fit
from avidity.inference import answer_with, predict_with
from avidity.models import to_device
from avidity.progress import Observer, show_progress
from avidity.runs.folder import MODEL, SUMMARY, RunFolder
from avidity.runs.summary import Summary
from avidity.settings import Metric, Settings, resolve_settings
from avidity.training.device import choose_device

Place = str | os.PathLike[str]


class _ImageEstimator(BaseEstimator):  # type: ignore[misc]
    """Evolves and trains an ensemble of networks within a time limit. docs/python.md describes the parameters."""

    _task_settings: ClassVar[Mapping[str, Any]]
    summary_: Summary | None
    run_: Path | None

    def __init__(
        self,
        time: str | float = "5m",
        *,
        steps: int | None = None,
        seed: int = 0,
        axes: str | None = None,
        pretrained: bool = True,
        backbones: Sequence[str] = (),
        strategy: str = "auto",
        metric: Metric | None = None,
        members: int | None = None,
        max_params: int | str | None = None,
        max_latency: str | None = None,
        device: str = "auto",
        workers: int | None = None,
        scheduler: Any = None,
        out: Place | None = None,
        settings: Mapping[str, Any] | None = None,
        verbose: bool = True,
    ) -> None:
        self.time, self.steps, self.seed, self.pretrained, self.backbones = time, steps, seed, pretrained, backbones
        self.strategy, self.metric, self.members, self.device = strategy, metric, members, device
        self.max_params, self.max_latency, self.workers, self.scheduler = max_params, max_latency, workers, scheduler
        self.axes, self.out, self.settings, self.verbose = axes, out, settings, verbose

    def fit(self, X: Any, y: ArrayLike | None = None, groups: ArrayLike | None = None) -> Self:
        """Train an ensemble. If that is interrupted or fails, keep the run and take up its best model so far."""
        clock, settings = start_clock(), self._resolved(has_groups=groups is not None)
        self._check_labels(labels := None if y is None else as_label_array(y), settings)
        data, where = as_data(X, y, groups), Where(self.workers, self.scheduler)
        run = RunFolder(Path(self.out or tempfile.mkdtemp(prefix="avidity-")))
        had_model = run.has(MODEL)
        try:
            with show_progress(clock, settings.time) if self.verbose else nullcontext(Observer()) as observer:
                fit(data, run.path, settings, observer, clock, where=where)
        finally:
            if run.has(MODEL) and not had_model:
                self._take_up(run, labels)
            if not self.out and (run.has(SUMMARY) or not run.has(MODEL)):
                shutil.rmtree(run.path)
        return self

    def _check_labels(self, y: NDArray[Any] | None, settings: Settings) -> None:
        """Raise if the labels or the task are for the other estimator."""
        raise NotImplementedError

    def _predictions(self, X: Any) -> NDArray[np.float64]:
        found = []
        for chunk in predict_with(self._on_device(), as_inputs(X, self.module.record.canvas)):
            if chunk.problems:
                raise AvidityError(chunk.problems[0])
            found.append(chunk.predictions)
        return np.concatenate(found).astype(np.float64)

    def _answers_beside_labels(self, X: Any, y: ArrayLike | None) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the labels in `y`, or else those that X carries, and the model's answers in the same form."""
        if y is not None:
            target, predictions = self.module.record.target, self._predictions(X)
            part = with_labels(ArrayImages(np.zeros((len(predictions), 1, 1)), "X"), as_label_array(y), "y")
            if len(part.labels) != len(predictions):
                raise AvidityError(f"X has {len(predictions)} images but y has {len(part.labels)} entries.")
            return encoded(part, target.kind, target.names, None), target.decide(predictions)
        answers = answer_with(self._on_device(), as_data(X, None, None), self._data_settings)
        return answers.labels, self.module.record.target.decide(answers.predictions)

    @property
    def module(self) -> Ensemble:
        """The nn.Module, from a batch of raw inputs, in the layout that an export takes, to predictions."""
        check_is_fitted(self)
        return self.module_

    def export(self, path: Place) -> None:
        """Write the ensemble as one .onnx or .pt2 file."""
        export(self.module, Path(path))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.string = False, True, True
        tags.non_deterministic, tags.target_tags.multi_output = self.steps is None, True
        return tags

    def __sklearn_clone__(self) -> Self:
        """Copy the parameters, but share a Dask client, which cannot be copied."""
        parameters = self.get_params()
        return type(self)(**deepcopy(parameters | {"scheduler": None}) | {"scheduler": self.scheduler})

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the GPU's copy and the Dask client, so that a pickle opens on any machine."""
        scheduler = self.scheduler
        address = scheduler if isinstance(scheduler, str | None) else getattr(scheduler.scheduler, "address", None)
        return dict(super().__getstate__()) | {"_placed": None, "scheduler": address}

    def _resolved(self, *, has_groups: bool) -> Settings:
        options = {name: value for name, value in self.get_params().items() if name in Settings.model_fields}
        options["time"] = None if self.steps else self.time
        options["data"] = {"group": GROUPS if has_groups else None, "axes": self.axes}
        options["ensemble"] = None if self.members is None else {"max_members": self.members}
        # As on the command line, what was left at its default does not override the settings.
        defaults = _ImageEstimator().get_params()
        given = {name: value for name, value in options.items() if name not in defaults or value != defaults[name]}
        if not (self.steps or {"time", "steps"} & set(self.settings or ())):
            given["time"] = self.time
        return resolve_settings(self.settings, {"data": dict(self._task_settings)}, **given)

    def _take_up(self, run: RunFolder, y: NDArray[Any] | None = None) -> Self:
        self.module_, self.run_ = load_ensemble(run), run.path if self.out else None
        self.summary_ = run.read_record(SUMMARY, Summary) if run.has(SUMMARY) else None
        self._data_settings = resolve_settings(None, {"data": run.manifest()["settings"]["data"]}).data
        self._placed: Ensemble | None = None
        return self

    def _on_device(self) -> Ensemble:
        """Return the ensemble on the device that predicts. `module` itself stays on the CPU."""
        module = self.module
        try:
            device = choose_device(self.device)
        except AvidityError:  # It was fitted on another machine's GPU.
            device = choose_device("auto")
        if device.type != "cpu" and (self._placed is None or next(self._placed.parameters()).device != device):
            self._placed = to_device(deepcopy(module), device)
        return module if device.type == "cpu" or self._placed is None else self._placed


class ImageClassifier(ClassifierMixin, _ImageEstimator):  # type: ignore[misc]
    """Predicts a class for each image or, if `y` is a matrix of 0 and 1, any number of labels."""

    _task_settings: ClassVar[Mapping[str, Any]] = {"prefer_classes": True}
    classes_: NDArray[Any]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return calibrated probabilities, with a column for each of `classes_`."""
        probabilities = self._predictions(X)[:, self._columns]
        return probabilities if self._is_multilabel else probabilities / probabilities.sum(1, keepdims=True)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each image's class or, for several labels, a row of 0 and 1."""
        answers = self.module.record.target.decide(self._predictions(X))
        return answers.astype(np.int64) if self._is_multilabel else self.classes_[np.argsort(self._columns)[answers]]

    def score(self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of the images whose labels are all right. Without `y`, X must carry its labels."""
        labels, answers = self._answers_beside_labels(X, y)
        is_right = ((labels == answers) | np.isnan(labels)).reshape(len(labels), -1).all(1)
        return float(np.average(is_right, weights=None if sample_weight is None else np.asarray(sample_weight, float)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _is_multilabel(self) -> bool:
        return self.module.record.task == "multilabel"

    def _check_labels(self, y: NDArray[Any] | None, settings: Settings) -> None:
        if settings.data.task == "regression":
            raise AvidityError("ImageClassifier predicts classes. For regression, use ImageRegressor.")
        if (
            y is not None
            and y.dtype.kind == "f"
            and settings.data.task == "auto"
            and (fractions := np.abs(y - y.round()) > 0).any()
        ):
            row = np.argwhere(fractions)[0]
            raise AvidityError(
                f"Label {row[0]} of y is {y[tuple(row)]}. Classes are whole numbers or text. "
                "For measurements, use ImageRegressor."
            )

    def _take_up(self, run: RunFolder, y: NDArray[Any] | None = None) -> Self:
        names: list[Any] = list(super()._take_up(run).module_.record.classes)
        self._columns = np.arange(len(names))
        self.classes_ = np.array(names, dtype=object if len(set(map(type, names))) > 1 else None)
        if self._is_multilabel and names == list(map(str, self._columns)):
            self.classes_ = self._columns
        elif y is not None and y.size == len(y) and len(set(map(type, y.flat))) == 1:
            # They come back as they were given: booleans and floats too.
            given = np.unique(y)
            labels, texts = list(map(str, as_labels(given, "y"))), list(map(str, names))
            if set(labels) == set(texts) and self.module_.record.task == "ordinal":
                self.classes_ = given[list(map(labels.index, texts))]
            elif set(labels) == set(texts):
                self.classes_, self._columns = given, np.array(list(map(texts.index, labels)))
        return self


class ImageRegressor(RegressorMixin, _ImageEstimator):  # type: ignore[misc]
    """Predicts a number for each image or, if `y` is a matrix, one for each of its columns."""

    _task_settings: ClassVar[Mapping[str, Any]] = {"task": "regression"}

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return the values, in the shape (images,) or, for several columns, (images, columns)."""
        return self._values_and_ends(X)[..., 0]

    def predict_interval(self, X: Any) -> NDArray[np.float64]:
        """Return the 90% intervals, in the shape of the values with a last axis for the lower and the upper end."""
        return self._values_and_ends(X)[..., 1:]

    def score(self, X: Any, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return R². Without `y`, X must carry its labels, and its test part is used if it has one."""
        labels, values = self._answers_beside_labels(X, y)
        return float(r2_score(labels, values, sample_weight=sample_weight))

    def _check_labels(self, y: NDArray[Any] | None, settings: Settings) -> None:
        if settings.data.task != "regression":
            raise AvidityError(
                f"ImageRegressor predicts numbers. For the task {settings.data.task}, use ImageClassifier."
            )

    def _values_and_ends(self, X: Any) -> NDArray[np.float64]:
        stacked = np.stack(np.split(self._predictions(X), 3, 1), -1)
        return stacked[:, 0] if stacked.shape[1] == 1 else stacked


def load(run: Place, device: str = "auto") -> ImageClassifier | ImageRegressor:
    """Return a fitted estimator from a run folder, with the settings that it was fitted with."""
    folder = RunFolder.open(Path(run))
    folder.require_model()
    choose_device(device)
    settings = folder.manifest()["settings"]
    names = ("time", "steps", "seed", "pretrained", "strategy", "metric")
    own = {name: settings[name] for name in names if settings[name] is not None}
    rest = {name: value for name, value in settings.items() if name not in (*names, "device")}
    task = folder.read_record(MODEL, EnsembleRecord).task
    rest["data"] = rest["data"] | {"task": task}
    estimator = (ImageRegressor if task == "regression" else ImageClassifier)(**own, device=device, settings=rest)
    estimator._take_up(folder).run_ = folder.path
    return estimator
