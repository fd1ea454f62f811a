"""Decides what a lineage trains next: a probe, a founder, a generation of children, or a refit on all images."""

from dataclasses import dataclass, replace
from random import Random

from avidity.engine import History, Origin, Role, Trial
from avidity.models.chain.genome import ChainGenome, decode
from avidity.settings import SearchSettings
from avidity.strategies.auto.breeding import Breeder, genome_of
from avidity.strategies.auto.lineage import Lineage, lineages_of
from avidity.strategies.auto.plan import Plan
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import Problem


@dataclass(frozen=True)
class Successor:
    """A lineage's next network, before it is given its share of the budget. The fields mean the same as Proposal's."""

    origin: Origin
    genome: ChainGenome
    parent: Trial | None
    generation: int
    inherits: bool
    role: Role = "member"
    teachers: tuple[Trial, ...] = ()
    cycles: int = 1


class Succession:
    """Chooses each lineage's next network. The strategy then decides how long it trains."""

    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        history: History,
        breeder: Breeder,
        search: SearchSettings,
        distil: bool | None,
    ) -> None:
        self._data, self._budget, self._plan, self._history = problem.data, problem.budget, plan, history
        self.breeder, self._evidence, self._search, self._distil = breeder, breeder.evidence, search, distil

    def probe(self, lineage: Lineage) -> Successor | None:
        """Return a short first trial without flips, if one is due. Large images get a second one on tiles."""
        plan, known, tried = self._plan, self._evidence.from_scratch(), len(lineage.trials)
        if not plan.probe_steps or lineage.trained or (known and not tried):
            return None
        if tried > 1 or (tried and not (known and self._may_try_tiles(known[0], lineage))):
            return None
        genome = plan.tiled_founder if tried and plan.tiled_founder else plan.founders[0]
        return Successor(
            "probe", self.breeder.adapted(genome, self._history.rng("probe"), poses=False), None, 0, False, "probe"
        )

    def next(self, lineage: Lineage, cycles_left: int, rng: Random) -> Successor:
        successor = self._descendant(lineage, cycles_left, rng) if lineage.trained else self._founder(lineage, rng)
        return replace(successor, genome=self.breeder.adapted(successor.genome, rng))

    def survivors(self, lineage: Lineage) -> list[Trial]:
        """Return the lineage's best trials, best first. With inheritance only the last generation competes."""
        peers = lineage.scored
        if self._search.inherit:
            peers = [trial for trial in peers if trial.generation == peers[-1].generation]
        return self._evidence.ranked(peers[0], peers[1:])[: self._search.population or 1] if peers else []

    def _may_try_tiles(self, probe: Trial, lineage: Lineage) -> bool:
        """Tiles need a second reading of the files, which is worth more of the budget if shrunken images show little."""
        if not self._plan.tiled_founder or lineage.number:
            return False
        target, labels = self._data.target, self._data.labels
        guessing = target.is_right(target.guesses(len(labels)), labels).mean()
        has_learned_little = bool(probe.accuracy - guessing < Tuning.little_learned * (1 - guessing))
        return self._plan.tile_price <= Tuning.tile_shares[has_learned_little] * self._budget.left()

    def _founder(self, lineage: Lineage, rng: Random) -> Successor:
        plan, inherits = self._plan, self._search.inherit
        origin: Origin = "founder" if plan.searches else "final"
        genome, parent = plan.founders[lineage.number % len(plan.founders)], None
        if plan.searches and self._search.method == "random":
            return Successor("newcomer", self.breeder.newcomer(genome, rng), None, 0, inherits=False)
        alike = [
            other for other in lineages_of(self._history) if not (lineage.number - other.number) % len(plan.founders)
        ]
        if plan.searches and (earlier := [other for other in alike if other.scored]):
            best = self.survivors(earlier[-1])[0]
            return Successor(origin, genome_of(best), best, 0, inherits=False)
        if probes := [trial for trial in self._evidence.from_scratch() if trial.role == "probe" and trial.lineage == 0]:
            parent = self._evidence.ranked(probes[0], probes[1:2])[0]
            genome = plan.tiled_founder if parent.architecture.input.tiles and plan.tiled_founder else genome
        carried = [t for t in self._history.carried if t.fold == lineage.fold(self._data) and t.genome.kind == "chain"]
        if carried := [trial for trial in carried if self.breeder.is_affordable(genome_of(trial))]:
            parent = max(carried, key=lambda trial: trial.score)
            return Successor(origin, genome_of(parent), parent, 0, inherits)
        own = [trial for trial in lineage.trials if not trial.failure]
        return Successor(origin, genome, parent if parent in own else own[0] if own else None, 0, inherits)

    def _descendant(self, lineage: Lineage, cycles_left: int, rng: Random) -> Successor:
        plan, search, survivors = self._plan, self._search, self.survivors(lineage)
        refits = len(lineage.trained) - len(lineage.scored)
        if refits or (
            plan.refit_share and cycles_left <= round(plan.refit_share * (len(lineage.trained) + cycles_left) + 0.01)
        ):
            # Each survivor is refitted in turn, and then each goes on from its last refit.
            best = survivors[refits] if refits < len(survivors) else lineage.trained[-len(survivors)]
            # Rotation labels are slow to learn, so one long cycle gains more than several members from short ones.
            is_one_cycle = plan.delivers_one or (len(survivors) == 1 and self._keeps_rotations(best))
            teachers, cycles = self._teachers(lineage, cycles_left), max(cycles_left, 1) if is_one_cycle else 1
            return Successor(
                "final", genome_of(best), best, best.generation + 1, search.inherit, "refit", teachers, cycles
            )
        if not plan.searches:
            return Successor("final", genome_of(survivors[0]), survivors[0], lineage.generation + 1, search.inherit)

        born = (
            sum(t.generation == lineage.generation for t in lineage.scored) % search.children
            if lineage.generation
            else 0
        )
        generation = lineage.generation + (not born)
        parents = self.survivors(replace(lineage, trials=[t for t in lineage.scored if t.generation < generation]))
        if search.method == "random" or born >= search.children - search.newcomers:
            return Successor("newcomer", self.breeder.newcomer(genome_of(parents[0]), rng), None, generation, False)
        if search.inherit and not born:
            # An unmutated sibling shows how much of a clone's gain comes only from training longer.
            return Successor("sibling", genome_of(parents[0]), parents[0], generation, inherits=True)
        parent = parents[(born - search.inherit) % len(parents)]
        return Successor(*self.breeder.child_of(parent, search.rho, rng), parent, generation, search.inherit)

    def _keeps_rotations(self, parent: Trial) -> bool:
        return decode(self.breeder.adapted(genome_of(parent), Random(0)), self._data.task).architecture.poses > 1

    def _teachers(self, lineage: Lineage, cycles: int) -> tuple[Trial, ...]:
        """Where only one network can be delivered, those that would have formed the ensemble may teach it."""
        most, least_epochs = Tuning.distillation
        best = sorted(lineage.scored, key=lambda trial: -trial.score)[:most]
        # Teachers halve the speed of training, or worse with rotation labels.
        pays = cycles * best[0].images_seen >= least_epochs * len(self._data.labels) and not self._keeps_rotations(
            best[0]
        )
        is_wanted = self._plan.delivers_one and (pays if self._distil is None else self._distil)
        return tuple(best) if is_wanted and len(best) > 1 else ()
