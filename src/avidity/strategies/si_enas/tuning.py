"""The tuned numbers by which SI-ENAS is scaled to a budget. The paper's own numbers are settings."""


class Tuning:
    search_share = 0.35
    """The share of the budget that goes to the search, unless search.share is set."""
    scoring_share = 0.25
    """The share of the search that goes to scoring rather than to training the shared weights."""
    member_epochs = 12
    """Final training has as many members as can get about this many epochs each."""
    widths = (16, 24, 32, 48, 64)
    """The widths to choose from, up to the one that was asked for."""
    resolution = 32
    """The resolution of every size but the one that was asked for."""
    smallest_strided = 24
    """The resolution from which the smaller sizes get a stem with stride 2."""
    search_batch = 64
    steps_for_a_parent = 8
    """The fewest training steps that each parent gets in a generation, on average."""
    smallest_search = 10, 4, 512
    """The generations below which the population shrinks instead, and the fewest individuals and validation images."""
    prediction_cost = 0.15
    """The cost of predicting an image, as a share of the cost of training on it."""
    scoring_speed_ups = 1.5, 5.0
    """How much faster a generation is scored together than one by one: without early dropping, and with it."""
    cutting_out = 0.5, 8
    """With --search-only, the seconds kept back for closing, and the steps for each survivor's statistics."""
    dropping_rounds = ((1 / 8, 1.0), (1 / 4, 0.3), (1 / 2, 0.16), (1.0, 0.08))
    """For each round of early dropping, the share of the images that it ends at and of the networks that take it."""
    fewest_finishers = 3
    """How many networks early dropping scores on all validation images, at the least."""
    scoring_batch = 64, 256
    """The bounds of a validation batch. Each supplies its own normalisation statistics, so it must not be small."""
