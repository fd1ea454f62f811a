"""The strategies by name."""

from avidity.errors import AvidityError
from avidity.settings import IMMUNES_STRATEGIES
from avidity.strategies.auto.strategy import Auto
from avidity.strategies.base import Strategy
from avidity.strategies.immunes.strategy import Immunes
from avidity.strategies.si_enas.strategy import SiEnas

STRATEGIES: dict[str, type[Strategy]] = {"auto": Auto, **dict.fromkeys(IMMUNES_STRATEGIES, Immunes), "si-enas": SiEnas}


def strategy_named(name: str) -> type[Strategy]:
    if name not in STRATEGIES:
        raise AvidityError(
            f"There is no strategy '{name}'. Choose from {', '.join(STRATEGIES)}, or add one with --plugin."
        )
    return STRATEGIES[name]
