"""Every setting of a fit, checked once, from a TOML file and the command line."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from avidity.errors import AvidityError

DEFAULT_SECONDS = 300.0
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


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class DataSettings(_Section):
    max_side: int = Field(128, ge=8)
    folds: int | None = Field(None, ge=2, le=100)


class SearchSettings(_Section):
    share: float | None = Field(None, ge=0, le=0.9)
    population: int | None = Field(None, ge=1)
    clones: int = Field(1, ge=1)
    newcomers: int = Field(1, ge=0)
    rho: float = Field(1.5, ge=0)


class TrainingSettings(_Section):
    batch_size: int | None = Field(None, ge=2)
    learning_rate: float | None = Field(None, gt=0)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


class EnsembleSettings(_Section):
    max_members: int = Field(10, ge=1)


class Settings(_Section):
    """docs/settings.md says what each means. None leaves the choice to the plan."""

    time: Annotated[float, Field(gt=0), BeforeValidator(_to_seconds)] | None = None
    steps: int | None = Field(None, ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
    device: str = "auto"
    strategy: Literal["auto"] = "auto"
    data: DataSettings = DataSettings()
    search: SearchSettings = SearchSettings()
    training: TrainingSettings = TrainingSettings()
    ensemble: EnsembleSettings = EnsembleSettings()

    @model_validator(mode="before")
    @classmethod
    def _default_budget(cls, values: dict[str, Any]) -> dict[str, Any]:
        unbounded = values.get("time") is None and values.get("steps") is None
        return values | {"time": DEFAULT_SECONDS} if unbounded else values

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.time is not None and self.steps is not None:
            raise ValueError("time and steps are two kinds of budget; give only one")
        return self


def resolve_settings(config: Path | None = None, **options: Any) -> Settings:
    """Options that are not None win over the file, and the file over the defaults."""
    options = {name: value for name, value in options.items() if value is not None}
    values = _read_config(config) if config else {}
    if options.keys() & {"time", "steps"}:
        values |= {"time": None, "steps": None}
    try:
        return Settings.model_validate(values | options)
    except ValidationError as error:
        raise AvidityError("Bad settings. " + " ".join(map(_explain, error.errors()))) from None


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
        section = type(getattr(Settings(), place[0])) if len(place) > 1 else Settings
        return f"There is no setting '{'.'.join(place)}'; choose from {', '.join(section.model_fields)}."
    return f"{'.'.join(map(str, place))} = {problem['input']!r}: {message}." if place else f"{message.capitalize()}."
