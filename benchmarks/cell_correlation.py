"""Does SI-ENAS's inherited fitness rank networks as separate training does? No test part is read.

Offspring of varied parents are trained separately, twice each. They are also scored on other images, by the weights of
a store that has never trained them. It compares ways to train the store, lengths of that training, and ways to score.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
import torch
from bench_trials import open_engine
from results import this_machine
from scipy.stats import bootstrap, rankdata, spearmanr
from table import print_markdown

from avidity.budget import Allowance
from avidity.data.training_set import Split
from avidity.models import cost_of
from avidity.models.cells.genome import (
    CELL_OPERATIONS,
    CellGenome,
    Cells,
    Frame,
    Stack,
    crossover,
    decode_cells,
    exchange_mutation,
    random_cells,
)
from avidity.settings import resolve_settings
from avidity.strategies.si_enas.evaluator.scorer import validation_batches
from avidity.strategies.si_enas.evaluator.weights import SharedWeights
from avidity.strategies.si_enas.evolution import Child
from avidity.strategies.sizing import SizingRules, muon_rate_for
from avidity.strategies.splits import search_split
from avidity.training.job import Job, Weights
from avidity.training.loop import Batches
from avidity.training.recipe import Recipe
from avidity.training.sampled import SampledStore, predict_together
from avidity.training.trainer import Trainer

NODES, FRAME, VALIDATION_IMAGES, OWN_STEPS = 5, Frame(16, 32, stem_stride=2), 1024, 8
STORES = ["parents", "uniform", "offspring"]


class Experiment:
    def __init__(self, trainer: Trainer, count: int, seed: int) -> None:
        self.trainer, self.data, self.rng = trainer, trainer.data, Random(seed)
        # Cells that draw on all seven operations are much alike, so each parent draws on only one to three.
        choices = (self.rng.sample(CELL_OPERATIONS, self.rng.randint(1, 3)) for _ in range(count))
        self.parents = [random_cells(NODES, operations, self.rng) for operations in choices]
        self.offspring: list[Cells] = []
        while len(self.offspring) < count:
            if (child := crossover(*self.rng.sample(self.parents, 2), self.rng)[0]) not in self.parents:
                self.offspring.append(child)
        self.template = decode_cells(CellGenome(self.parents[0], FRAME), self.data.task)
        self.stacks = [replace(self.template, cells=cells) for cells in self.offspring]
        self.split = search_split(self.data, True, VALIDATION_IMAGES / len(self.data.split(0).training))
        self.recipe = Recipe(64, muon_rate=muon_rate_for(len(self.data.labels)), **SizingRules.optimiser)

    def train(self, stack: Stack, split: Split, steps: int, seed: int, weights: Weights | None = None) -> np.ndarray:
        """Return an offspring's accuracy and smooth score after training on its own."""
        recipe = replace(self.recipe, span=(0.5, 1.0)) if weights else self.recipe
        job = Job(stack, recipe, split, Allowance(steps), seed=seed, initial_weights=weights)
        return self._scores([self.trainer.run(job).predictions(["plain"])], split)[:, 0]

    def stores(self, draw: Callable[[], Cells], lengths: Sequence[int]) -> Iterator[tuple[int, SharedWeights]]:
        """Train one store on the cells that `draw` gives, and yield it after each of those numbers of steps.

        As in a search, the learning rate falls over the whole training, so earlier scores are taken at a higher one.
        """
        make = partial(SampledStore, dropout=0, recipe=self.recipe, hardware=self.trainer.hardware)
        weights, images = SharedWeights(self.template, make, carry=True), self.trainer.images.at(self.template.input)
        batches = Batches(self.trainer.epoch(self.split), self.recipe.batch_size)
        for step in range(max(lengths)):
            stack, rows = replace(self.template, cells=draw()), next(batches)
            rate = self.recipe.rate_factor(step / max(lengths))
            weights.store_of(stack.cells).train(stack, images[rows], self.trainer.labels[rows], self.data.target, rate)
            if step + 1 in lengths:
                yield step + 1, weights

    def inherited(self, store: SampledStore, individuals: Sequence[Cells]) -> np.ndarray:
        """Return each one's accuracy and smooth score, as a search measures them."""
        stacks = [replace(self.template, cells=cells) for cells in individuals]
        batches = validation_batches(torch.from_numpy(self.split.scoring))
        return self._scores(torch.cat(predict_together(self.trainer, store.nodes, (stacks, batches)), 1), self.split)

    def with_own_statistics(self, store: SampledStore) -> np.ndarray:
        """The same for the offspring, but normalised by statistics of eight training batches."""
        images = self.trainer.images.at(self.template.input)
        batches = [images[rows].float() for rows in self.trainer.epoch(self.split)[:512].split(64)]
        networks = (store.nodes.cut_out(stack, batches) for stack in self.stacks)
        outcomes = (self.trainer.examine(network, self.split.scoring, ["plain"], 64) for network in networks)
        return self._scores([outcome.predictions(["plain"]) for outcome in outcomes], self.split)

    def carrying(self, weights: SharedWeights, count: int = 20) -> list[tuple[float, float]]:
        """Return mutants' accuracies with and without carrying weights, where that makes a difference."""
        store, pairs = weights.store_of(self.parents[0]), []
        saved = {name: tensor.clone() for name, tensor in store.nodes.state_dict().items()}
        for parent in self.parents * 20:
            cells, exchange = exchange_mutation(parent, self.rng)
            weights.hand_down(dict.fromkeys(self.parents, 0.0), [Child(cells, parent, exchange)])
            if any(not tensor.equal(saved[name]) for name, tensor in store.nodes.state_dict().items()):
                carried = self.inherited(store, [cells])[0, 0]
                store.nodes.load_state_dict(saved)
                pairs.append((carried, self.inherited(store, [cells])[0, 0]))
            if len(pairs) == count:
                break
        return pairs

    def _scores(self, predictions: Sequence, split: Split) -> np.ndarray:
        target, labels = self.data.target, self.data.labels[split.scoring]
        measures = target.score, target.smooth_score
        return np.array([[measure(np.asarray(own), labels) for own in predictions] for measure in measures])


def correlations(scores: np.ndarray, truth: np.ndarray, sizes: np.ndarray) -> list[str]:
    """Return Spearman's correlation with its 95% interval, and the partial one with the sizes held fixed."""

    def spearman(first: np.ndarray, second: np.ndarray) -> float:
        return spearmanr(first, second).statistic

    def without_size(values: np.ndarray) -> np.ndarray:
        return rankdata(values) - np.polyval(np.polyfit(rankdata(sizes), rankdata(values), 1), rankdata(sizes))

    options = {"paired": True, "vectorized": False, "method": "percentile", "n_resamples": 1000, "rng": 0}
    low, high = bootstrap((scores, truth), spearman, **options).confidence_interval
    fixed = "" if scores is sizes else f"{np.corrcoef(without_size(scores), without_size(truth))[0, 1]:.2f}"
    return [f"{spearman(scores, truth):.2f} ({low:.2f} to {high:.2f})", fixed]


def separate_accuracies(experiment: Experiment, args: argparse.Namespace) -> np.ndarray:
    key = f"{Path(args.data).name}, {args.networks} networks, {args.steps} steps, seed {args.seed}"
    known = json.loads(args.cache.read_text()) if args.cache and args.cache.exists() else {}
    found = known.setdefault(key, [])
    for stack in experiment.stacks[len(found) :]:
        found.append([experiment.train(stack, experiment.data.split(0), args.steps, seed)[0] for seed in (0, 1)])
        if args.cache:
            args.cache.write_text(json.dumps(known))
    return np.array(found).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--networks", type=int, default=30)
    parser.add_argument("--steps", type=int, default=300, help="of each network's separate training")
    parser.add_argument("--store-steps", type=int, nargs="+", default=[250, 1000, 3000], help="when to score")
    parser.add_argument("--stores", nargs="*", choices=STORES, default=STORES, help="what trains the store")
    parser.add_argument("--short-steps", type=int, nargs="*", default=[8, 25], help="of short trainings from scratch")
    parser.add_argument("--cache", type=Path, help="a file that keeps the separate trainings' accuracies")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    settings = resolve_settings(strategy="si-enas", steps=10**6, seed=args.seed)
    with open_engine(args.data, settings, args.device) as (_, _, trainer), trainer.seeded(args.seed):
        experiment = Experiment(trainer, args.networks, args.seed)
        twice = separate_accuracies(experiment, args)
        truth, sizes = twice.mean(0), np.array([cost_of(stack).multiply_adds for stack in experiment.stacks])
        compare, rng = partial(correlations, truth=truth, sizes=sizes), experiment.rng
        print(f"{this_machine(args.device)}; {vars(args)}")
        print(f"The networks reach {truth.min():.1%} to {truth.max():.1%} on their own.\n")
        header = ["Predictor", "Spearman, 95% interval", "With multiply-adds held fixed"]
        noise = ["One training, against the other", *correlations(*twice, sizes)]
        rows = [noise, ["Multiply-adds", *compare(sizes)]]
        for steps in args.short_steps:
            smooth = np.array([experiment.train(stack, experiment.split, steps, 2)[1] for stack in experiment.stacks])
            rows.append([f"{steps} steps from scratch, smooth", *compare(smooth)])
        print_markdown(header, *rows)
        draws = {
            "parents": partial(rng.choice, experiment.parents),
            "offspring": partial(rng.choice, experiment.offspring),
            "uniform": partial(random_cells, NODES, CELL_OPERATIONS, rng),
        }
        for name in args.stores:
            rows = []
            for steps, weights in experiment.stores(draws[name], args.store_steps):
                accuracy, smooth = experiment.inherited(
                    store := weights.store_of(experiment.parents[0]), experiment.offspring
                )
                rows += [[f"{steps} steps, accuracy", *compare(accuracy)], [f"{steps} steps, smooth", *compare(smooth)]]
            own_steps = experiment.split, OWN_STEPS, args.seed, store.nodes.state_dict()
            tuned = np.array([experiment.train(stack, *own_steps)[1] for stack in experiment.stacks])
            rows.append(["Then statistics of training batches", *compare(experiment.with_own_statistics(store)[1])])
            rows.append([f"Then {OWN_STEPS} steps of its own", *compare(tuned)])
            parents = experiment.inherited(store, experiment.parents)[0]
            print(f"Store of {name}: parents average {parents.mean():.1%}, and offspring {accuracy.mean():.1%}.\n")
            print_markdown(header, *rows)
            if name == "parents" and (pairs := experiment.carrying(weights)):
                carried, left = map(fmean, zip(*pairs, strict=True))
                print(
                    f"{len(pairs)} mutants with an untrained entry: {carried:.1%} with carrying, {left:.1%} without.\n"
                )


if __name__ == "__main__":
    main()
