import numpy as np
import pytest
from sklearn import metrics

from avidity.task import Scored
from avidity.task.classification.target import Classification
from avidity.task.intervals import with_intervals
from avidity.task.metrics import mean
from avidity.task.multilabel.target import Multilabel
from avidity.task.ordinal.target import Ordinal
from avidity.task.regression.scale import Scale
from avidity.task.regression.target import Regression


def classified(classes, images=300, seed=0, decimals=6):
    rng = np.random.default_rng(seed)
    labels = np.r_[np.arange(classes), rng.geometric(1.5 / classes, images - classes).clip(max=classes) - 1]
    odds = np.exp(rng.normal(size=(images, classes)) + 1.5 * np.eye(classes)[labels]).round(decimals) + 0.1
    return (odds / odds.sum(1, keepdims=True)).astype(np.float32), labels


def weighted(target, predictions, labels):
    weights = np.random.default_rng(1).exponential(size=len(labels))
    found = target.measure(predictions, labels, weights[:, None])
    return {name: values[0] for name, values in found.items()}, {"sample_weight": weights}


@pytest.mark.parametrize(("classes", "decimals"), [(2, 6), (2, 0), (3, 0), (12, 6)])
def test_a_classifiers_metrics_are_scikit_learns(classes, decimals):
    probabilities, labels = classified(classes, decimals=decimals)
    found, weights = weighted(Classification(range(classes)), probabilities, labels)
    answers, scores = probabilities.argmax(1), probabilities[:, 1] if classes == 2 else probabilities
    expected = {
        "auc": metrics.roc_auc_score(labels, scores, multi_class="ovr", **weights),
        "macro_f1": metrics.f1_score(labels, answers, average="macro", **weights),
        "kappa": metrics.cohen_kappa_score(labels, answers, **weights),
    }
    if classes == 2:
        expected["specificity"], expected["sensitivity"] = metrics.recall_score(
            labels, answers, average=None, **weights
        )
    if classes == 12:
        expected["top_5_accuracy"] = metrics.top_k_accuracy_score(labels, scores, k=5, **weights)
    assert found == pytest.approx(expected)


def test_the_table_of_classes_and_the_confusion_matrix_are_scikit_learns():
    probabilities, labels = classified(4)
    _, details = Classification("abcd").evaluate(Scored(probabilities, labels, np.arange(300)))
    assert details["confusion"] == metrics.confusion_matrix(labels, probabilities.argmax(1)).tolist()
    table = [[row[key] for row in details["classes"]] for key in ("precision", "recall", "f1", "images")]
    assert np.allclose(table, metrics.precision_recall_fscore_support(labels, probabilities.argmax(1)))


def test_grades_have_a_quadratic_kappa_and_an_error_in_their_own_numbers():
    (probabilities, labels), grades = classified(4), np.array([0, 1, 5, 10])
    target = Ordinal(list(map(str, grades)))
    (found, weights), answers = weighted(target, probabilities, labels), target.decide(probabilities)
    assert found["kappa"] == pytest.approx(metrics.cohen_kappa_score(labels, answers, weights="quadratic", **weights))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(grades[labels], grades[answers], **weights))


def test_the_metrics_of_labels_are_scikit_learns_on_the_known_cells():
    rng = np.random.default_rng(0)
    labels = (rng.random((200, 3)) < [0.1, 0.5, 0.3]).astype(np.float32)
    probabilities = (0.3 * labels + 0.7 * rng.random((200, 3))).round(1).astype(np.float32)
    target = Multilabel("abc").with_thresholds((0.35, 0.45, 0.55))
    given = np.r_[labels, np.full((50, 3), np.nan, np.float32)]
    found, weights = weighted(target, np.r_[probabilities, probabilities[:50]], given)
    weights = {"sample_weight": weights["sample_weight"][:200], "average": "macro"}
    assert found == pytest.approx(
        {
            "mean_average_precision": metrics.average_precision_score(labels, probabilities, **weights),
            "auc": metrics.roc_auc_score(labels, probabilities, **weights),
            "macro_f1": metrics.f1_score(labels, probabilities > target.thresholds, **weights),
        }
    )


def test_the_metrics_of_numbers_are_scikit_learns():
    labels, noise = np.random.default_rng(0).normal(size=(2, 100, 2)) * [1, 50]
    values = labels + noise / 2
    target = Regression("ab", [Scale.of(column) for column in labels.T])
    found, weights = weighted(target, np.c_[values, values - 1, values + 1], labels)
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(labels, values, **weights))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(labels, values, **weights))
    assert found["r2"] == pytest.approx(metrics.r2_score(labels, values, **weights))


def test_the_loss_for_auc_is_one_minus_the_auc():
    probabilities, labels = classified(3)
    losses = Classification("abc", metric="auc").losses(probabilities, labels)
    assert 1 - losses.mean() == pytest.approx(metrics.roc_auc_score(labels, probabilities, multi_class="ovr"))


@pytest.mark.parametrize("group_size", [1, 10])
def test_intervals_hold_the_true_value_95_times_in_100_also_where_groups_err_together(group_size):
    rng, groups = np.random.default_rng(0), np.arange(200) // group_size

    def interval():
        errors = rng.normal(size=200)[groups]
        scored = Scored(errors, np.zeros(200), groups)
        return with_intervals(lambda own, _, weights: {"rmse": mean(own**2, weights) ** 0.5}, scored)["rmse"].interval

    assert 0.9 <= np.mean([low < 1 < high for low, high in (interval() for _ in range(200))]) <= 0.99


def test_a_perfect_score_still_has_an_interval_and_an_undefined_one_is_none():
    labels = np.arange(30) % 2
    figures = Classification("ab").figures(Scored(np.eye(2)[labels], labels, np.arange(30)))
    assert figures["auc"].interval == pytest.approx((0.886, 1), abs=1e-3)
    rare = (np.arange(30) < 2).astype(int)
    figures = Classification("ab").figures(Scored(np.eye(2)[rare], rare, np.arange(30)))
    assert figures["sensitivity"].interval == pytest.approx((0.342, 1), abs=1e-3)
    assert Classification("ab").figures(Scored(np.eye(2)[labels], labels * 0, np.arange(30)))["auc"].value is None
