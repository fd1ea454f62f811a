"""What a lineage trains next: a probe, a founder, a brood by clonal selection, or its best on all images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from avidity.search.auto.breeding import Breeder, genome_of
from avidity.search.auto.evidence import Evidence
from avidity.search.auto.harms import open_distortions
from avidity.search.auto.lineage import Lineage, lineages_of
from avidity.search.auto.plan import Plan
from avidity.search.candidate import Candidate, Origin
from avidity.search.sizing import task_of
from avidity.search.trials import Trials
from avidity.settings import Settings
from avidity.spaces.augmentation import Augmentation, Distortion
from avidity.spaces.macro import Genome, decode

_MOST_TEACHERS, _EPOCHS_TO_DISTIL = 3, 80


@dataclass(frozen=True)
class Step:
    origin: Origin
    genome: Genome
    parent: Candidate | None
    generation: int
    inherits: bool
    holds_out: bool = True
    teachers: tuple[Candidate, ...] = ()
    turns: int = 1


class Succession:
    def __init__(self, trials: Trials, plan: Plan, settings: Settings) -> None:
        self._trials, self._plan, self._settings = trials, plan, settings
        self.evidence = Evidence(trials, settings.augmentation)
        self._task, self._breeder = task_of(trials.data), Breeder(trials, plan, settings, self.evidence)

    def probe(self, lineage: Lineage) -> Step | None:
        """A short first spell of training, without flips. Large images get another on tiles, to compare."""
        plan, known, tried = self._plan, self.evidence.from_scratch(), len(lineage.candidates)
        if not plan.probe_steps or lineage.trained or (known and not tried):
            return None
        if tried > 1 or (tried and not (known and self._may_try_tiles(known[0], lineage))):
            return None
        genome = plan.tiled_founder if tried and plan.tiled_founder else plan.founders[0]
        genome = self._breeder.adapted(genome, self._trials.rng("probe"), poses=False)
        return Step("probe", genome, None, 0, inherits=False)

    def step(self, lineage: Lineage, own_turns: int, rng: Random) -> Step:
        """For a lineage that has that many turns left."""
        if lineage.trained:
            step = self._descendant(lineage, own_turns, rng)
        else:
            step = self._founder(lineage, lineages_of(self._trials), rng)
        return replace(step, genome=self._breeder.adapted(step.genome, rng))

    def distortions_to_try(self, step: Step, lineage: Lineage) -> tuple[Distortion, ...]:
        """A probe may have learned too little to show their harm, so the first founder tries them too."""
        is_first = not lineage.number and not lineage.trained and self._plan.turns > 1
        if step.origin != "probe" and not is_first:
            return ()
        used = decode(step.genome, self._task).augmentation
        return tuple(kind for kind in open_distortions(self._settings.augmentation) if getattr(used, kind))

    def gentle_augmentation(self) -> Augmentation:
        """For fine-tuning, which is over in a few epochs."""
        traits = {"shift": 0.08, "zoom": 0.2, "rotation": 0.0, "warp": 0.0, "colour": 0.0, "mixing": 0.0}
        genome = self._breeder.adapted(self._plan.founders[0], Random(0), **traits)
        return decode(genome, self._task).augmentation

    def survivors(self, lineage: Lineage) -> list[Candidate]:
        """Best first. Where children inherit, a candidate is compared only with those that have trained as long."""
        peers = lineage.scored
        if self._settings.search.inherit:
            peers = [one for one in peers if one.generation == peers[-1].generation]
        return self.evidence.ranked(peers[0], peers[1:])[: self._settings.search.population or 1] if peers else []

    def _may_try_tiles(self, probe: Candidate, lineage: Lineage) -> bool:
        """They take a second reading, which is worth far more of the budget if shrunken images show nothing."""
        if not self._plan.tiled_founder or lineage.number:
            return False
        guessing = self._trials.data.class_counts.max() / self._trials.data.class_counts.sum()
        share = 0.5 if probe.accuracy - guessing < (1 - guessing) / 3 else 0.1
        return self._plan.tile_price <= share * self._trials.left

    def _founder(self, lineage: Lineage, lineages: Sequence[Lineage], rng: Random) -> Step:
        plan, trials = self._plan, self._trials
        origin: Origin = "founder" if plan.searches else "final"
        genome, parent = plan.founders[lineage.number % len(plan.founders)], None
        if plan.searches and self._settings.search.method == "random":
            return Step("newcomer", self._breeder.stranger(genome, rng), None, 0, inherits=False)
        earlier = [one for one in lineages if one.scored and not (lineage.number - one.number) % len(plan.founders)]
        if plan.searches and earlier:
            best = self.survivors(earlier[-1])[0]
            return Step(origin, genome_of(best), best, 0, inherits=False)
        if probes := [one for one in self.evidence.from_scratch() if one.origin == "probe" and one.lineage == 0]:
            parent = self.evidence.ranked(probes[0], probes[1:2])[0]
            genome = plan.tiled_founder if parent.architecture.input.tiles and plan.tiled_founder else genome
        own = [one for one in lineage.candidates if one.is_sound]
        carried = [trials.candidates[one] for one in trials.round.carried]
        carried = [one for one in carried if one.fold == lineage.fold and isinstance(one.genome, Genome)]
        if carried := [one for one in carried if self._breeder.is_affordable(genome_of(one))]:
            parent = max(carried, key=lambda one: one.score)
            return Step(origin, genome_of(parent), parent, 0, self._settings.search.inherit)
        parent = parent if parent in own else own[0] if own else None
        return Step(origin, genome, parent, 0, inherits=self._settings.search.inherit)

    def _descendant(self, lineage: Lineage, own_turns: int, rng: Random) -> Step:
        plan, search, survivors = self._plan, self._settings.search, self.survivors(lineage)
        refits = len(lineage.trained) - len(lineage.scored)
        due = round(plan.refit_share * (len(lineage.trained) + own_turns) + 0.01)
        if refits or (plan.refit_share and own_turns <= due):
            # Each survivor's line goes on from its last refit.
            best = survivors[refits] if refits < len(survivors) else lineage.trained[-len(survivors)]
            # Poses are slow to learn, so an unbroken run gains more than restarts and their votes do.
            is_unbroken = plan.delivers_one or (len(survivors) == 1 and self._keeps_poses(best))
            teachers = self._teachers(lineage, own_turns) if plan.delivers_one else ()
            turns = max(own_turns, 1) if is_unbroken else 1
            return Step("final", genome_of(best), best, best.generation + 1, search.inherit, False, teachers, turns)
        if not plan.searches:
            return Step("final", genome_of(survivors[0]), survivors[0], lineage.generation + 1, search.inherit)

        size = search.brood
        born = sum(one.generation == lineage.generation for one in lineage.scored) % size if lineage.generation else 0
        generation = lineage.generation + (not born)
        parents = self.survivors(replace(lineage, candidates=[c for c in lineage.scored if c.generation < generation]))
        if search.method == "random" or born >= size - search.newcomers:
            return Step("newcomer", self._breeder.stranger(genome_of(parents[0]), rng), None, generation, False)
        if search.inherit and not born:
            return Step("sibling", genome_of(parents[0]), parents[0], generation, inherits=True)
        parent = parents[(born - search.inherit) % len(parents)]
        return Step(*self._breeder.child_of(parent, rng), parent, generation, search.inherit)

    def _keeps_poses(self, parent: Candidate) -> bool:
        genome = self._breeder.adapted(genome_of(parent), Random(0))
        return decode(genome, self._task).architecture.poses > 1

    def _teachers(self, lineage: Lineage, turns: int) -> tuple[Candidate, ...]:
        """What would have been the ensemble teaches the one network that is delivered."""
        best = sorted(lineage.scored, key=lambda one: -one.score)[:_MOST_TEACHERS]
        # They halve its speed, or worse with poses. That pays only where more epochs alone would add little.
        is_ample = turns * best[0].images_seen >= _EPOCHS_TO_DISTIL * len(self._trials.data.labels)
        is_ample &= not self._keeps_poses(best[0])
        wanted = is_ample if self._settings.ensemble.distil is None else self._settings.ensemble.distil
        return tuple(best) if wanted and len(best) > 1 else ()
