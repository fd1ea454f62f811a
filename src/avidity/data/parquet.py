"""Reads Parquet files in Hugging Face's layout: an image column of {bytes, path}, and class names in the schema."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from avidity.data.columns import Table, is_label_heading, table_parts
from avidity.data.files import ImageFile
from avidity.data.folders import is_clutter
from avidity.data.images import LabelledImages, Pace, Pacer, reading
from avidity.data.parts import Part, Source, parts_named
from avidity.data.scratch import Spool
from avidity.errors import AvidityError, some
from avidity.settings import DataSettings
from avidity.task import Label

_BATCH_ROWS = 64
_ADVICE = "It is not a whole Parquet file; download it again."


def parquet_parts(root: Path, shards: Sequence[Path], settings: DataSettings, pace: Pace) -> Source:
    """Return the splits of a Parquet data set.

    A shard's split comes from its own name or its folder's: data/train-00000-of-00002.parquet, or train/0000.parquet.
    """
    named: dict[Part | None, list[Path]] = {}
    folders = {shard: shard.parent.name if shard != root else "" for shard in shards}
    by_stem, by_folder = parts_named({shard.stem for shard in shards}), parts_named(set(folders.values()))
    for shard in shards:
        named.setdefault(by_stem.get(shard.stem) or by_folder.get(folders[shard]), []).append(shard)
    if None in named and len(named) > 1:
        raise AvidityError(f"It is unclear which part {named[None][0]} is. Put train, validation or test in its name.")
    if scattered := next((files for files in named.values() if len({shard.parent for shard in files}) > 1), None):
        parents = sorted({str(shard.parent) for shard in scattered})
        raise AvidityError(f"{root} holds several data sets. Give one of their folders: {some(parents)}.")
    if not settings.label:
        _refuse_nested_labels(shards[0])
    # Hugging Face calls a data set's only split train, even if a column divides it.
    if named.keys() <= {None, "train"}:
        return table_parts(read_parquet(shards, pace), settings)

    def load(part: Part) -> LabelledImages:
        parts = table_parts(read_parquet(named[part], pace), settings)
        if len(parts) > 1 or ("test" in parts and part != "test"):
            raise AvidityError(
                f"{named[part][0]} is named as the {part} part, but a column assigns its rows to "
                f"{' and '.join(parts)}. Remove that column, or the parts from the files' names."
            )
        return next(iter(parts.values()))()

    return {part: partial(load, part) for part in named if part}


def _refuse_nested_labels(shard: Path) -> None:
    """Raise if the label column holds lists or records. These are not read, so another column would be used instead."""
    import pyarrow.parquet

    with reading(shard, _ADVICE):
        known = [column for column in pyarrow.parquet.read_schema(shard) if is_label_heading(column.name)]
    if known and all(pyarrow.types.is_nested(column.type) for column in known):
        raise AvidityError(
            f"{shard} has lists or records under {known[0].name}. Give each image one class there, or name another "
            "column with --label."
        )


def find_shards(path: Path) -> list[Path]:
    """Return the Parquet files at `path`, which is a file or a folder to search recursively."""
    found = [path] if path.is_file() else sorted(path.rglob("*.parquet"))
    tables = (file for file in found if file.suffix.lower() == ".parquet")
    return [file for file in tables if not any(map(is_clutter, file.relative_to(path).parts))]


def read_parquet(shards: Sequence[Path], pace: Pace) -> Table:
    """Read Parquet shards into one Table, copying their embedded images to a temporary file."""
    import pyarrow.parquet

    spool, paths, places = Spool(), [], []
    files: list[ImageFile] = []
    columns: dict[str, list[Label]] = {}
    pacer, done = Pacer(pace, len(shards)), 0.0
    for shard in shards:
        with reading(shard, _ADVICE):
            table = pyarrow.parquet.ParquetFile(shard)
            image, plain = _kinds_of_column(shard, table.schema_arrow)
            if files and plain != list(columns):
                raise AvidityError(f"{shard} has other columns than {shards[0]}. Give the files of one data set.")
            names, first = _class_names(table.schema_arrow), len(files)
            for batch in table.iter_batches(_BATCH_ROWS, columns=[image, *plain]):
                for cell in batch[image].to_pylist():
                    content, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
                    places.append(f"{shard}[{len(files) - first}]")
                    paths.append(path or "")
                    if content is None and path:
                        files.append(ImageFile(str(shard.parent / path)))
                    else:
                        files.append(
                            ImageFile(f"{places[-1]}/{path}" if path else places[-1], spool.add(content or b""))
                        )
                for name in plain:
                    columns.setdefault(name, []).extend(
                        _label(cell, names.get(name)) for cell in batch[name].to_pylist()
                    )
                pacer.reached(done := done + len(batch) / table.metadata.num_rows)
    if not files:
        raise AvidityError(f"{shards[0]} has no rows.")
    return Table(str(shards[0]), files, paths, places, columns)


def _kinds_of_column(shard: Path, schema: Any) -> tuple[str, list[str]]:
    """Return the name of the image column, and the names of the columns that could hold labels or groups."""
    from pyarrow import types

    def is_image(kind: Any) -> bool:
        return types.is_binary(kind) or types.is_large_binary(kind) or (types.is_struct(kind) and "bytes" in kind.names)

    images = [column.name for column in schema if is_image(column.type)]
    if len(images) != 1 and "image" not in images:
        raise AvidityError(f"{shard} needs one column of images, as {{bytes, path}}. It has: {some(schema.names)}.")
    plain = [column.name for column in schema if column.name not in images and not types.is_nested(column.type)]
    return "image" if "image" in images else images[0], plain


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Return the class names that Hugging Face's metadata lists for each column of class numbers."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        name: feature["names"] for name, feature in features.items() if isinstance(feature, dict) and "names" in feature
    }


def _label(cell: Any, names: Sequence[str] | None) -> Label:
    """Convert a cell to an integer or a string, or to its class name if `names` is given. A missing cell gives ""."""
    if names and isinstance(cell, int):
        return names[cell] if 0 <= cell < len(names) else ""  # A hidden test label is -1.
    if cell is None or cell != cell:
        return ""
    return int(cell) if type(cell) in (int, float) and cell % 1 == 0 else str(cell)
