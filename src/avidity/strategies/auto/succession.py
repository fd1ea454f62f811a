"""Decides what a lineage trains next: a probe, a founder, a generation of children, or a refit on all images."""

from dataclasses import replace
from random import Random

from avidity.budget import Allowance
from avidity.engine import History, Origin, Proposal, Role, Trial
from avidity.models.design import EvolvableGenome
from avidity.settings import SearchSettings, Settings
from avidity.strategies.auto.breeding import Breeder, genome_of
from avidity.strategies.auto.harms import open_distortions
from avidity.strategies.auto.lineage import Lineage, lineages_of
from avidity.strategies.auto.plan import Plan
from avidity.strategies.auto.tuning import Tuning
from avidity.strategies.base import Problem
from avidity.task import VIEWS


class Succession:
    """Proposes each lineage's next network. The strategy then decides how long it trains."""

    def __init__(self, problem: Problem, plan: Plan, history: History, settings: Settings) -> None:
        self._problem, self._data, self._plan, self._history = problem, problem.data, plan, history
        self._search, self._distil = settings.search, settings.ensemble.distil
        self._open_distortions = open_distortions(settings.augmentation)
        self.breeder = Breeder(problem, plan, history, settings.augmentation)

    def probe(self, lineage: Lineage) -> Proposal | None:
        """Propose a short first trial without flips, if one is due. Large images get a second one on tiles."""
        plan, known, tried = self._plan, self._scored_in_lineages(), len(lineage.trials)
        if not plan.probe_steps or lineage.trained or (known and not tried):
            return None
        if tried > 1 or (tried and not (known and self._may_try_tiles(known[0], lineage))):
            return None
        genome = plan.tiled_founder if tried and plan.tiled_founder else plan.founders[0]
        genome = self.breeder.adapted(genome, self._history.rng("probe"), poses=False)
        return replace(self.proposal(lineage, "probe", genome, None, 0, "probe"), allowance=Allowance(plan.probe_steps))

    def next(self, lineage: Lineage, cycles_left: int, rng: Random) -> Proposal:
        plan, search, survivors = self._plan, self._search, self.survivors(lineage)
        refits = len(lineage.trained) - len(lineage.scored)
        refits_due = round(plan.refit_share * (len(lineage.trained) + cycles_left) + 0.01)
        if lineage.trained and (refits or (plan.refit_share and cycles_left <= refits_due)):
            # Each survivor is refitted once, and then each goes on from its last refit.
            parent = survivors[refits] if refits < len(survivors) else lineage.trained[-len(survivors)]
            genome = self.breeder.adapted(genome_of(parent), rng)
            proposal = self.proposal(lineage, "final", genome, parent, parent.generation + 1, "refit")
            # Rotation labels are slow to learn, so one long cycle gains more than several members from short ones.
            is_one_cycle = plan.delivers_one or (len(survivors) == 1 and self._keeps_rotations(parent))
            cycles = max(cycles_left, 1) if is_one_cycle else 1
            proposal = replace(proposal, cycles=cycles, teachers=self._teachers(lineage, cycles_left))
        else:
            origin, genome, source, generation = (self._child if lineage.trained else self._founder)(lineage, rng)
            proposal = self.proposal(lineage, origin, self.breeder.adapted(genome, rng), source, generation)
        # A founder takes only its design from an earlier lineage.
        inherits = search.inherit and proposal.parent in (
            *lineage.trials,
            *self._short_trials(),
            *self._history.carried,
        )
        return proposal if inherits else replace(proposal, inheritance="none")

    def survivors(self, lineage: Lineage) -> list[Trial]:
        """Return the lineage's best trials, best first. With inheritance only the last generation competes."""
        peers = lineage.scored
        if self._search.inherit:
            peers = [trial for trial in peers if trial.generation == peers[-1].generation]
        return self.breeder.evidence.ranked(peers[0], peers[1:])[: self._search.population or 1] if peers else []

    def proposal(
        self,
        lineage: Lineage,
        origin: Origin,
        genome: EvolvableGenome,
        parent: Trial | None,
        generation: int,
        role: Role = "member",
    ) -> Proposal:
        """Return a proposal for that genome, without an allowance yet."""
        design, fold = genome.decode(self._data.task), None if role == "refit" else lineage.fold(self._data)
        is_probe = role in ("probe", "race")
        network, split = design.architecture, self._data.split(fold, Tuning.most_scored if is_probe else None)
        views = trained_views = VIEWS[design.augmentation.symmetry]
        if network.rotation_labels > 1:
            # It learns to tell rotations apart, so its predictions for the other flips would say nothing of them.
            views = trained_views if len(trained_views) > 1 else VIEWS["mirror"]
        elif len(split.scoring) <= Tuning.most_scored:
            views = VIEWS[network.input.largest_symmetry]
        if not is_probe and not self._problem.limits.allow(network, trained_views):
            views = ("plain",)
        # A probe may have learned too little to show a distortion's harm, so the first founder tries them too.
        is_test = is_probe or (not lineage.number and not lineage.trained and self._plan.cycles > 1)
        distortions = tuple(kind for kind in self._open_distortions if is_test and getattr(design.augmentation, kind))
        proposal = Proposal(genome, network, self._plan.recipe(design), split, None, role, origin, generation, parent)
        return replace(proposal, smooth_score=True, views=views, distortions=distortions, lineage=lineage.number)

    def _scored_in_lineages(self) -> list[Trial]:
        """Return every round's trials of this kind that have held-out predictions, without the race's."""
        return [trial for trial in self.breeder.evidence.of_own_kind() if trial.lineage is not None]

    def _short_trials(self) -> list[Trial]:
        """Return this kind's trials in this round's race, and the clones that followed it."""
        raced = [trial for trial in self.breeder.evidence.of_own_kind() if trial.role in ("race", "search")]
        return [trial for trial in raced if trial.round == self._history.round.number]

    def _may_try_tiles(self, probe: Trial, lineage: Lineage) -> bool:
        """Tiles need a second reading of the files, which is worth more where shrunken images show little."""
        if not self._plan.tiled_founder or lineage.number:
            return False
        target, labels = self._data.target, self._data.labels
        guessing = target.accuracy(target.guesses(len(labels)), labels)
        has_learned_little = probe.accuracy - guessing < Tuning.little_learned * (1 - guessing)
        share = Tuning.tile_share_if_little_learned if has_learned_little else Tuning.tile_share
        return self._plan.tile_price <= share * self._problem.budget.left()

    def _founder(self, lineage: Lineage, rng: Random) -> tuple[Origin, EvolvableGenome, Trial | None, int]:
        """Return the origin, genome, parent and generation of a lineage's first network."""
        plan, evidence = self._plan, self.breeder.evidence
        origin: Origin = "founder" if plan.searches else "final"
        genome, parent = plan.founders[index := lineage.number % len(plan.founders)], None
        if plan.searches and self._search.method == "random":
            return "newcomer", self.breeder.newcomer(genome, rng), None, 0
        alike = [
            other for other in lineages_of(self._history, plan.title) if other.number % len(plan.founders) == index
        ]
        if plan.searches and (earlier := [other for other in alike if other.scored]):
            return origin, genome_of(best := self.survivors(earlier[-1])[0]), best, 0
        if probes := [trial for trial in self._scored_in_lineages() if trial.role == "probe" and trial.lineage == 0]:
            parent = evidence.ranked(probes[0], probes[1:2])[0]
            genome = plan.tiled_founder if parent.architecture.input.tiles and plan.tiled_founder else genome
        carried = [t for t in self._history.carried if t.fold == lineage.fold(self._data)]
        carried = [trial for trial in carried if trial.architecture.title == plan.title and plan.first_parent is None]
        if carried := [trial for trial in carried if self.breeder.is_affordable(genome_of(trial))]:
            return origin, genome_of(best := max(carried, key=lambda trial: trial.score)), best, 0
        raced = [t for t in self._short_trials() if t.role == "race" or t.id == plan.first_parent][-1:]
        own = [trial for trial in lineage.trials if not trial.failure] or raced
        return origin, genome, parent if parent in own else own[0] if own else None, 0

    def _child(self, lineage: Lineage, rng: Random) -> tuple[Origin, EvolvableGenome, Trial | None, int]:
        """Return the origin, genome, parent and generation of a later network that holds out the lineage's fold."""
        search, last = self._search, lineage.generation
        born = sum(trial.generation == last and trial.origin != "final" for trial in lineage.scored)
        born = born % search.children if last else 0
        if not self._plan.searches or (not born and self._do_children_lose()):
            return "final", genome_of(best := self.survivors(lineage)[0]), best, last + 1
        generation = last + (not born)
        parents = self.survivors(replace(lineage, trials=[t for t in lineage.scored if t.generation < generation]))
        if search.method == "random" or born >= search.children - search.newcomers:
            return "newcomer", self.breeder.newcomer(genome_of(parents[0]), rng), None, generation
        if search.inherit and not born:
            # An unmutated sibling shows how much of a clone's gain comes only from training longer.
            return "sibling", genome_of(parents[0]), parents[0], generation
        parent = parents[(born - search.inherit) % len(parents)]
        return *self.breeder.child_of(parent, search.rho, rng), parent, generation

    def _do_children_lose(self) -> bool:
        """Return whether mutation has stopped paying. A user who has asked for a search gets it regardless."""
        if self._search != SearchSettings(families=self._search.families):
            return False
        generations: dict[tuple[int | None, int], list[Trial]] = {}
        for trial in self._scored_in_lineages():
            if trial.generation and trial.is_from_search and trial.round == self._history.round.number:
                generations.setdefault((trial.lineage, trial.generation), []).append(trial)
        best = [self.breeder.evidence.ranked(first, rest)[0] for first, *rest in generations.values() if rest]
        return [trial.origin for trial in best[-Tuning.losses_to_stop :]] == ["sibling"] * Tuning.losses_to_stop

    def _keeps_rotations(self, parent: Trial) -> bool:
        genome = self.breeder.adapted(genome_of(parent), Random(0))
        return genome.decode(self._data.task).architecture.rotation_labels > 1

    def _teachers(self, lineage: Lineage, cycles: int) -> tuple[Trial, ...]:
        """Where only one network can be delivered, those that would have formed the ensemble may teach it."""
        most, least_epochs = Tuning.distillation
        best = sorted(lineage.scored, key=lambda trial: -trial.score)[:most]
        # Teachers halve the speed of training, or worse with rotation labels.
        is_ample = cycles * best[0].images_seen >= least_epochs * len(self._data.labels)
        is_wanted = is_ample and not self._keeps_rotations(best[0]) if self._distil is None else self._distil
        return tuple(best) if self._plan.delivers_one and is_wanted and len(best) > 1 else ()
