"""The searches on a cheap made-up score."""

import math
from collections import Counter
from itertools import groupby
from statistics import fmean

import pytest

from avidity.errors import AvidityError
from avidity.research import choose, reflect, search

STRATEGIES = ["immunes", "ga", "random"]
LITERAL = {"novel_offspring": False, "distinct_survivors": False, "stop_on_plateau": True, "wide_opening": True}


class Digits:
    """A growing row of digits."""

    def __init__(self):
        self.mutations = []

    def random(self, depth, rng):
        return tuple(rng.random() for _ in range(depth))

    def mutate(self, genome, rate, rng):
        self.mutations.append((genome, rate))
        return tuple(reflect(gene + rng.gauss(0, rate)) for gene in genome)

    def grow(self, genome, rng):
        return (*genome, rng.random())

    def depth(self, genome):
        return len(genome)

    def express(self, genome):
        return tuple(choose(gene, range(10)) for gene in genome)


def score(genome):
    return sum(Digits().express(genome)[:8]) / 72


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_search_spends_its_evaluations_on_new_designs_and_repeats_by_seed(strategy):
    history = search(Digits(), score, 150, strategy, seed=1)
    assert len({Digits().express(one.genome) for one in history}) == len(history) == 150
    assert history == search(Digits(), score, 150, strategy, seed=1) != search(Digits(), score, 150, strategy, seed=2)


def test_evolution_beats_random_search_where_there_is_a_slope():
    def best(strategy):
        runs = (search(Digits(), score, 400, strategy, seed, population=4) for seed in range(3))
        return fmean(max(one.score for one in history) for history in runs)

    assert min(best("immunes"), best("ga")) > best("random")


def test_a_flat_score_walks_through_figure_two_and_stops():
    history = search(Digits(), lambda genome: 0.5, 9999, **LITERAL)
    phases = [(origin, len(list(group))) for origin, group in groupby(one.origin for one in history)]
    phase = [("clone", 36), ("newcomer", 1), ("clone", 39), ("newcomer", 1), ("growth", 39)]
    assert phases == [("founder", 12), ("growth", 36), ("clone", 144), *phase[1:], *phase]


def test_clones_mutate_by_their_parents_affinity_and_newcomers_match_the_mean_depth():
    space = Digits()
    history = search(space, score, 200, **LITERAL)
    assert len(space.mutations) > 100
    assert all(rate == math.exp(-5 * score(genome)) for genome, rate in space.mutations)
    assert len(next(one for one in history if one.origin == "newcomer").genome) == 4


def test_the_ga_draws_its_rates_uniformly_and_has_no_newcomers():
    space = Digits()
    assert "newcomer" not in {one.origin for one in search(space, score, 300, "ga", **LITERAL)}
    assert fmean(rate for _, rate in space.mutations) == pytest.approx(0.125, abs=0.02)


def test_random_search_draws_depths_from_three_to_twelve():
    history = search(Digits(), score, 300, "random")
    assert Counter(len(one.genome) for one in history).keys() == set(range(3, 13))
    assert {one.parent for one in history} == {None}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_search_ends_when_a_small_space_is_used_up(strategy):
    class Tiny(Digits):
        def express(self, genome):
            return choose(genome[0], "abc")

    assert len(search(Tiny(), lambda genome: 0.5, 100, strategy, population=2)) == 3


def test_a_score_in_percent_is_refused():
    with pytest.raises(AvidityError, match=r"0\.\.1"):
        search(Digits(), lambda genome: 93.0, 10)


def test_deep_founders_are_of_any_depth_and_only_the_best_of_them_breed():
    history = search(Digits(), score, 16, deep_founders=10, population=2)
    founders = sorted((one for one in history if one.origin == "founder"), key=lambda one: -one.score)
    assert len(founders) == 10 and len({len(one.genome) for one in founders}) > 3
    assert {one.parent for one in history[10:]} == {one.id for one in founders[:2]}
