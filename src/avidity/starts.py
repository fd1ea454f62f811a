"""Genomes to start from: an earlier run's (ImmuNES's secondary response, section IV-E), or one from a file."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from avidity.engine import SearchState
from avidity.errors import AvidityError
from avidity.models import AnyGenome
from avidity.models.cells.genome import CellGenome
from avidity.models.graph.genome import OPERATIONS, GraphGenome
from avidity.models.registry import adapter_for
from avidity.runs.folder import SEARCH_STATE, RunFolder
from avidity.settings import SearchSettings
from avidity.strategies.si_enas.evaluator.store import CellSearchState


@dataclass(frozen=True)
class Starts:
    """The genomes and settings that a new run takes over from an earlier run, or from a genome file."""

    members: tuple[AnyGenome, ...] = ()
    population: tuple[AnyGenome, ...] = ()
    """The earlier search's last population, if there was a search."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings that the new run takes over, unless it is given others."""

    def genomes(self, search: SearchSettings) -> tuple[AnyGenome, ...]:
        return self.population if search.keep_searching and self.population else self.members


def starts_from_run(path: Path, stage: int | None = None) -> Starts:
    """Return a run's members or, with `stage`, the best of that stage of SI-ENAS (its section VI-D)."""
    run = RunFolder.open(path)
    run.require_model()
    journal, settings = run.journal(), run.manifest()["settings"]

    def genomes(ids: Iterable[int]) -> tuple[AnyGenome, ...]:
        distinct = {json.dumps(journal[trial]["genome"]): journal[trial]["genome"] for trial in ids}
        return tuple(_parse(genome, path) for genome in distinct.values())

    members = genomes(member for member in run.members() if member >= 0)
    population = genomes(run.read_record(SEARCH_STATE, SearchState).population if run.has(SEARCH_STATE) else ())
    if not (members := members or population):
        raise AvidityError(f"{path} stopped before it had finished a candidate. Go on with: {run.resume_command}")
    if stage is not None:
        if settings["strategy"] != "si-enas" or not population:
            raise AvidityError(f"Only a search by si-enas has stages, and {path} holds none. Leave out --stage.")
        stages = run.read_record(SEARCH_STATE, CellSearchState).best_of_stages()
        if stage not in stages:
            raise AvidityError(f"{path} has no stage {stage}. Choose from {', '.join(map(str, stages))}.")
        members = population = genomes([stages[stage]])
    settings = without_sizes(settings)
    taken = ["strategy", "immunes", "si_enas"] + ["backbones"] * any(member.kind == "trunk" for member in members)
    return Starts(members, population, {name: settings[name] for name in taken})


def without_sizes(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings without widths and resolutions, since a run's genomes hold those that it used."""
    immunes = settings["immunes"]
    # The genomes cannot hold the limit on the members' width.
    final = immunes["final"] | {"stem_width": immunes["final"].get("stem_width") or immunes["stem_width"]}
    return settings | {
        "immunes": immunes | {"final": final} | dict.fromkeys(("stem_width", "resolution", "stem_stride")),
        "si_enas": settings["si_enas"] | dict.fromkeys(("width", "resolution", "stem_stride")),
    }


def starts_from_file(path: Path) -> Starts:
    try:
        genome = _parse(json.loads(path.read_bytes()), path)
    except (OSError, ValueError) as error:
        raise AvidityError(f"Cannot read {path} ({error}). Save one with 'avidity journal RUN --genome ID'.") from None
    if isinstance(genome, CellGenome):
        si_enas = {"between_blocks": genome.frame.between_blocks, "dropout": genome.frame.dropout}
        return Starts((genome,), settings={"strategy": "si-enas", "si_enas": si_enas})
    if not isinstance(genome, GraphGenome):
        return Starts((genome,))
    space = "block" if genome.operations[0] in OPERATIONS["block"] else "simple"
    immunes = {"space": space, "extra_operations": genome.operations[len(OPERATIONS[space]) :]}
    return Starts((genome,), settings={"strategy": "immunes", "immunes": immunes})


def _parse(value: Any, origin: Path) -> AnyGenome:
    with suppress(ValueError):
        if (genome := adapter_for(AnyGenome).validate_python(value)).is_valid():
            return genome
    raise AvidityError(
        f"{origin} is not a whole genome with every gene in its range. Save one with 'avidity journal RUN --genome ID'."
    )
