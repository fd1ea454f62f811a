"""Times the scoring of SI-ENAS's generations, in a real search with 25 parents, against scoring each in turn.

The middle columns say how many times as fast each way is. A search without early dropping scores the parents first,
since Algorithm 1 needs their fitness to make the offspring. No test part is read.
"""

import argparse
import time
from dataclasses import replace

import torch
from bench_trials import open_trials
from results import this_machine
from table import print_markdown

from avidity.search.progress import Observer
from avidity.search.si_enas.evolution import evolve, initial_population
from avidity.search.si_enas.exam import Exam
from avidity.search.si_enas.habitat import TrainingHabitat
from avidity.search.si_enas.plan import make_plan
from avidity.settings import resolve_settings


def score_in_turn(template, store_of, batches, objective, poll, individuals) -> list[float]:
    """The reference, which shares nothing between individuals."""
    truth, scores = torch.cat([labels for _, labels in batches]).cpu().numpy(), []
    for one in individuals:
        votes = torch.cat(poll(store_of(one), [replace(template, cells=one)], [rows for rows, _ in batches]), 1)[0]
        scores.append(objective.score(votes.cpu().numpy(), truth))
    return scores


class TimedHabitat(TrainingHabitat):
    timed_generations: list[int]
    rows: list[list[str]]

    def fitness(self, individuals):
        if self.state.generation in self.timed_generations:
            self.rows.append(self._compare(individuals))
        return super().fitness(individuals)

    def _compare(self, individuals) -> list[str]:
        parents = individuals[: len(individuals) // 2]
        setting = self.template, self.weights.store_of, self.exam.batches, self._trials.objective, self.exam.poll
        ordered, early = Exam(*setting), Exam(*setting)
        reference, in_turn = timed(lambda: score_in_turn(*setting, individuals))
        together, together_seconds = timed(lambda: Exam(*setting).exact(individuals))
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
    with open_trials(args.data, settings, args.device) as trials:
        plan = make_plan(trials.worker, trials.budget, settings, ())
        used = plan.settings.changed(validation_share=args.validation / len(trials.data.split(0).training))
        founders = initial_population((), used, trials.rng("founders"))
        habitat = TimedHabitat(trials, replace(plan, settings=used, search=150 * count), founders, Observer())
        habitat.timed_generations, habitat.rows = args.generations, []
        evolve(founders, habitat, used)
    print(f"{this_machine(args.device)}; {vars(args)}\n")
    header = ["Generation", "Distinct parents", "Distinct of 50", "In turn, s", "Exact, all 50 together"]
    header += ["Exact, parents first", "Dropping early", "Exact is equal", "Rank of early dropping's best"]
    print_markdown(header, *habitat.rows)


if __name__ == "__main__":
    main()
