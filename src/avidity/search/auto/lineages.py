"""Decides what to train next, from the journal and the budget alone. So it resumes, and any number of workers can ask.

A lineage is a few candidates that hold out one fold, where they can be compared: a founder, its clones and, at the
end, the best designs trained on all images. docs/method.md has the reasons.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from random import Random

from avidity.search.auto.breeding import Breeder, genome_of
from avidity.search.auto.evidence import Evidence
from avidity.search.auto.plan import TAIL, Plan
from avidity.search.candidate import Candidate, Origin
from avidity.search.delivery import seconds_to_close
from avidity.search.order import Inheritance, Order
from avidity.search.sizing import task_of
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.spaces.augmentation import VIEWS, Augmentation
from avidity.spaces.macro import Genome, decode
from avidity.training.budget import Allowance
from avidity.workers.job import Job

PROBE_IMAGES = 1000
_FAILURES_TO_GIVE_UP, _MOST_TEACHERS, _EPOCHS_TO_DISTIL = 3, 3, 80
_MOST_SCORED_IN_EVERY_VIEW = 1000


@dataclass(frozen=True)
class Lineage:
    number: int
    fold: int
    candidates: Sequence[Candidate]

    @property
    def trained(self) -> list[Candidate]:
        return [one for one in self.candidates if one.origin != "probe" and one.is_sound]

    @property
    def scored(self) -> list[Candidate]:
        return [one for one in self.trained if one.fold is not None]

    @property
    def generation(self) -> int:
        return self.trained[-1].generation


@dataclass(frozen=True)
class _Step:
    origin: Origin
    genome: Genome
    parent: Candidate | None
    generation: int
    inherits: bool
    holds_out: bool = True
    teachers: tuple[Candidate, ...] = ()
    turns: int = 1


class Lineages:
    def __init__(self, trials: Trials, plan: Plan, settings: Settings) -> None:
        self._trials, self._plan, self._settings = trials, plan, settings
        self._task, self._breeder = task_of(trials.data), Breeder(trials, plan, settings)
        self.evidence = Evidence(trials, settings.augmentation)

    def all(self) -> list[Lineage]:
        """Those of this round."""
        grouped: dict[int, list[Candidate]] = defaultdict(list)
        for one in self._trials.of_this_round:
            if one.lineage is not None:
                grouped[one.lineage].append(one)
        return [self._lineage(number, candidates) for number, candidates in grouped.items()]

    def next_order(self, running: Sequence[Order]) -> Order | None:
        """None when nothing more can be started."""
        trials, plan, lineages = self._trials, self._plan, self.all()
        latest = trials.of_this_round[-_FAILURES_TO_GIVE_UP:]
        if len(latest) == _FAILURES_TO_GIVE_UP and not any(one.is_sound for one in latest):
            return None
        busy, rng = {order.lineage for order in running}, trials.rng(f"order {len(running)}")
        has_model, left = (
            any(one.may_vote and one.is_sound for one in trials.of_this_round),
            self._share(trials.left, running),
        )
        idle = [lineage for lineage in lineages if lineage.number not in busy]
        if unfinished := next((one for one in idle if one.trained and not one.trained[-1].is_annealed), None):
            return self._tail(unfinished, running) if left > 0 else None
        # What trunks have left over still buys a lone network a short turn.
        shortest = plan.turn / (2 if any(one.trained for one in lineages) else 8)
        if left <= shortest and (has_model or running):
            return None

        turns = max(round(left / plan.turn), 1)
        lineage = next((one for one in idle[::-1] if not one.trained or self._turns_for(one, turns) > 0), None)
        if lineage is None:
            # A lone turn is better spent on another member of the last lineage than on a founder without a rival.
            is_short = bool(idle) and turns < min(2, plan.lineage_turns)
            taken = busy.union(one.number for one in lineages)
            lineage = idle[-1] if is_short else self._lineage(next(n for n in count() if n not in taken), ())
        if probe := self.next_probe(lineage):
            return probe
        own_turns = self._turns_for(lineage, turns)
        step = self._descendant(lineage, own_turns, rng) if lineage.trained else self._founder(lineage, lineages, rng)
        return self._order(lineage, step, turns, running, rng)

    def next_probe(self, lineage: Lineage | None = None) -> Order | None:
        """A short first spell of training, without flips. Large images get another on tiles, to compare."""
        lineage = lineage or next(iter(self.all()), self._lineage(0, ()))
        plan, known, tried = self._plan, self.evidence.from_scratch(), len(lineage.candidates)
        if not plan.probe_steps or lineage.trained or (known and not tried):
            return None
        if tried > 1 or (tried and not (known and self._may_try_tiles(known[0], lineage))):
            return None
        genome = plan.tiled_founder if tried and plan.tiled_founder else plan.founders[0]
        genome = self._breeder.adapted(genome, self._trials.rng("probe"), symmetry=self.evidence.symmetry())
        step, allowance = _Step("probe", genome, None, 0, inherits=False), Allowance(plan.probe_steps, "steps")
        return self._job(lineage, step, allowance)

    def gentle_augmentation(self) -> Augmentation:
        """For fine-tuning, which is over in a few epochs."""
        traits = {"shift": 0.08, "zoom": 0.2, "rotation": 0.0, "warp": 0.0, "colour": 0.0, "mixing": 0.0}
        genome = self._breeder.adapted(self._plan.founders[0], Random(0), symmetry=self.evidence.symmetry(), **traits)
        return decode(genome, self._task).augmentation

    def survivors(self, lineage: Lineage) -> list[Candidate]:
        """Best first. Where children inherit, a candidate is compared only with those that have trained as long."""
        peers = lineage.scored
        if self._settings.search.inherit:
            peers = [one for one in peers if one.generation == peers[-1].generation]
        return self.evidence.ranked(peers[0], peers[1:])[: self._settings.search.population or 1] if peers else []

    def _lineage(self, number: int, candidates: Sequence[Candidate]) -> Lineage:
        return Lineage(number, number % self._trials.data.fold_count, candidates)

    def _share(self, left: float, running: Sequence[Order]) -> float:
        """What one worker still has to spend."""
        trials = self._trials
        if trials.budget.unit == "seconds":
            return left - seconds_to_close(trials, self._plan.turns)
        return min(left / trials.worker.slots, left - sum(order.job.allowance.amount for order in running))

    def _turns_for(self, lineage: Lineage, turns: int) -> int:
        """How many of the turns that are left go to this lineage."""
        used = sum(one.is_annealed for one in lineage.trained)
        total = used + turns
        return round(total / max(1, round(total / self._plan.lineage_turns))) - used

    def _may_try_tiles(self, probe: Candidate, lineage: Lineage) -> bool:
        """They take a second reading, which is worth far more of the budget if shrunken images show nothing."""
        if not self._plan.tiled_founder or lineage.number:
            return False
        guessing = self._trials.data.class_counts.max() / self._trials.data.class_counts.sum()
        share = 0.5 if probe.accuracy - guessing < (1 - guessing) / 3 else 0.1
        return self._plan.tile_price <= share * self._trials.left

    def _founder(self, lineage: Lineage, lineages: Sequence[Lineage], rng: Random) -> _Step:
        plan, trials = self._plan, self._trials
        origin: Origin = "founder" if plan.searches else "final"
        if plan.searches and self._settings.search.method == "random":
            return _Step("newcomer", self._breeder.stranger(plan.founders[0], rng), None, 0, inherits=False)
        earlier = [one for one in lineages if one.scored]
        if plan.searches and earlier and lineage.number >= len(plan.founders):
            best = self.survivors(earlier[-1])[0]
            return _Step(origin, genome_of(best), best, 0, inherits=False)
        genome, parent = plan.founders[lineage.number % len(plan.founders)], None
        if probes := [one for one in self.evidence.from_scratch() if one.origin == "probe" and one.lineage == 0]:
            parent = self.evidence.ranked(probes[0], probes[1:2])[0]
            genome = plan.tiled_founder if parent.architecture.input.tiles and plan.tiled_founder else genome
        own = [one for one in lineage.candidates if one.is_sound]
        carried = [trials.candidates[one] for one in trials.round.carried]
        carried = [one for one in carried if one.fold == lineage.fold and isinstance(one.genome, Genome)]
        if carried := [one for one in carried if self._breeder.is_affordable(genome_of(one))]:
            parent = max(carried, key=lambda one: one.score)
            return _Step(origin, genome_of(parent), parent, 0, self._settings.search.inherit)
        parent = parent if parent in own else own[0] if own else None
        return _Step(origin, genome, parent, 0, inherits=self._settings.search.inherit)

    def _descendant(self, lineage: Lineage, own_turns: int, rng: Random) -> _Step:
        plan, search, survivors = self._plan, self._settings.search, self.survivors(lineage)
        refits = len(lineage.trained) - len(lineage.scored)
        due = round(plan.refit_share * (len(lineage.trained) + own_turns) + 0.01)
        if refits or (plan.refit_share and own_turns <= due):
            best = survivors[refits % len(survivors)]
            step = _Step("final", genome_of(best), best, lineage.scored[-1].generation + 1, search.inherit, False)
            return (
                replace(step, teachers=self._teachers(lineage, own_turns), turns=max(own_turns, 1))
                if plan.delivers_one
                else step
            )
        if not plan.searches:
            return _Step("final", genome_of(survivors[0]), survivors[0], lineage.generation + 1, search.inherit)

        size = search.brood
        born = sum(one.generation == lineage.generation for one in lineage.scored) % size if lineage.generation else 0
        generation = lineage.generation + (not born)
        parents = self.survivors(replace(lineage, candidates=[c for c in lineage.scored if c.generation < generation]))
        if search.method == "random" or born >= size - search.newcomers:
            return _Step("newcomer", self._breeder.stranger(genome_of(parents[0]), rng), None, generation, False)
        if search.inherit and not born:
            return _Step("sibling", genome_of(parents[0]), parents[0], generation, inherits=True)
        parent = parents[(born - search.inherit) % len(parents)]
        return _Step(*self._breeder.child_of(parent, rng), parent, generation, search.inherit)

    def _teachers(self, lineage: Lineage, turns: int) -> tuple[Candidate, ...]:
        """What would have been the ensemble teaches the one network that is delivered."""
        best = sorted(lineage.scored, key=lambda one: -one.score)[:_MOST_TEACHERS]
        # They halve its speed, which pays only where more epochs alone would add little.
        is_ample = turns * best[0].images_seen >= _EPOCHS_TO_DISTIL * len(self._trials.data.labels)
        wanted = is_ample if self._settings.ensemble.distil is None else self._settings.ensemble.distil
        return tuple(best) if wanted and len(best) == _MOST_TEACHERS else ()

    def _order(self, lineage: Lineage, step: _Step, turns: int, running: Sequence[Order], rng: Random) -> Order:
        trials, done = self._trials, self._trials.head_start
        amount, span = self._share(trials.budget.left(), running) * step.turns / (turns - done * step.turns), (0.0, 1.0)
        if step.inherits and step.parent and step.parent.origin != "probe" and amount < self._plan.turn / 2:
            # Too short to recover from the full learning rate.
            span = (1 - max(amount, 0) / self._plan.turn, 1.0)
        elif (
            self._plan.ends_on_all_images
            and not lineage.trained
            and not any(one.may_vote for one in trials.of_this_round)
        ):
            amount, span = amount * (1 - TAIL), (0.0, 1 - TAIL)
        step = replace(step, genome=self._breeder.adapted(step.genome, rng, symmetry=self.evidence.symmetry()))
        return self._job(lineage, step, trials.budget.allow(amount * (1 - done)), span)

    def _tail(self, lineage: Lineage, running: Sequence[Order]) -> Order:
        parent, budget = lineage.trained[-1], self._trials.budget
        left = self._share(budget.left(), running)
        amount = left if left < self._plan.turn / 2 else TAIL * self._plan.turn
        step = _Step("final", genome_of(parent), parent, parent.generation + 1, inherits=True, holds_out=False)
        return self._job(lineage, step, budget.allow(amount), (parent.recipe.span[1], 1.0))

    def _job(self, lineage: Lineage, step: _Step, allowance: Allowance, span: tuple[float, float] = (0, 1)) -> Order:
        design, data = decode(step.genome, self._task), self._trials.data
        split = data.split(lineage.fold if step.holds_out else None, PROBE_IMAGES if step.origin == "probe" else None)
        views = VIEWS[design.augmentation.symmetry]
        if len(split.scoring) <= _MOST_SCORED_IN_EVERY_VIEW:
            views = VIEWS["dihedral" if design.architecture.input.is_square else "flips"]
        if step.origin != "probe" and not self._trials.limits.allow(
            design.architecture, VIEWS[design.augmentation.symmetry]
        ):
            views = ("plain",)
        job = Job(design.architecture, replace(self._plan.recipe(design), span=span), split, allowance, views)
        inheritance: Inheritance = "overlap" if step.inherits else "none"
        scorer = self._trials.objective.smooth_score
        return Order(
            job,
            step.genome,
            step.origin,
            step.generation,
            step.parent,
            scorer,
            inheritance,
            lineage.number,
            step.teachers,
        )
