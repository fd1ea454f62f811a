import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made import answers, evaluate, read, run_fit, stripes
from PIL import Image

from avidity.errors import AvidityError

X, Y = stripes(12, size=(6, 6))
NAMES = ["007", "Käse, alt", "猫"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my images").mkdir()
    for row, image in enumerate(X):
        Image.fromarray(image).save(tmp_path / "my images" / f"{row}.PNG")
    return tmp_path


def table(folder, top="path,label\n", line='{path},"{label}"\n', bottom="", encoding="utf-8"):
    fields = ({"path": f"my images/{row}.PNG", "row": row, "label": NAMES[y]} for row, y in enumerate(Y))
    lines = (line.format(**one, part="Test" if one["row"] > 8 else "train") for one in fields)
    (folder / "labels.csv").write_bytes((top + "".join(lines) + bottom).encode(encoding))
    return folder / "labels.csv"


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"top": "File Name;LABEL\r\n", "line": "{path};{label}\r\n", "encoding": "utf-8-sig"},
        {"top": "Class\tImage\n", "line": "{label}\t{path}\n"},
        {"top": "Survey, 2026;;\n;;\nid;photo;category\n\n", "line": "{row};{path};{label}\n;;\n", "bottom": "\n\n"},
        {"top": "sep=;\nDatei;Sorte\n", "line": "my images\\{row}.PNG; {label} \n"},
        {"top": "notes;label;file\n", "line": "words " * 60 + ";{label};{path}\n"},
        {"top": "path;label;depth\n;text;mm\n", "line": "{path};{label};{row}\n"},
        {"top": "", "line": '{path}, "{label}"\n'},
        {"top": "Our photos\n", "line": "{label};{path}\n"},
        {"top": ",path,label,,\n", "line": '{row},{path},"{label}",,\n', "bottom": ",path,label,,\n"},
    ],
)
def test_a_table_reads_alike_however_it_was_saved(folder, form):
    data = read(table(folder, **form))
    assert (data.classes, data.labels.tolist()) == (tuple(NAMES), Y.tolist())
    assert np.array_equal(data.store.pixels, X)


@pytest.mark.parametrize("heading", ["split", "Verwendung"])
def test_rows_marked_test_are_never_trained_on(folder, heading):
    path = table(folder, f"path;species;{heading}\n", "{path};{label};{part}\n")
    assert np.array_equal(read(path).store.pixels, X[:9])


def test_a_missing_file_is_left_out_even_in_the_first_row(folder):
    (folder / "my images" / "0.PNG").unlink()
    data = read(table(folder, top=""))
    assert data.labels.tolist() == Y[1:].tolist()
    assert "0.PNG: No such file" in data.record.skipped[0]


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"encoding": "utf-16"}, "Save it as CSV UTF-8"),
        ({"line": "{path},{label}\n"}, "Line 3 .* more cells than its header"),
        ({"bottom": "my images/0.PNG,\n"}, "Line 14 .* has no label"),
        ({"bottom": 'my images/0.PNG,"a\nmy images/1.PNG,b\n'}, "quote .* is not closed"),
        ({"bottom": "my images/0.PNG,#N/A\n"}, "Line 14 .* has no label"),
        ({"bottom": "my images/0.PNG,007.0\n"}, "Line 14 .* Write them alike"),
        ({"line": "{path},n{row}\n"}, "a label of its own"),
        ({"bottom": "Total,12\n"}, "Line 14 .* has 'Total' in place of an image"),
        ({"top": "path;sort;site\n", "line": "{path};{label};a\n"}, "--label: sort, site"),
        ({"top": "path;label;split\n", "line": "{path};{label};{row}\n"}, "Line 2 .* Write train, val or test"),
        ({"line": "elsewhere/{path},a\n"}, "names no image file that exists"),
        ({"top": "path;label;site\n", "line": "{path};;a\n"}, "Line 2 .* has no label"),
        ({"top": "path\n", "line": "{path}\n"}, "has no labels"),
    ],
)
def test_an_unclear_table_is_explained(folder, form, message):
    with pytest.raises(AvidityError, match=message):
        read(table(folder, **form))


def test_a_folder_that_needs_its_table_says_so(folder):
    with pytest.raises(AvidityError, match=r"If labels\.csv holds the labels"):
        read(table(folder).parent)


def test_evaluate_remembers_the_label_column_and_predict_needs_none(folder):
    path = table(folder, "path;sort;site\n", "{path};{label};a\n")
    run_fit(path, folder / "run", steps=30, data={"label": "Sort"})
    assert [one["label"] for one in evaluate(folder / "run", str(path)).classes] == NAMES
    assert answers(folder / "run", table(folder, "", "{path}\n")).argmax(1).tolist() == Y.tolist()


def test_evaluate_counts_the_images_and_groups_that_fit_was_given(folder):
    path = table(folder, "path;label;split\n", "{path};{label};{part}\n", "my images/0.PNG;007;test\n")
    run_fit(path, folder / "run", steps=1, data={"group": r"/(\d)"})
    evaluation = evaluate(folder / "run", str(path))
    assert (evaluation.images, evaluation.seen_images, evaluation.seen_groups) == (4, 1, 2)


def write_shard(path, rows, labels=Y, names=NAMES):
    def encoded(image):
        Image.fromarray(image).save(content := io.BytesIO(), "PNG")
        return {"bytes": content.getvalue(), "path": None}

    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if names else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": list(map(encoded, X[rows])), "label": labels[rows]}, metadata=metadata), path)


@pytest.mark.parametrize("pattern", ["data/{}-0000{}-of-00002.parquet", "default/{}/000{}.parquet"])
def test_hugging_face_shards_give_their_class_names_and_keep_the_test_part_apart(tmp_path, photo_run, pattern):
    write_shard(tmp_path / pattern.format("train", 0), slice(0, 5))
    write_shard(tmp_path / pattern.format("train", 1), slice(5, 9))
    write_shard(tmp_path / pattern.format("test", 0), slice(9, 12), labels=Y * 0 - 1)
    data = read(tmp_path)
    assert (data.classes, data.labels.tolist()) == (tuple(NAMES), Y[:9].tolist())
    assert np.array_equal(data.store.pixels, X[:9])
    assert len(answers(photo_run, tmp_path / pattern.format("test", 0))) == 3
    with pytest.raises(AvidityError, match=r"parquet\[0\] has no label"):
        evaluate(photo_run, str(tmp_path))


def test_one_parquet_file_keeps_its_numbers_and_a_cut_off_one_is_named(tmp_path):
    write_shard(path := tmp_path / "all.parquet", slice(None), labels=Y * 10 - 1, names=None)
    assert read(path).classes == (-1, 9, 19)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(AvidityError, match="not a whole Parquet file"):
        read(path)
