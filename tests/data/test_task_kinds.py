import numpy as np
import pytest
from made import blobs, read, save_npz, stripes
from PIL import Image

from avidity import AvidityError

COUNT = 60
FRACTIONS = [round(0.37 * row**1.5, 2) + 0.001 for row in range(COUNT)]
A, B = [row % 2 for row in range(COUNT)], [int(row % 3 == 0) for row in range(COUNT)]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    for row, image in enumerate(stripes(COUNT)[0]):
        Image.fromarray(image).save(folder / f"{row}.png")

    def read_table(columns, delimiter=",", **data):
        rows = [["path", *columns], *zip((f"{row}.png" for row in range(COUNT)), *columns.values(), strict=True)]
        (folder / "t.csv").write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows))
        return read(folder / "t.csv", data=data)

    return read_table


def with_cell(cells, cell):
    return [*cells[:3], cell, *cells[4:]]


@pytest.mark.parametrize(
    ("columns", "options", "kind", "names"),
    [
        ({"age": FRACTIONS}, {}, "regression", ("age",)),
        ({"dose": [0.5, 1.5, 2.5] * 20}, {}, "classification", ("0.5", "1.5", "2.5")),
        ({"count": range(COUNT)}, {"task": "regression"}, "regression", ("count",)),
        ({"x": FRACTIONS, "y": range(COUNT), "z": A}, {"label": "x, y"}, "regression", ("x", "y")),
        ({"id": range(COUNT), "a": A, "b": B, "note": ["ok"] * COUNT}, {}, "multilabel", ("a", "b")),
        ({"cat": A, "dog": [1 - a for a in A]}, {}, "classification", ("cat", "dog")),
        ({"label": ["a;b", "b", ""] * 20}, {"task": "multilabel"}, "multilabel", ("a", "b")),
        ({"label": ["a;b", "b", "c"] * 20}, {"task": "classification"}, "classification", ("a;b", "b", "c")),
        ({"label": ['"a, b;c"', '"a, b"'] * 30}, {"task": "multilabel"}, "multilabel", ("a, b", "c")),
        ({"grade": [10, 2, 0] * 20}, {"task": "ordinal"}, "ordinal", ("0", "2", "10")),
        ({"grade": ["mild", "bad", "no"] * 20}, {"order": "no, mild, bad"}, "ordinal", ("no", "mild", "bad")),
    ],
)
def test_the_task_is_read_from_the_labels(table, columns, options, kind, names):
    data = table(columns, **options)
    assert (data.target.kind, data.classes) == (kind, names)


def test_many_numbers_that_each_recur_stay_classes(table):
    assert len(table({"label": list(range(100, 120)) * 3}).classes) == 20


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"count": [row // 2 for row in range(COUNT)]}, {}, "--task regression or --task classification"),
        ({"label": ["a", "a;b"] * 30}, {}, "Line 3 .* --task multilabel or --task classification"),
        ({"a": A, "b": [1, ""] * 30}, {}, "b holds only 1s and empty cells.* Write 0"),
        ({"label": [1, ""] * 30}, {}, "only 1s and empty cells; write 0"),
        ({"a": A, "b": with_cell(B, -1)}, {}, "Line 5 .* has '-1' under b"),
        ({"age": with_cell(FRACTIONS, "old")}, {}, "Line 5 .* has 'old' under age"),
        ({"age": with_cell(FRACTIONS, "inf")}, {}, "Line 5 .* has 'inf' under age"),
        ({"age": with_cell(FRACTIONS, "")}, {}, "Line 5 .* has no label"),
        ({"age": [2.5] * COUNT}, {"task": "regression"}, "Line 2 .* has 2.5 under age"),
        ({"n": [249, *(f"2.{100 + row}" for row in range(59))]}, {"task": "regression"}, "Line 3 .* of thousands"),
        ({"label": ["a;b", "#N/A"] * 30}, {"task": "multilabel"}, "Line 3 .* has no label"),
        ({"a": A, "age": FRACTIONS}, {"label": "a,age"}, "only a hold 0 and 1"),
        ({"grade": ["mild", "bad"] * 30}, {"task": "ordinal"}, "--order"),
        ({"grade": ["mild", "bad", "no"] * 20}, {"order": "no,bad"}, "lacks the grades mild"),
        ({"a": A, "b": B}, {"task": "classification"}, "Line 4 .* has 0 classes"),
    ],
)
def test_labels_that_are_unclear_or_wrong_get_an_error_with_the_cure(table, columns, options, message):
    with pytest.raises(AvidityError, match=message):
        table(columns, **options)


@pytest.mark.parametrize("write", [lambda v: f"{v:.3f}".replace(".", ","), lambda v: f"{v}%", lambda v: f"{v:E}"])
def test_numbers_may_be_written_as_spreadsheets_write_them(table, write):
    assert table({"age": list(map(write, FRACTIONS))}, ";").labels[:, 0] == pytest.approx(FRACTIONS)


def test_an_empty_cell_is_unknown_and_a_row_may_have_no_label(table):
    labels = table({"a": with_cell(A, ""), "b": B}).labels
    assert np.array_equal(labels[:4], [[0, 1], [1, 0], [0, 0], [np.nan, 1]], equal_nan=True)


def test_folds_have_the_same_spread_of_values_and_of_rare_labels(tmp_path):
    images, rng = stripes(300)[0], np.random.default_rng(0)
    data = read(save_npz(tmp_path / "a.npz", x_train=images, y_train=rng.lognormal(size=300)))
    assert set(np.bincount(data.folds[data.labels[:, 0] > np.quantile(data.labels, 0.9)])) == {6}
    data = read(save_npz(tmp_path / "b.npz", x_train=images, y_train=np.c_[np.arange(300) % 2, np.arange(300) < 10]))
    assert set(np.bincount(data.folds[:10])) == {2}


def test_a_validation_part_of_higher_values_is_held_out_as_it_is(tmp_path):
    images, values = stripes(300)[0], np.linspace(0, 9, 300)
    data = read(
        save_npz(tmp_path / "a.npz", x_train=images[:240], y_train=values[:240], x_val=images[240:], y_val=values[240:])
    )
    assert np.array_equal(np.flatnonzero(data.folds == 0), np.arange(240, 300))


def test_near_copies_stay_together_on_either_side_of_a_strata_edge(tmp_path):
    scenes = (128 + 12 * blobs(100, (32, 32))).clip(0, 250).astype(np.uint8)
    images = np.stack([scenes, scenes + 3], 1).reshape(200, 32, 32)
    # Every tenth pair straddles an edge.
    data = read(save_npz(tmp_path / "a.npz", x_train=images[1:], y_train=np.arange(199) + 0.5))
    assert np.array_equal(data.groups[1::2], data.groups[2::2])


def test_individuals_with_one_value_each_stay_in_one_fold(tmp_path):
    patients = np.arange(240) // 30
    data = read(
        save_npz(tmp_path / "a.npz", x_train=stripes(240)[0], y_train=patients * 1.5, patient_train=patients),
        data={"task": "regression"},
    )
    assert data.folds.min() == 0 and not np.ptp(data.folds.reshape(8, 30), axis=1).any()
