"""The weights that an individual trains and is scored on: the paper's node inheritance, or its baseline."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from avidity.models.cells.genome import Cells, Stack
from avidity.models.cells.wiring import Layer, every_layer, moved_layers, wire_one
from avidity.strategies.si_enas.evolution import Child, Fitness
from avidity.training.sampled import SampledStore
from avidity.training.snapshots import Snapshot, nest, unnest

MakeStore = Callable[[Sequence[Layer]], SampledStore]


class SharedWeights:
    """Node inheritance: every network is a subgraph of one store of weights (section IV)."""

    def __init__(self, template: Stack, make_store: MakeStore, *, carry: bool) -> None:
        self._template, self._carry, self._store = template, carry, make_store(every_layer(template))

    def store_of(self, individual: Cells) -> SampledStore:
        return self._store

    def hand_down(self, parents: Fitness, offspring: Sequence[Child]) -> None:
        """Copy an operation's weights along where a mutation moves it to an untrained place (Figure 7)."""
        mutants = [(child.cells, child.exchange) for child in offspring if child.exchange and self._carry]
        wirings = (wire_one(replace(self._template, cells=parent)) for parent in parents if mutants)
        trained = {step.layer.name for wiring in wirings for step in wiring.steps}
        for cells, exchange in mutants:
            for old, new in moved_layers(replace(self._template, cells=cells), exchange):
                if old in trained and new not in trained:
                    self._store.copy_entry(old, new)
                    trained.add(new)

    def keep_only(self, living: Iterable[Cells]) -> None:
        """Do nothing, since shared weights outlive the networks that trained them."""

    def snapshot(self, population: Sequence[Cells]) -> Snapshot:
        return self._store.snapshot()

    def restore(self, population: Sequence[Cells], snapshot: Snapshot) -> None:
        self._store.restore(snapshot)


class BestParentWeights:
    """Section VI-C: each parent has weights of its own, and all offspring copy those of the best."""

    def __init__(self, template: Stack, make_store: MakeStore) -> None:
        self._template, self._make_store = template, make_store
        self._stores: dict[Cells, SampledStore] = {}

    def store_of(self, individual: Cells) -> SampledStore:
        if individual not in self._stores:
            self._stores[individual] = self._make_store(wire_one(replace(self._template, cells=individual)).layers)
        return self._stores[individual]

    def hand_down(self, parents: Fitness, offspring: Sequence[Child]) -> None:
        """Give each new child the best parent's weights. Layers that it lacks start afresh."""
        best = self.store_of(max(parents, key=parents.__getitem__)).nodes.state_dict()
        for child in offspring:
            if child.cells not in parents:
                self.store_of(child.cells).nodes.load_state_dict(best, strict=False)

    def keep_only(self, living: Iterable[Cells]) -> None:
        self._stores = {individual: self.store_of(individual) for individual in living}

    def snapshot(self, population: Sequence[Cells]) -> Snapshot:
        stores = map(self.store_of, dict.fromkeys(population))
        return nest(**{str(rank): store.snapshot() for rank, store in enumerate(stores)})

    def restore(self, population: Sequence[Cells], snapshot: Snapshot) -> None:
        for rank, cells in enumerate(dict.fromkeys(population)):
            self.store_of(cells).restore(unnest(snapshot, str(rank)))


Weights = SharedWeights | BestParentWeights
