"""Tries each trunk on a sample, and spends on the promising ones by their lead over a network from scratch.

What the journal already holds is not done again, so the stage resumes. docs/pretrained.md has the reasons.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from avidity.data.hub import Download, DownloadError
from avidity.errors import AvidityError
from avidity.search.candidate import Candidate
from avidity.search.delivery import seconds_to_close
from avidity.search.order import Order
from avidity.search.pretrained.backbones import Ladder, Rung
from avidity.search.pretrained.features import MOST_IMAGES, Features
from avidity.search.pretrained.heads import HeadSearch
from avidity.search.progress import Observer
from avidity.search.trials import Trials
from avidity.spaces.augmentation import VIEWS, Augmentation
from avidity.spaces.genes import draw
from avidity.spaces.transfer import HEAD, Transfer, TrunkGenome
from avidity.training.recipe import Recipe
from avidity.workers.job import Job

_SAMPLE_SHARE, _DOWNLOAD_SHARE, _HEADS_SHARE = 0.025, 0.3, 0.025
_FEWEST_IN_A_SAMPLE, _SAMPLE_IMAGES, _SAMPLE_HEADS, _MOST_HEADS = 200, 600, 6, 100
_SHARE_BY_ODDS = (0.6, 1.1), (1.0, 0.25)
"""From the best trunk's odds of error, against the probe's, to the share of the budget that trunks may take."""
_NEARLY_AS_GOOD, _CONTESTED_SHARE, _ENOUGH_IMAGES = 1.4, 0.35, 10_000
_SLACK, _NEXT_TO_NOTHING = 1.4, 0.005
_SLOWEST_IMAGE = 0.05
"""In seconds. A slower trunk would make prediction tedious."""
_TUNING_SHARE, _TUNING_EPOCHS, _TUNING_BATCH = 0.6, (3, 25), 32
_TUNING_RATES = {True: 4e-5, False: 2e-4}
"""For a transformer, and for a convolutional trunk."""


class TrunkStage:
    def __init__(self, trials: Trials, ladders: Sequence[Ladder], observer: Observer) -> None:
        """Downloads begin at once, and go on while a probe trains."""
        self._trials, self._ladders, self._observer = trials, ladders, observer
        self._features: dict[Rung, Features] = {}
        self._searches: dict[Rung, HeadSearch] = {}
        self._downloads: dict[str | None, Download] = {}
        self._is_offline = False
        for first, *_ in ladders:
            if not (self._done(first, "probe") or first.file):
                self._download(first)

    def run(self, rival: Candidate | None, augmentation: Augmentation) -> None:
        """`rival` is the best network from scratch so far."""
        tried = [(probe, ladder) for ladder in self._ladders if (probe := self._probe(ladder))]
        if not tried:
            return
        tried.sort(key=lambda pair: -pair[0].score)
        best = self._odds(tried[0][0])
        lead = best / self._odds(rival) if rival else 0.0
        if not (share := float(np.interp(lead, *_SHARE_BY_ODDS, right=0))):
            self._observer.note("Networks from scratch do better here than pretrained ones, and get the time.")
            return
        keep = self._left() * (1 - share)
        promising = [(probe, ladder) for probe, ladder in tried if self._odds(probe) <= _NEARLY_AS_GOOD * best]
        # A lone leader shows that the images suit it, and then nothing gains more than a stronger rung does.
        portion, finals = 1.0 if len(promising) == 1 else _CONTESTED_SHARE, []
        for probe, ladder in promising:
            if final := self._climb(ladder, probe, (self._left() - keep) * portion * (1 - 2 * _HEADS_SHARE)):
                finals.append(final)
        self._fine_tune(finals, (self._left() - keep) * _TUNING_SHARE, augmentation)

    def _odds(self, candidate: Candidate) -> float:
        """What it has yet to learn against what it has learned. With many classes, all losses are near guessing's."""
        labels, counts = self._trials.data.labels, self._trials.data.class_counts
        sample = labels[:: 1 + len(labels) // _SAMPLE_IMAGES]
        guessing = self._trials.objective.smooth_score(np.tile(counts / counts.sum(), (len(sample), 1)), sample)
        return (1 - candidate.score + _NEXT_TO_NOTHING) / (max(candidate.score - guessing, 0) + _NEXT_TO_NOTHING)

    def _probe(self, ladder: Ladder) -> Candidate | None:
        rung, trials = ladder[0], self._trials
        if done := self._done(rung, "probe"):
            return done
        if self._left() <= 0 or not (features := self._load(rung)):
            return None
        self._observer.phase(f"Trying {rung.backbone} on a sample")
        classes, amount = len(trials.data.classes), _SAMPLE_SHARE * self._left()
        if sample := max((len(other.rows) for other in self._features.values()), default=0):
            # On the same images as the trunk before, or the two could not be compared.
            features.extend(5 * amount, sample)
        else:
            features.extend(amount, max(_SAMPLE_IMAGES, 8 * classes))
            # A sample that is too small would say nothing, so it may cost a few times as much.
            features.extend(4 * amount, max(_FEWEST_IN_A_SAMPLE, 4 * classes))
        if len(features.rows) < min(2 * classes + 10, len(trials.data.labels)):
            return None
        if not (search := HeadSearch(trials, features)).can_score:
            return None
        search.evolve(_SAMPLE_HEADS, self._seconds(_HEADS_SHARE / 4), None)
        return search.deliver("probe")

    def _climb(self, ladder: Ladder, probe: Candidate, amount: float) -> Candidate | None:
        """Takes the strongest rung that can see enough images for that amount."""
        trials, started_with = self._trials, self._left()
        if done := next((final for rung in ladder if (final := self._done(rung, "final"))), None):
            return done
        if not (first := self._load(ladder[0])):
            return None
        assert isinstance(probe.genome, TrunkGenome)
        first.extend(0)
        images = min(len(trials.data.labels), _ENOUGH_IMAGES)
        slowest = _SLOWEST_IMAGE if trials.budget.unit == "seconds" else math.inf

        def is_affordable(rung: Rung, slack: float = 1.0) -> bool:
            return rung.work * first.price <= min(slack * (amount - started_with + self._left()) / images, slowest)

        earlier = [trials.candidates[one] for one in trials.round.carried]
        reached = max((rung.work for rung in ladder if _find(earlier, rung, "final")), default=0)
        # Downloading and loading take time too, so each is asked again afterwards.
        loaded = (self._load(rung) for rung in reversed(ladder[1:]) if rung.work > reached and is_affordable(rung))
        features = next((one for one in loaded if one and is_affordable(one.rung, _SLACK)), first)
        if features.rung.work <= reached:
            return None
        self._observer.phase(f"Reading features from {features.rung.backbone} at {features.rung.side} pixels")
        try:
            features.extend(amount - (started_with - self._left()))
        except KeyboardInterrupt:
            # So that the best model so far is not the probe from scratch.
            if len(first.rows) and (search := HeadSearch(trials, first)).can_score:
                search.evolve(1, 0, probe.genome)
                search.deliver("survivor")
            raise
        if not len(features.rows) or not (search := HeadSearch(trials, features)).can_score:
            return None
        self._observer.phase(f"Evolving heads on {features.rung.backbone}")
        search.evolve(_MOST_HEADS, min(self._seconds(_HEADS_SHARE), self._seconds_left() / 2), probe.genome)
        self._searches[features.rung] = search
        return search.deliver("final")

    def _fine_tune(self, finals: Sequence[Candidate], amount: float, augmentation: Augmentation) -> None:
        """The best trunk of which at least a third can train for a few epochs."""
        trials, split = self._trials, self._trials.data.split(0)
        if any(isinstance(one.architecture, Transfer) and one.architecture.tuned for one in trials.of_this_round):
            return
        for parent in sorted((one for one in finals if one.is_sound), key=lambda one: -one.score):
            rung = next((rung for rung in self._searches if self._done(rung, "final") is parent), None)
            if rung is None:
                continue
            # Going backwards costs twice what going forwards does, for the share that trains.
            forwards = self._features[rung].price * trials.worker.slots * len(split.training)
            prices = {tuned: forwards * (1.3 + 2.6 * tuned) for tuned in HEAD["tuned"][1:]}
            if not (within := [tuned for tuned, price in prices.items() if price * _TUNING_EPOCHS[0] <= amount]):
                continue
            tuned = max((one for one in within if prices[one] * 3 * _TUNING_EPOCHS[0] <= amount), default=within[0])
            architecture, weights = self._searches[rung].network_to_tune()
            is_transformer = any(tap.kind == "token" for tap in self._features[rung].trunk.taps)
            rate = _TUNING_RATES[is_transformer]
            recipe = Recipe(_TUNING_BATCH, augmentation, adam_rate=rate, weight_decay=0, optimiser="adam")
            allowance = trials.budget.allow(min(amount, prices[tuned] * _TUNING_EPOCHS[1]))
            if allowance.unit == "steps":
                allowance = trials.budget.allow(min(amount, _TUNING_EPOCHS[1] * len(split.training) / _TUNING_BATCH))
            views = VIEWS[augmentation.symmetry][:2]
            views = views if trials.limits.allow(architecture, views) else views[:1]
            job = Job(replace(architecture, tuned=tuned), recipe, split, allowance, views, parent_weights=weights)
            genome = parent.genome
            assert isinstance(genome, TrunkGenome)
            genome = replace(
                genome, genes={**genome.genes, **draw({"tuned": HEAD["tuned"]}, trials.rng(""), tuned=tuned)}
            )
            self._observer.phase(f"Fine-tuning {rung.backbone}")
            order = Order(job, genome, "final", parent.generation + 1, parent, trials.objective.smooth_score, "none")
            list(trials.train_in_order([order]))
            return

    def _load(self, rung: Rung) -> Features | None:
        if rung not in self._features and (weights := Path(rung.file) if rung.file else self._fetched(rung)):
            try:
                self._features[rung] = Features(self._trials, rung, weights)
            except AvidityError as error:
                if rung.file:
                    raise
                self._observer.note(f"Going on without {rung.backbone}. {error}")
        features = self._features.get(rung)
        if features and not self._trials.limits.allow(features.architecture(features.trunk.taps)):
            self._observer.note(f"Going on without {rung.backbone} at {rung.side} pixels: it is beyond the limits.")
            del self._features[rung]
        return self._features.get(rung)

    def _fetched(self, rung: Rung) -> Path | None:
        try:
            return self._download(rung).wait(self._observer.note, _DOWNLOAD_SHARE * self._seconds_left())
        except DownloadError as error:
            if not self._is_offline:
                self._observer.note(
                    f"Going on without {rung.backbone}: {error}. 'avidity fetch' gets pretrained weights beforehand."
                )
            self._is_offline = True
            return None

    def _download(self, rung: Rung) -> Download:
        if rung.repository not in self._downloads:
            self._downloads[rung.repository] = Download(str(rung.repository))
        return self._downloads[rung.repository]

    def _done(self, rung: Rung, origin: str) -> Candidate | None:
        return _find(self._trials.of_this_round, rung, origin)

    def _left(self) -> float:
        budget = self._trials.budget
        if budget.unit == "steps":
            return budget.left()
        return budget.left() - seconds_to_close(self._trials, 0, min(len(self._trials.data.labels), MOST_IMAGES))

    def _seconds(self, share: float) -> float:
        """Of the whole budget. One in steps has no clock."""
        return share * self._trials.budget.amount if self._trials.budget.unit == "seconds" else math.inf

    def _seconds_left(self) -> float:
        return self._left() if self._trials.budget.unit == "seconds" else math.inf


def _find(candidates: Sequence[Candidate], rung: Rung, origin: str) -> Candidate | None:
    trunks = ((one, one.genome) for one in candidates if one.origin == origin and isinstance(one.genome, TrunkGenome))
    return next((one for one, genes in trunks if (genes.backbone, genes.side) == (rung.backbone, rung.side)), None)
