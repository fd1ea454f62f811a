"""Does SI-ENAS's inherited fitness rank networks as separate training does? No test part is read.

Random parents train one store. Their offspring, which never train, are scored in it; then each is trained alone from
scratch, and scored on other images. It also scores mutants with and without carrying weights to a moved operation.
"""

import argparse
import sys
from dataclasses import replace
from random import Random
from statistics import fmean

from bench_trials import open_engine
from results import this_machine
from scipy.stats import spearmanr
from table import print_markdown

from avidity.budget import Allowance
from avidity.engine.executor import LocalExecutor
from avidity.models import cost_of
from avidity.models.cells.genome import exchange_mutation
from avidity.settings import resolve_settings
from avidity.strategies.si_enas.evaluator.scorer import GenerationScorer
from avidity.strategies.si_enas.evaluator.store import StoreEvaluator
from avidity.strategies.si_enas.evolution import Child, initial_population, node_inheritance
from avidity.strategies.si_enas.plan import make_plan
from avidity.training.job import Job
from avidity.training.recipe import Recipe
from avidity.training.trainer import Trainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--networks", type=int, default=20)
    parser.add_argument("--store-steps", type=int, default=2500)
    parser.add_argument("--steps", type=int, default=600, help="of each network's separate training")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    table = {"width": 16, "stem_stride": 2, "generations": 1, "population": args.networks, "resampling": 0}
    settings = resolve_settings(strategy="si-enas", steps=10**6, seed=args.seed, si_enas=table)
    with open_engine(args.data, settings, args.device) as (problem, engine, trainer):
        plan, data = make_plan(problem, settings, ()), problem.data
        used, recipe = plan.settings.changed(validation_share=0.1), Recipe(64, muon_rate=plan.search_recipe.muon_rate)
        parents = initial_population((), used, engine.history.rng("founders"))
        plan = replace(plan, settings=used, search=args.store_steps, search_recipe=recipe)
        evaluator = engine.evaluator(StoreEvaluator, plan, parents, problem)
        for rng in evaluator.generations():
            for batch in evaluator.mini_batches():
                evaluator.train(rng.choice(parents), batch)
            break
        fitness = evaluator.scorer.exact(parents)
        # Mates are drawn evenly, so that the offspring span the whole range.
        offspring = node_inheritance(parents * 2, dict.fromkeys(parents, 0.0), used, rng)
        offspring = list({one.cells: one for one in offspring if one.cells not in parents}.values())[: args.networks]
        evaluator.hand_down_weights(fitness, offspring)
        inherited = evaluator.scorer.exact([child.cells for child in offspring])
        print(f"Parents' mean fitness {fmean(fitness.values()):.3f}, offspring's {fmean(inherited.values()):.3f}.")
        compare_carrying(evaluator, trainer, fitness, rng)

        separate, stacks = [], [replace(evaluator.template, cells=one) for one in inherited]
        for stack in stacks:
            job = Job(stack, recipe, data.split(0), Allowance(args.steps), seed=args.seed)
            votes = trainer.run(job).held_out["plain"].numpy()
            separate.append(float((votes.argmax(1) == data.labels[job.split.scoring]).mean()))
            print(f"{inherited[stack.cells]:.4f} {separate[-1]:.4f}", file=sys.stderr)

    rows, sizes = [], [cost_of(stack).multiply_adds for stack in stacks]
    for name, scores in (("Inherited fitness", list(inherited.values())), ("Multiply-adds", sizes)):
        result = spearmanr(scores, separate)
        rows.append([name, f"{result.statistic:.2f} (p = {result.pvalue:.2g})"])
    print(f"{this_machine(args.device)}; {vars(args)}")
    print(f"{len(stacks)} networks reach {min(separate):.3f} to {max(separate):.3f} alone.\n")
    print_markdown(["Predictor", "Rank correlation with separate training"], *rows)


def compare_carrying(evaluator: StoreEvaluator, trainer: Trainer, parents: dict, rng: Random, count: int = 20) -> None:
    """On mutants for which it makes a difference."""

    def score(child: Child) -> float:
        return GenerationScorer(
            evaluator.template,
            evaluator.weights.store_of,
            evaluator.scorer.batches[:4],
            trainer.data,
            LocalExecutor(trainer),
        ).exact([child.cells])[child.cells]

    nodes, pairs = evaluator.weights.store_of(next(iter(parents))).nodes, []
    saved = {name: tensor.clone() for name, tensor in nodes.state_dict().items()}
    for parent in list(parents) * 50:
        cells, exchange = exchange_mutation(parent, rng)
        evaluator.hand_down_weights(parents, [child := Child(cells, parent, exchange)])
        if any(not tensor.equal(saved[name]) for name, tensor in nodes.state_dict().items()):
            carried = score(child)
            nodes.load_state_dict(saved)
            pairs.append((carried, score(child)))
        if len(pairs) == count:
            break
    carried, left = (fmean(scores) for scores in zip(*pairs, strict=True))
    print(f"{len(pairs)} mutants with an untrained entry: {carried:.3f} with carrying, {left:.3f} without.")


if __name__ == "__main__":
    main()
