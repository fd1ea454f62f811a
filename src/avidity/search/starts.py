"""Genomes to start from: an earlier run's (ImmuNES's secondary response, section IV-E), or one from a file."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from avidity.errors import AvidityError
from avidity.runs.folder import SEARCH_STATE, RunFolder
from avidity.search.candidate import AnyGenome
from avidity.search.population import SearchState
from avidity.search.si_enas.history import CellSearchState
from avidity.settings import Settings
from avidity.spaces.cells import CellGenome, is_valid
from avidity.spaces.genes import Choices, Genes
from avidity.spaces.graph import OPERATIONS, GraphGenome, choices_of
from avidity.spaces.macro import FRAME, LAYER, RECIPE
from avidity.spaces.transfer import TrunkGenome


@dataclass(frozen=True)
class Starts:
    members: tuple[AnyGenome, ...] = ()
    population: tuple[AnyGenome, ...] = ()
    """The last one, where there was a search."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What the new run takes over unless it is told otherwise."""

    def genomes(self, settings: Settings) -> tuple[AnyGenome, ...]:
        return self.population if settings.search.keep_searching and self.population else self.members


def starts_from_run(path: Path, stage: int | None = None) -> Starts:
    """`stage` takes the best of that stage of an SI-ENAS search (its section VI-D) in place of the members."""
    run = RunFolder.open(path)
    run.require_model()
    journal, settings = run.journal(), run.manifest()["settings"]

    def genomes(ids: Iterable[int]) -> tuple[AnyGenome, ...]:
        distinct = {json.dumps(journal[one]["genome"]): journal[one]["genome"] for one in ids}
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
    settings = without_frames(settings)
    taken = ["strategy", "immunes", "si_enas"] + ["backbones"] * any(isinstance(one, TrunkGenome) for one in members)
    return Starts(members, population, {name: settings[name] for name in taken})


def without_frames(settings: dict[str, Any]) -> dict[str, Any]:
    """For going on from a run's genomes, which hold the width and resolution that were really used."""
    return settings | {
        "immunes": settings["immunes"] | dict.fromkeys(("stem_width", "resolution")),
        "si_enas": settings.get("si_enas", {}) | dict.fromkeys(("width", "resolution", "stem_stride")),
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
    try:
        genome: AnyGenome = TypeAdapter(AnyGenome).validate_python(value)
    except ValueError:
        pass
    else:
        if _is_whole(genome):
            return genome
    raise AvidityError(
        f"{origin} is not a whole genome with every gene in its range. Save one with 'avidity journal RUN --genome ID'."
    )


def _is_whole(genome: AnyGenome) -> bool:
    if isinstance(genome, TrunkGenome):
        return all(0 <= gene <= 1 for gene in genome.genes.values())
    if isinstance(genome, CellGenome):
        return is_valid(genome.cells) and min(genome.frame.width, genome.frame.resolution) >= 2
    if isinstance(genome, GraphGenome):
        needed = max((len(choices_of(operation)) for operation in genome.operations), default=0)
        genes = [(n.has_skip, n.source, n.merge, n.operation, *n.hyper_parameters) for n in genome.nodes]
        has_frame = bool(genome.operations and genes) and min(genome.stem_width, genome.resolution) >= 2
        return has_frame and all(len(node) >= 4 + needed and all(0 <= gene <= 1 for gene in node) for node in genes)
    groups: list[tuple[Genes, Choices]] = [(genome.frame, FRAME), (genome.recipe, RECIPE)]
    groups += [(layer.genes, LAYER) for layer in genome.layers]
    has_layers = 0 < len({layer.key for layer in genome.layers}) == len(genome.layers)
    return has_layers and all(
        named and named.keys() <= choices.keys() and all(0 <= gene <= 1 for gene in named.values())
        for named, choices in groups
    )
