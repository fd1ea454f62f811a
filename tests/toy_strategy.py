"""A strategy from outside the package: three networks, each twice as wide as the best one before it."""

from toy_family import Dense, DenseGenome

from avidity.research import Proposal, Recipe, Strategy


class Widening(Strategy):
    def propose(self, running):
        done, data, budget = self.history.this_round, self.problem.data, self.problem.budget
        if running or len(done) == 3:
            return None
        best = max(reversed(done), key=lambda trial: trial.score, default=None)
        genome = DenseGenome(2 * best.genome.width if best else 4)
        architecture = Dense(data.task.image, genome.width, data.task.target.outputs)
        allowance = budget.allow(budget.left() / (3 - len(done)))
        return Proposal(genome, architecture, Recipe(16), data.split(0), allowance, parent=best)
