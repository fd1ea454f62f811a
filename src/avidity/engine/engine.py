"""Runs the trials that a strategy proposes, charges them to the budget, and records them in the run folder.

Resuming works in one way. The engine reads the journal back into the history, and the strategy starts again from the
top. A trial that the history already has is not run again, and one that was interrupted continues from its checkpoint.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch

from avidity.budget import Allowance, Budget
from avidity.engine.checkpoints import TrialCheckpoints, last_checkpoint
from avidity.engine.executor import Executor
from avidity.engine.history import History, Round, SearchState, read_journal
from avidity.engine.trial import Proposal, Trial
from avidity.models import Network, cost_of
from avidity.models.graph.genome import Graph
from avidity.models.graph.network import unchanged_weights
from avidity.runs.folder import CHECKPOINT, SEARCH_STATE, RunFolder, held_out_file, weights_file
from avidity.training.job import Job, Outcome, Weights
from avidity.training.snapshots import nest
from avidity.training.trainer import Trainer

Evaluator = TypeVar("Evaluator")


class ReplayError(Exception):
    """A resumed strategy proposes another trial than the journal has, as it may after an upgrade of avidity."""


class Workspace:
    """The trainer, the executor and the run folder, for an evaluator that trains or scores networks itself."""

    def __init__(self, trainer: Trainer, executor: Executor, run: RunFolder) -> None:
        self.trainer, self.executor, self.run = trainer, executor, run
        self.unfinished: tuple[Proposal, Callable[[], Network | None]] | None = None
        """The trial in training and a function that returns its network, which an interrupted run can deliver."""


class Engine:
    """Runs and records one round's trials. Strategies give it proposals, and read the results in `history`."""

    def __init__(self, workspace: Workspace, budget: Budget, current: Round, seed: int) -> None:
        self._workspace, self._run, self._executor, self._budget = workspace, workspace.run, workspace.executor, budget
        self._trials, self._kept = read_journal(self._run), {*current.carried, *self._run.members()}
        self.history = History(self._trials, self._run, current, seed)
        budget.steps_spent = sum(trial.steps for trial in self.history.this_round)
        # The strategy sees the budget as it was when the interrupted trial began, and so proposes that trial again.
        self._checkpoint = last_checkpoint(self._run, current.number, len(self._trials))
        budget.credit = float(self._checkpoint["seconds"] if self._checkpoint else 0)

    def run(self, proposals: Iterable[Proposal], first_id: int | None = None) -> Iterator[Trial]:
        """Yield a trial for each proposal, in order. Workers run ahead, but the journal is the same for any number.

        The trials get the ids from `first_id` on. Those that the history has already are yielded from there.
        """
        waiting, started = iter(proposals), deque[tuple[Proposal, Future[Outcome]]]()
        # The recorded trials come first in zip, so that no proposal is drawn and lost when they run out.
        for trial, proposal in zip([] if first_id is None else self._trials[first_id:], waiting, strict=False):
            if (trial.origin, trial.architecture) != (proposal.origin, proposal.architecture):
                raise ReplayError
            yield trial
        try:
            while True:
                free = self._executor.workers - sum(not future.done() for _, future in started)
                for proposal in islice(waiting, max(free, 0)):
                    started.append((proposal, self._start(proposal, len(started))))
                if not started:
                    return
                if not started[0][1].done():
                    self._executor.wait([future for _, future in started if not future.done()])
                while started and started[0][1].done():
                    proposal, future = started.popleft()
                    yield self._finish(proposal, future)
        finally:
            for _, future in started:
                future.cancel()

    def run_on_demand(self, propose: Callable[[Sequence[Proposal]], Proposal | None]) -> Iterator[Trial]:
        """Call `propose` with the running proposals whenever a worker is free, until nothing is left to run."""
        running: dict[Proposal, Future[Outcome]] = {}
        while True:
            while len(running) < self._executor.workers and (proposal := propose(list(running))):
                running[proposal] = self._start(proposal, len(running))
            if not running:
                return
            self._executor.wait(list(running.values()))
            for proposal in [proposal for proposal, future in running.items() if future.done()]:
                yield self._finish(proposal, running.pop(proposal))

    def record(self, proposal: Proposal, outcome: Outcome | None = None, **results: Any) -> Trial:
        """Add a trial that an evaluator has scored. Give its outcome, or else its `results` as fields of Trial."""
        cost = cost_of(proposal.architecture)
        described = {name: getattr(proposal, name) for name in ("role", "origin", "generation", "lineage", "recipe")}
        trial = Trial(
            id=len(self._trials),
            parent=proposal.parent.id if proposal.parent else None,
            turns=proposal.cycles,
            fold=proposal.split.fold,
            scored_images=len(proposal.split.scoring),
            parameters=cost.parameters,
            multiply_adds=cost.multiply_adds,
            round=self.history.round.number,
            views=proposal.trained_views,
            genome=proposal.genome,
            architecture=proposal.architecture,
            **described,
        )
        trial = replace(trial, **self._save_outcome(trial.id, proposal, outcome) if outcome else results)
        self._run.append_to_journal(trial := replace(trial, budget_left=self._budget.reading()))
        self._trials.append(trial)
        self._budget.steps_spent += trial.steps
        return trial

    def left_before(self, trial_id: int) -> float:
        """Return the budget that was left before that trial, as the journal has it. It is the same after a resume."""
        earlier = self._trials[self.history.round.first_candidate : trial_id]
        seconds = (earlier[-1] if earlier else self.history.round).budget_left or 0.0
        return self._budget.price(self._budget.amount - sum(trial.steps for trial in earlier), seconds)

    def save_search(self, state: SearchState, living: Iterable[int]) -> None:
        """Save where the search stands, and delete the weights of this round's trials that are not `living`."""
        self._run.write_record(SEARCH_STATE, state)
        self._run.keep_weights_of({*living, *self._kept})

    def evaluator(self, make: Callable[..., Evaluator], *arguments: Any) -> Evaluator:
        """Return `make(engine, workspace, *arguments)`, so that the strategy itself never holds a worker."""
        return make(self, self._workspace, *arguments)

    def _start(self, proposal: Proposal, ahead: int) -> Future[Outcome]:
        """Turn a proposal into a job and start it. `ahead` other trials will enter the journal before this one."""
        self._budget.check_deadline()
        assert proposal.allowance
        trial_id, allowance = len(self._trials) + ahead, self._without_head_start(proposal.allowance)
        job = Job(
            *(proposal.architecture, proposal.recipe, proposal.split, allowance),
            *(proposal.views, proposal.early_stopping, proposal.distortions),
            seed=self.history.rng("job", trial_id).getrandbits(32),
            initial_weights=self._inherited_weights(proposal) or proposal.initial_weights,
            teachers=[(teacher.architecture, self.history.weights(teacher)) for teacher in proposal.teachers],
        )
        owner = self.history.round.number, trial_id
        checkpoints = TrialCheckpoints(self._run, self._budget, owner, job, self._checkpoint)
        self._workspace.unfinished, self._checkpoint = (proposal, lambda: checkpoints.network), None
        return self._executor.start(job, checkpoints)

    def _without_head_start(self, allowance: Allowance) -> Allowance:
        """Subtract the time that an interrupted trial has trained from its allowance, and clear the budget's credit."""
        head_start, self._budget.credit = self._budget.credit, 0.0
        if not self._checkpoint:
            return allowance
        # With less time than before, the rest of the schedule still needs some.
        least = min((1 - float(self._checkpoint["progress"][1])) * allowance.seconds, self._budget.seconds_left() / 4)
        return replace(allowance, seconds=max(allowance.seconds - head_start, least))

    def _inherited_weights(self, proposal: Proposal) -> Weights | None:
        parent = proposal.parent
        # A parent that held out another fold has trained on the images that this trial is scored on.
        is_unseen = parent and proposal.split.fold in (None, parent.fold)
        if not parent or not is_unseen or parent.failure or proposal.inheritance == "none":
            return None
        if proposal.inheritance == "overlap":
            return self.history.weights(parent)
        assert isinstance(parent.architecture, Graph) and isinstance(proposal.architecture, Graph)
        return unchanged_weights(parent.architecture, proposal.architecture, self.history.weights(parent))

    def _finish(self, proposal: Proposal, future: Future[Outcome]) -> Trial:
        self._workspace.unfinished = None
        trial = self.record(proposal, future.result())
        self._run.remove(CHECKPOINT)
        return trial

    def _save_outcome(self, trial_id: int, proposal: Proposal, outcome: Outcome) -> dict[str, Any]:
        """Save a network's weights and held-out predictions, and return the fields of its Trial that they decide."""
        results = {"inherited": outcome.inherited, "steps": outcome.steps, "failure": outcome.failure}
        results |= {"images_seen": outcome.steps * proposal.recipe.batch_size, "seconds": round(outcome.seconds, 4)}
        results |= {"training_seconds": round(outcome.training_seconds, 4)}
        if outcome.failure:
            return results
        data, rows = self._workspace.trainer.data, proposal.split.scoring
        predictions, labels = outcome.predictions(proposal.trained_views), data.labels[rows]
        if not (np.isfinite(predictions).all() and all(tensor.isfinite().all() for tensor in outcome.weights.values())):
            return results | {"diverged": True, "failure": "diverged"}
        if outcome.weights:
            self._run.write_tensors(weights_file(trial_id), outcome.weights)
        by_view = {str(view): tensor for view, tensor in outcome.held_out.items()} | {"rows": torch.from_numpy(rows)}
        self._run.write_tensors(held_out_file(trial_id), by_view | nest(distorted=outcome.distorted))
        if not len(rows):
            return results
        score = (data.target.smooth_score if proposal.smooth_score else data.target.score)(predictions, labels)
        return results | {"score": score, "accuracy": data.target.accuracy(predictions, labels)}
