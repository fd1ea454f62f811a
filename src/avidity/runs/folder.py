"""The run folder: JSON and safetensors files, each written whole or not at all. docs/run-folder.md has the format."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import safetensors.torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from torch import Tensor

from avidity.errors import AvidityError

FORMAT = 1
_MANIFEST, _JOURNAL = "run.json", "journal.jsonl"
MODEL, SUMMARY, SEARCH_STATE, FOLDS = "model.json", "summary.json", "search.json", "folds.safetensors"

Record = TypeVar("Record")


def weights_file(candidate: int) -> str:
    return f"weights/{candidate}.safetensors"


def held_out_file(candidate: int) -> str:
    return f"held-out/{candidate}.safetensors"


def check_vacant(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise AvidityError(f"{path} already exists, and fit never overwrites. Give --out a new folder.")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def create(cls, path: Path, manifest: Mapping[str, Any]) -> Self:
        check_vacant(path)
        run = cls(path)
        with run._writing():
            path.mkdir(parents=True, exist_ok=True)
            # Of two commands that both found the folder vacant, only one can create the journal.
            (path / _JOURNAL).touch(exist_ok=False)
        run.write_record(_MANIFEST, {"format": FORMAT, **manifest})
        return run

    @classmethod
    def open(cls, path: Path) -> Self:
        run = cls(path)
        if not run.has(_MANIFEST):
            problem = "is not a run folder" if path.exists() else "does not exist"
            raise AvidityError(f"{path} {problem}. Name the folder that was given to fit as --out.")
        if (version := run.manifest().get("format")) != FORMAT:
            raise AvidityError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade avidity.")
        return run

    def require_model(self) -> None:
        if not self.has(MODEL):
            raise AvidityError(
                f"{self.path} has no model, because its fit has not finished. "
                "Wait for it or, if it was stopped, fit again into a new folder."
            )

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def manifest(self) -> dict[str, Any]:
        return self.read_record(_MANIFEST, dict[str, Any])

    def write_record(self, name: str, record: Any) -> None:
        self._write(name, json.dumps(_plain(record), indent=1).encode())

    def read_record(self, name: str, kind: type[Record]) -> Record:
        with self._reading(name) as path:
            return TypeAdapter(kind).validate_python(json.loads(path.read_bytes()))

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        self._write(name, safetensors.torch.save({key: tensor.contiguous() for key, tensor in tensors.items()}))

    def read_tensors(self, name: str) -> dict[str, Tensor]:
        with self._reading(name) as path:
            return safetensors.torch.load(path.read_bytes())

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def append_to_journal(self, record: Any) -> None:
        with self._writing(), (self.path / _JOURNAL).open("ab") as journal:
            journal.write(json.dumps(_plain(record)).encode() + b"\n")

    def journal(self) -> list[dict[str, Any]]:
        with self._reading(_JOURNAL) as path:
            # A line counts once its newline is written, so one that a crash cut short is left out.
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]

    def _write(self, name: str, content: bytes) -> None:
        target = self.path / name
        partial = target.with_name(f".{target.name}.partial")
        with self._writing():
            target.parent.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AvidityError(
                f"Cannot write to {self.path}: {error.strerror}. Give --out a new folder on a writable disk with room."
            ) from None

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (OSError, ValueError, SafetensorError) as error:
            cause = str(error).splitlines()[0]
            raise AvidityError(f"{self.path / name} is missing or damaged ({cause}). Copy the run again.") from None


def _plain(record: Any) -> Any:
    return TypeAdapter(Any).dump_python(record, mode="json")
