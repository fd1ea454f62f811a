"""The strategies by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from avidity.search.auto import plan as auto_plan
from avidity.search.auto import strategy as auto
from avidity.search.delivery import Delivery
from avidity.search.immunes import plan as immunes_plan
from avidity.search.immunes import strategy as immunes
from avidity.search.si_enas import plan as si_enas_plan
from avidity.search.si_enas import strategy as si_enas
from avidity.settings import IMMUNES_STRATEGIES
from avidity.spaces.cells import CellGenome
from avidity.spaces.graph import GraphGenome
from avidity.spaces.macro import Genome
from avidity.spaces.transfer import TrunkGenome


@dataclass(frozen=True)
class Strategy:
    genome: type | tuple[type, ...]
    plan: type
    make_plan: Callable[..., Any]
    execute: Callable[..., Delivery]


STRATEGIES = {
    "auto": Strategy((Genome, TrunkGenome), auto_plan.Plan, auto_plan.make_plan, auto.execute),
    "si-enas": Strategy(CellGenome, si_enas_plan.Plan, si_enas_plan.make_plan, si_enas.execute),
    **dict.fromkeys(
        IMMUNES_STRATEGIES, Strategy(GraphGenome, immunes_plan.Plan, immunes_plan.make_plan, immunes.execute)
    ),
}
