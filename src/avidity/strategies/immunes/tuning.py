"""The tuned numbers by which ImmuNES is scaled to a budget. The paper's own numbers are settings."""


class Tuning:
    search_share = 0.35
    """The share of the budget that goes to the search, unless search.share is set."""
    member_epochs = 8
    """Final training has as many members as can get about this many epochs each."""
    most_work = 5_000_000_000
    """The most work that a network may have where there is no budget. It bounds the memory."""
    work_range = 3
    """With a budget, a network may have this many times the work of a typical one."""
    stem_widths = (16, 24, 32, 40, 48, 64, 80, 96)
    """The widths to choose from, up to the one that was asked for."""
    resolution = 32
    """The highest resolution that is used with a budget."""
    smallest_strided = 24
    """The resolution from which the smaller sizes get a stem with stride 2."""
    fewest_members = 2
    """The method delivers an ensemble, even where the budget would suit one network better."""
    ample_trials = 300
    """Where members are widened, the search runs at a width at which it could train this many networks amply."""
    noise_on_one_node = 10
    """Where a mutation changes one node, its noise is this many times the paper's, which seldom changes any one."""
    cost_power = 0.2
    """A trial's steps fall with this power of its network's work. Equal work would favour small networks too much."""
    longest_trial = 1.5
    """The most steps that a cheap network gets, relative to a typical one."""
    trial_batch = 64
    """The batch size of a short trial, and that at which steps are timed."""
    trial_overhead = 1.15
    """A trial's whole cost, with setting up and scoring, relative to that of its steps."""
    trial_rate = 0.15
    """Muon's learning rate in a trial. It is high because a trial has few steps."""
    trial_sizes = ((12, 40), (24, 120), (120, 200))
    """Targets for the number of trials and the steps of each, which a growing budget meets in this order."""
    typical_phases = 5
    """The growth phases of a typical search. The paper's best network grew five layers."""
    typical_generations = 3
    """The generations in each of those phases."""
    founders_share = 0.3
    """The share of a short search's trials that goes to random networks of any depth, of which the best then breed."""
    smallest_population = 3
    smallest_subsets = 5000, 1000
    """The fewest images that a trial trains on, and is scored on, where there are that many."""
