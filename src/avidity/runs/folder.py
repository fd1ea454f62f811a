"""The run folder: JSON and safetensors files, each written whole or not at all. docs/run-folder.md has the format."""

import errno
import json
import os
import shlex
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import safetensors.torch
import torch
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from safetensors import SafetensorError
from torch import Tensor

from avidity.errors import AvidityError
from avidity.runs.migrations import FORMAT, check_without_checksum, missing_data_record, upgraded_record, upgraded_trial

_MANIFEST, _JOURNAL, _LOCK = "run.json", "journal.jsonl", ".lock"
MODEL, SUMMARY, SEARCH_STATE, DATA = "model.json", "summary.json", "search.json", "data.json"
FOLDS, CHECKPOINT, STORE = "folds.safetensors", "checkpoint.safetensors", "store.safetensors"
THUMBNAILS, REPORT = "thumbnails.safetensors", "report.html"
_CHECKSUM = "crc32"
_LENGTH_BYTES = 8
"""A safetensors file begins with the length of its JSON header."""

Record = TypeVar("Record")


def weights_file(candidate: int) -> str:
    return f"weights/{candidate}.safetensors"


def held_out_file(candidate: int) -> str:
    return f"held-out/{candidate}.safetensors"


def check_vacant(path: Path) -> None:
    """Raise an error unless the path is free. What a fit left before it wrote its first file does not count."""
    if path.exists() and (not path.is_dir() or set(os.listdir(path)) - {_LOCK, _partial(_MANIFEST)}):  # noqa: PTH208
        run = RunFolder(path)
        cure = f", or go on with it: {run.resume_command}" if run.has(_MANIFEST) else "."
        raise AvidityError(f"{path} already exists, and fit never overwrites. Give --out a new folder{cure}")


class RunFolder:
    """Reads and writes the files of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    @contextmanager
    def create(cls, path: Path, manifest: Mapping[str, Any]) -> Iterator[Self]:
        """Make a new run folder with that manifest, and hold its lock."""
        check_vacant(path)
        run = cls(path)
        with run._writing():
            path.mkdir(parents=True, exist_ok=True)
        with run.locked():
            check_vacant(path)
            run.write_record(_MANIFEST, {"format": FORMAT, **manifest})
            yield run

    @classmethod
    def open(cls, path: Path) -> Self:
        run = cls(path)
        if not run.has(_MANIFEST):
            problem = "is not a run folder" if path.exists() else "does not exist"
            raise AvidityError(f"{path} {problem}. Name the folder that was given to fit as --out.")
        if (version := run.manifest().get("format")) != FORMAT:
            raise AvidityError(f"{path} has format {version}, and this release reads {FORMAT}. Upgrade avidity.")
        return run

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Hold the lock that a writer needs. The system frees it when the process ends, however it ends."""
        lock = FileLock(self.path / _LOCK, blocking=False)
        with self._writing():
            try:
                lock.acquire()
            except Timeout:
                raise AvidityError(f"Another command is writing to {self.path}. Wait for it, or stop it.") from None
        try:
            yield self
        finally:
            lock.release()

    @property
    def resume_command(self) -> str:
        return f"avidity resume {shlex.quote(str(self.path))}"

    def require_model(self) -> None:
        if not self.has(MODEL):
            raise AvidityError(
                f"{self.path} has no model, because its fit has not finished. "
                f"Wait for it or, if it was stopped, go on with: {self.resume_command}"
            )

    def finish(self, summary: Any, living: Collection[int]) -> None:
        """Write the summary, which marks the run as finished. Only then delete what resuming would need."""
        self.write_record(SUMMARY, summary)
        self.keep_weights_of(living)
        self._remove_training_state()

    def reopen(self, manifest: Mapping[str, Any]) -> None:
        """Begin another round, with this manifest."""
        self._remove_training_state()
        self.write_record(_MANIFEST, {"format": FORMAT, **manifest})
        self.remove(SUMMARY)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def manifest(self) -> dict[str, Any]:
        return self.read_record(_MANIFEST, dict[str, Any])

    def members(self) -> list[int]:
        """Return the ids of the trials in the saved model, if there is one."""
        members = self.read_record(MODEL, dict[str, Any])["members"] if self.has(MODEL) else []
        return [member["candidate"] for member in members]

    def write_record(self, name: str, record: Any) -> None:
        self.write(name, json.dumps(_plain(record), indent=1).encode())

    def read_record(self, name: str, kind: type[Record]) -> Record:
        with self._reading(name) as path:
            is_missing = name == DATA and not self.has(DATA)
            images = len(self.read_tensors(FOLDS)["labels"]) if is_missing and self.has(FOLDS) else 0
            record = missing_data_record(images) if is_missing else json.loads(path.read_bytes())
            return TypeAdapter(kind).validate_python(upgraded_record(name, TypeAdapter(dict).validate_python(record)))

    def write_tensors(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        self.write(name, _encode_tensors(tensors))

    def read_tensors(self, name: str) -> dict[str, Tensor]:
        with self._reading(name) as path:
            return _decode_tensors(path.read_bytes())

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def keep_weights_of(self, living: Collection[int]) -> None:
        for path in set(self.path.glob("weights/*.safetensors")) - {self.path / weights_file(kept) for kept in living}:
            path.unlink()

    def append_to_journal(self, record: Any) -> None:
        with self._writing(), (self.path / _JOURNAL).open("ab") as journal:
            journal.write(json.dumps(_plain(record)).encode() + b"\n")

    def journal(self) -> list[dict[str, Any]]:
        with self._reading(_JOURNAL):
            return [upgraded_trial(json.loads(line)) for line in self._journal_lines()]

    def cut_journal(self, count: int | None = None) -> None:
        """Keep only the journal's first `count` lines or, by default, all that are complete."""
        with self._writing(), (self.path / _JOURNAL).open("ab") as journal:
            journal.truncate(sum(len(line) + 1 for line in self._journal_lines()[:count]))

    def _journal_lines(self) -> list[bytes]:
        # A line counts once its newline is written, so one that a crash cut short is left out.
        return (self.path / _JOURNAL).read_bytes().split(b"\n")[:-1] if self.has(_JOURNAL) else []

    def _remove_training_state(self) -> None:
        for path in (self.path / CHECKPOINT, self.path / STORE, *self.path.rglob(_partial("*"))):
            path.unlink(missing_ok=True)

    def write(self, name: str, content: bytes) -> None:
        """Write a file whole or not at all. Only the report may be written without holding the lock."""
        target = self.path / name
        partial = target.with_name(_partial(target.name + f".{os.getpid()}" * (name == REPORT)))
        try:
            with self._writing():
                target.parent.mkdir(exist_ok=True)
                with partial.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(target)
        finally:
            with suppress(OSError):
                partial.unlink()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Make room" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Make it writable"
            cure = f"What was saved is intact. {remedy}, then go on with: {self.resume_command}"
            cure = cure if self.has(_MANIFEST) else "Give --out a new folder on a writable disk with room."
            raise AvidityError(f"Cannot write to {self.path}: {error.strerror}. {cure}") from None

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path / name
        except (OSError, ValueError, SafetensorError) as error:
            cause = str(error).splitlines()[0]
            raise AvidityError(f"{self.path / name} is missing or damaged ({cause}). Copy the run again.") from None


def _encode_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Return a safetensors file with a checksum in its metadata, since the format has none of its own."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, {_CHECKSUM: _checksum(plain)})


def _decode_tensors(content: bytes) -> dict[str, Tensor]:
    """Return the tensors of a safetensors file. Damage raises ValueError or SafetensorError."""
    tensors = safetensors.torch.load(content)
    # The library gives metadata only for a path, and by now that may lead to a newer file.
    header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")])
    if (expected := (header.get("__metadata__") or {}).get(_CHECKSUM)) is None:
        check_without_checksum(tensors)
    elif expected != _checksum(tensors):
        raise ValueError("its checksum does not match")
    return tensors


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    """Return a CRC-32 of each contiguous tensor's name, type, shape and bytes, in the order of the names."""
    crc = 0
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        if tensor.numel():
            # A lone element may have any stride, which flatten() would keep and view() refuse.
            crc = zlib.crc32(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def _partial(name: str) -> str:
    return f".{name}.partial"


def _plain(record: Any) -> Any:
    # Pydantic's own JSON mode fails on the bytes of a file name that are no text.
    return json.loads(json.dumps(TypeAdapter(Any).dump_python(record)), parse_constant=lambda _: None)
