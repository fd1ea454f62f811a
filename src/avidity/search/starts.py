"""Genomes to start from: an earlier run's (ImmuNES's secondary response, section IV-E), or one from a file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from avidity.errors import AvidityError
from avidity.runs.folder import MODEL, SEARCH_STATE, RunFolder
from avidity.search.trials import AnyGenome
from avidity.spaces.genes import Choices, Genes
from avidity.spaces.graph import GraphGenome, choices_of
from avidity.spaces.macro import FRAME, LAYER, RECIPE


@dataclass(frozen=True)
class Starts:
    genomes: tuple[AnyGenome, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    """What the new run takes over unless it is told otherwise."""


def starts_from_run(path: Path, *, whole_population: bool) -> Starts:
    """The members' genomes or, in order to search on, the last population's."""
    run = RunFolder.open(path)
    if whole_population and run.has(SEARCH_STATE):
        ids = run.read_record(SEARCH_STATE, dict[str, Any])["population"]
    elif run.has(MODEL):
        ids = [member["candidate"] for member in run.read_record(MODEL, dict[str, Any])["members"]]
    else:
        raise AvidityError(f"{path} has no model, because its fit has not finished. Use a finished run for --from.")
    journal, settings = run.journal(), run.manifest()["settings"]
    distinct = {json.dumps(journal[one]["genome"]): journal[one]["genome"] for one in ids}
    genomes = tuple(_parse(genome, path) for genome in distinct.values())
    return Starts(genomes, {name: settings[name] for name in ("strategy", "immunes")})


def starts_from_file(path: Path) -> Starts:
    try:
        genome = _parse(json.loads(path.read_bytes()), path)
    except (OSError, ValueError) as error:
        raise AvidityError(f"Cannot read {path} ({error}). Save one with 'avidity journal RUN --genome ID'.") from None
    return Starts((genome,), {"strategy": "immunes" if isinstance(genome, GraphGenome) else "auto"})


def _parse(value: Any, origin: Path) -> AnyGenome:
    try:
        genome: AnyGenome = TypeAdapter(AnyGenome).validate_python(value)
    except ValueError:
        pass
    else:
        if _is_whole(genome):
            return genome
    raise AvidityError(
        f"{origin} is not a whole genome with genes from 0 to 1. Save one with 'avidity journal RUN --genome ID'."
    )


def _is_whole(genome: AnyGenome) -> bool:
    if isinstance(genome, GraphGenome):
        needed = max((len(choices_of(operation)) for operation in genome.operations), default=0)
        genes = [(n.has_skip, n.source, n.merge, n.operation, *n.hyper_parameters) for n in genome.nodes]
        has_frame = bool(genome.operations and genes) and min(genome.stem_width, genome.resolution) >= 2
        return has_frame and all(len(node) >= 4 + needed and 0 <= min(node) <= max(node) <= 1 for node in genes)
    groups: list[tuple[Genes, Choices]] = [(genome.frame, FRAME), (genome.recipe, RECIPE)]
    groups += [(layer.genes, LAYER) for layer in genome.layers]
    has_layers = 0 < len({layer.key for layer in genome.layers}) == len(genome.layers)
    return has_layers and all(0 <= named.get(name, -1) <= 1 for named, choices in groups for name in choices)
