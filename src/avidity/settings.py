"""Every setting of a fit, checked once, from a TOML file and the command line."""

import re
import tomllib
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError, model_validator

from avidity.errors import AvidityError

Metric = Literal[
    "accuracy", "balanced-accuracy", "nll", "auc", "macro-f1", "kappa", "mae", "rmse", "r2", "mean-average-precision"
]
TaskKind = Literal["classification", "multilabel", "regression", "ordinal"]

DEFAULT_SECONDS = 300.0
IMMUNES_STRATEGIES = ("immunes", "random", "ga")
_PRESETS = Path(__file__).parent / "presets"
_SECONDS_IN = {"h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"(\d+\.?\d*|\.\d+)\s*(h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)\s*"


def _to_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"\d+\.?\d*", text):
        return float(text)
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError("write a duration such as 30s, 5m or 1h30m")
    return sum(float(number) * _SECONDS_IN[unit[0]] for number, unit in re.findall(_DURATION_PART, text))


def _to_latency(value: Any) -> Any:
    if match := re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(ms|s)", str(value).strip().lower()):
        return float(match[1]) / (1000 if match[2] == "ms" else 1)
    raise ValueError("write it with its unit, such as 5ms or 0.2s")


def _to_count(value: Any) -> Any:
    if isinstance(value, str) and (
        match := re.fullmatch(r"(\d+\.?\d*)\s*([kM])", value.strip().replace("K", "k").replace("m", "M"))
    ):
        return round(float(match[1]) * (1e3 if match[2] == "k" else 1e6))
    return value


def _to_share(value: Any) -> Any:
    if not (match := re.fullmatch(r"(0?\.\d+)|(\d\d?(?:\.\d*)?)\s*%", str(value).strip())):
        raise ValueError("write a share below 1, such as 95% or 0.95")
    return float(match[1] or float(match[2]) / 100)


def _to_list(value: Any) -> Any:
    return [piece.strip() for piece in value.split(",")] if isinstance(value, str) else value


def _to_axes(value: Any) -> str:
    axes = str(value).strip().upper().removeprefix("N").replace("T", "D")
    if "".join(sorted(axes.replace("C", "", 1))) not in ("L", "HW", "DHW"):
        raise ValueError(
            "give a letter for each axis of one input: L for a signal, HW for an image, or DHW for a volume or a clip, "
            "and C where the bands or channels are, as in CL, HWC or CDHW"
        )
    return axes


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def changed(self, **values: Any) -> Self:
        return self.model_copy(update=values)


class DataSettings(_Section):
    axes: Annotated[str, BeforeValidator(_to_axes)] | None = None
    max_side: int | None = Field(None, ge=8)
    folds: int | None = Field(None, ge=2, le=100)
    label: str | tuple[str, ...] | None = Field(None, min_length=1)
    task: Literal["auto"] | TaskKind = "auto"
    order: Annotated[tuple[int | str, ...], BeforeValidator(_to_list)] = ()
    prefer_classes: bool = False
    group: str | None = Field(None, min_length=1)
    auto_group: bool = True
    train_on_validation: bool = False
    resize: Literal["auto", "stretch", "pad"] = "auto"
    check_values: bool = True

    @model_validator(mode="after")
    def _order_is_of_grades(self) -> Self:
        if self.order and self.task not in ("auto", "ordinal"):
            raise ValueError(f"an order is for grades, and does not apply to {self.task}")
        return self


class SearchSettings(_Section):
    share: float | None = Field(None, ge=0, le=0.9)
    population: int | None = Field(None, ge=1)
    clones: int = Field(1, ge=1)
    newcomers: int = Field(0, ge=0)
    method: Literal["clonal", "random"] = "clonal"
    families: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    inherit: bool = True
    rho: float = Field(1.5, ge=0)
    final_training: bool = True
    keep_searching: bool = False

    @property
    def children(self) -> int:
        """The size of a generation of `auto`: a sibling if children inherit, the clones and the newcomers."""
        return int(self.inherit) + (self.population or 1) * self.clones + self.newcomers


class AugmentationSettings(_Section):
    """For each kind of augmentation, True requires it, False forbids it, and None lets the data decide."""

    mirror: bool | None = None
    upend: bool | None = None
    turn: bool | None = None
    shift: bool | None = None
    rotation: bool | None = None
    zoom: bool | None = None
    warp: bool | None = None
    colour: bool | None = None
    cutout: bool | None = None
    noise: bool | None = None
    mixing: bool | None = None
    poses: bool | None = None

    @model_validator(mode="after")
    def _turns_include_flips(self) -> Self:
        if self.turn and False in (self.mirror, self.upend):
            raise ValueError("turn includes both flips, so neither mirror nor upend can be false")
        return self


class TrainingSettings(_Section):
    batch_size: int | None = Field(None, ge=2)
    learning_rate: float | None = Field(None, gt=0)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


class EnsembleSettings(_Section):
    max_members: int = Field(12, ge=1)
    distil: bool | None = None


class PartialTrainingSettings(_Section):
    training_share: float = Field(0.2, gt=0, lt=1)
    validation_share: float = Field(0.2, gt=0, le=0.5)
    batch_size: int = Field(128, ge=2)
    padding: int = Field(4, ge=0)
    flip: bool = False
    cutout: float = Field(0.0, ge=0, lt=1)
    learning_rate: float = Field(0.1, gt=0)
    weight_decay: float = Field(1e-5, ge=0)
    patience: int = Field(2, ge=1)
    threshold: float = Field(0.005, ge=0)
    max_epochs: float = Field(15, gt=0)


class FinalTrainingSettings(_Section):
    members: int = Field(12, ge=1)
    stem_width: int | None = Field(None, ge=2)
    rate_divisor: float = Field(3, gt=0)
    restarts: tuple[Annotated[int, Field(ge=1)], ...] = (25,)
    epochs: int = Field(50, ge=1)


class ImmunesSettings(_Section):
    """For the strategies immunes, random and ga. The numbers are Table III's for the simple space."""

    space: Literal["simple", "block"] = "simple"
    extra_operations: tuple[str, ...] = ()
    stem_width: int | None = Field(None, ge=2)
    resolution: int | None = Field(None, ge=2)
    stem_stride: Literal[1, 2] | None = None
    recipe: Literal["fast", "paper"] = "fast"
    population: int = Field(12, ge=1)
    initial_layers: int = Field(3, ge=1)
    clones: int = Field(3, ge=1)
    augmented_clones: int = Field(3, ge=0)
    insertions: int = Field(1, ge=0)
    rho: float = Field(5.0, ge=0)
    patience: int = Field(2, ge=1)
    threshold: float = Field(0.0075, ge=0)
    ga_max_rate: float = Field(0.25, gt=0)
    max_evaluations: int = Field(3000, ge=1)
    phase_generations: int | None = Field(None, ge=1)
    wide_opening: bool = False
    deep_founders: int | None = Field(None, ge=0)
    stop_on_plateau: bool = False
    hold_out: bool = True
    distinct_survivors: bool = True
    novel_offspring: bool = True
    inherit: bool = False
    partial_inheritance: bool = True
    steps_by_cost: bool = True
    smooth_affinity: bool = True
    widen: bool = True
    plain_draws: bool = True
    change_anywhere: bool = True
    partial: PartialTrainingSettings = PartialTrainingSettings()
    final: FinalTrainingSettings = FinalTrainingSettings()


_Shares = tuple[Annotated[float, Field(gt=0, lt=1)], ...]


class SiEnasFinalSettings(_Section):
    members: int = Field(3, ge=1)
    inherit: bool = True
    learning_rate: float = Field(0.05, gt=0)
    rate_drops: _Shares = (0.6, 0.9)
    epochs: int = Field(500, ge=1)


class SiEnasSettings(_Section):
    nodes: int = Field(5, ge=1, le=20)
    width: int | None = Field(None, ge=2)
    resolution: int | None = Field(None, ge=2)
    stem_stride: Literal[1, 2] | None = None
    dropout: float = Field(0.0, ge=0, lt=1)
    fr: bool = True
    between_blocks: Literal["none", "se", "rcam"] = "none"
    weights: Literal["shared", "best-parent"] = "shared"
    carry_weights: bool = True
    population: int = Field(25, ge=2)
    generations: int = Field(300, ge=1)
    crossover: float = Field(0.95, ge=0, le=1)
    mutation: float = Field(0.05, ge=0, le=1)
    resampling: float = Field(0.5, ge=0, le=1)
    distinct_survivors: bool = True
    drop_early: bool = True
    warm_up: float = Field(0.0, ge=0, le=1)
    hold_out: bool = True
    validation_share: float = Field(0.2, gt=0, le=0.5)
    recipe: Literal["fast", "paper"] = "fast"
    batch_size: int = Field(128, ge=2)
    learning_rate: float = Field(0.1, gt=0)
    rate_drops: _Shares = (0.5, 0.75)
    momentum: float = Field(0.9, gt=0, lt=1)
    weight_decay: float = Field(1e-4, ge=0)
    padding: int = Field(4, ge=0)
    flip: bool = False
    final: SiEnasFinalSettings = SiEnasFinalSettings()


class Settings(_Section):
    """All settings of a fit; docs/settings.md says what each means. None leaves a choice to the plan."""

    time: Annotated[float, Field(gt=0), BeforeValidator(_to_seconds)] | None = None
    steps: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
    device: str = "auto"
    strategy: str = "auto"
    preset: str | None = None
    metric: Annotated[Metric, BeforeValidator(lambda name: str(name).lower().replace("_", "-"))] | None = None
    sensitivity: Annotated[float, Field(gt=0, lt=1), BeforeValidator(_to_share)] | None = None
    positive: Annotated[str, BeforeValidator(str)] | None = None
    max_params: Annotated[int, Field(ge=1), BeforeValidator(_to_count)] | None = None
    max_latency: (
        Annotated[float, Field(gt=0), BeforeValidator(_to_latency), PlainSerializer(lambda seconds: f"{seconds:f}s")]
        | None
    ) = None
    pretrained: bool = True
    backbones: Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = ()
    data: DataSettings = DataSettings()
    search: SearchSettings = SearchSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    training: TrainingSettings = TrainingSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    immunes: ImmunesSettings = ImmunesSettings()
    si_enas: SiEnasSettings = SiEnasSettings()

    @property
    def uses_trunks(self) -> bool:
        return self.pretrained and self.strategy == "auto"

    @model_validator(mode="before")
    @classmethod
    def _default_budget(cls, values: dict[str, Any]) -> dict[str, Any]:
        unbounded = all(values.get(name) is None for name in ("time", "steps", "preset"))
        return values | {"time": DEFAULT_SECONDS} if unbounded else values

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.time is not None and self.steps is not None:
            raise ValueError("time and steps are two kinds of budget; give only one")
        if self.strategy not in IMMUNES_STRATEGIES and self.immunes != ImmunesSettings():
            raise ValueError(f"[immunes] and its presets do not apply to {self.strategy}; add --strategy immunes")
        if self.strategy != "si-enas" and self.si_enas != SiEnasSettings():
            raise ValueError(f"[si_enas] and its presets do not apply to {self.strategy}; add --strategy si-enas")
        if self.backbones and not self.uses_trunks:
            raise ValueError("a backbone is a pretrained network, which needs auto and not --no-pretrained")
        if self.strategy != "auto" and self.augmentation != AugmentationSettings():
            raise ValueError(f"[augmentation] applies only to auto; {self.strategy} has its own setting, flip")
        if self.strategy in IMMUNES_STRATEGIES and self.search.share == 0:
            raise ValueError(f"{self.strategy} has no network to train without a search; raise search.share")
        return self


def resolve_settings(
    config: Path | Mapping[str, Any] | None = None, inherited: Mapping[str, Any] | None = None, **options: Any
) -> Settings:
    """Merge and check settings. Options win over the config, that over a preset, and that over `inherited`."""
    options = _given(options)
    values = _read_config(config) if isinstance(config, Path) else dict(config or {})
    if options.keys() & {"time", "steps"}:
        values |= {"time": None, "steps": None}
    values = _overlay(values, options)
    if (preset := values.get("preset")) is not None:
        presets = {path.stem: path for path in sorted(_PRESETS.glob("*.toml"))}
        if str(preset) not in presets:
            raise AvidityError(f"There is no preset '{preset}'. Choose from {', '.join(presets)}.")
        values = _overlay(_read_config(presets[preset]), values)
    try:
        return Settings.model_validate(_overlay(inherited or {}, values))
    except ValidationError as error:
        raise AvidityError("Bad settings. " + " ".join(map(_explain, error.errors()))) from None


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are not None, also within tables."""
    given = {name: _given(value) if isinstance(value, dict) else value for name, value in options.items()}
    return {name: value for name, value in given.items() if value not in (None, {})}


def _overlay(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    tables = [name for name in over if isinstance(under.get(name), dict) and isinstance(over[name], dict)]
    return {**under, **over} | {name: _overlay(under[name], over[name]) for name in tables}


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise AvidityError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise AvidityError(f"{path} is not a TOML file in UTF-8: {error}. Correct it and save it as UTF-8.") from None


def _explain(problem: Any) -> str:
    place, message = problem["loc"], problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        section = type(reduce(getattr, place[:-1], Settings()))
        return f"There is no setting '{'.'.join(place)}'; choose from {', '.join(section.model_fields)}."
    return f"{'.'.join(map(str, place))} = {problem['input']!r}: {message}." if place else f"{message.capitalize()}."
