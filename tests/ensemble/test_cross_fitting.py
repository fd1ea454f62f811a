import numpy as np

from avidity.engine import HeldOut
from avidity.ensemble.selection import Candidate, Selector, cross_fit_parts
from avidity.task.classification.target import Classification


def test_no_image_is_scored_by_weights_that_were_chosen_on_it():
    rows = np.arange(200)
    labels, is_telling = rows % 2, cross_fit_parts(rows)[0]
    # The networks differ only on one fifth of the images, where the second is confidently wrong.
    first = np.where(np.eye(2, dtype=bool)[labels], 0.8, 0.2).astype(np.float32)
    second = np.where(is_telling[:, None], np.where(first > 0.5, 0.01, 0.99), first).astype(np.float32)
    candidates = [Candidate(number, "chain", HeldOut(rows, own)) for number, own in enumerate((first, second))]
    (blend,), _, estimate = Selector(Classification(range(2)), labels, rows).choose(candidates)
    assert list(blend.weights) == [0]
    assert estimate.measured_accuracy == 0.8
