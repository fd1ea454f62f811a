"""Times the scoring of SI-ENAS's generations, in a real search with 25 parents, against scoring each in turn.

The middle columns say how many times as fast each way is. A search without early dropping scores the parents first,
since Algorithm 1 needs their fitness to make the offspring. No test part is read.
"""

import argparse
import time
from dataclasses import replace

import torch
from bench_trials import open_engine
from results import this_machine
from table import print_markdown

from avidity.settings import resolve_settings
from avidity.strategies.si_enas.evaluator.scorer import GenerationScorer
from avidity.strategies.si_enas.evaluator.store import StoreEvaluator
from avidity.strategies.si_enas.evolution import evolve, initial_population
from avidity.strategies.si_enas.plan import make_plan


def score_in_turn(template, store_of, batches, data, executor, individuals) -> list[float]:
    """The reference, which shares nothing between individuals."""
    scorer, labels = GenerationScorer(template, store_of, batches, data, executor), data.labels[torch.cat(batches)]
    alone = (torch.cat(scorer.predict(store_of(cells), [cells], batches), 1)[0] for cells in individuals)
    return [data.target.score(predictions.numpy(), labels) for predictions in alone]


class TimedEvaluator(StoreEvaluator):
    timed_generations: list[int]
    rows: list[list[str]]

    def fitness(self, individuals):
        if self.state.generation in self.timed_generations:
            self.rows.append(self._compare(individuals))
        return super().fitness(individuals)

    def _compare(self, individuals) -> list[str]:
        parents = individuals[: len(individuals) // 2]
        setting = (
            self.template,
            self.weights.store_of,
            self.scorer.batches,
            self._problem.data,
            self._workspace.executor,
        )
        ordered, early = GenerationScorer(*setting), GenerationScorer(*setting)
        reference, in_turn = timed(lambda: score_in_turn(*setting, individuals))
        together, together_seconds = timed(lambda: GenerationScorer(*setting).exact(individuals))
        exact, ordered_seconds = timed(lambda: ordered.exact(parents) and ordered.exact(individuals))
        raced, early_seconds = timed(lambda: early.first_round(parents) and early.dropping_early(individuals))
        return [
            *map(str, (self.state.generation, len(set(parents)), len(exact))),
            f"{in_turn:.1f}",
            *(f"{in_turn / seconds:.2f}" for seconds in (together_seconds, ordered_seconds, early_seconds)),
            "yes" if reference == [exact[one] for one in individuals] and together == exact else "NO",
            str(1 + sum(score > exact[max(raced, key=raced.get)] for score in exact.values())),
        ]


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--generations", type=int, nargs="+", default=[0, 3, 9], help="which to time")
    parser.add_argument("--validation", type=int, default=2048, help="images")
    parser.add_argument("--literal", action="store_true", help="the paper's operators, with nothing to keep variety")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    count = max(args.generations) + 1
    table = {"width": 16, "stem_stride": 2, "generations": count}
    table |= {"resampling": 0, "distinct_survivors": False} if args.literal else {}
    settings = resolve_settings(strategy="si-enas", steps=10**6, seed=args.seed, si_enas=table)
    with open_engine(args.data, settings, args.device) as (problem, engine, _):
        plan = make_plan(problem, settings, ())
        used = plan.settings.changed(validation_share=args.validation / len(problem.data.split(0).training))
        founders = initial_population((), used, engine.history.rng("founders"))
        evaluator = engine.evaluator(
            TimedEvaluator, replace(plan, settings=used, search=150 * count), founders, problem
        )
        evaluator.timed_generations, evaluator.rows = args.generations, []
        evolve(founders, evaluator, used)
    print(f"{this_machine(args.device)}; {vars(args)}\n")
    header = ["Generation", "Distinct parents", "Distinct of 50", "In turn, s", "Exact, all 50 together"]
    header += ["Exact, parents first", "Dropping early", "Exact is equal", "Rank of early dropping's best"]
    print_markdown(header, *evaluator.rows)


if __name__ == "__main__":
    main()
