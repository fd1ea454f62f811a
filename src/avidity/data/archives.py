"""Lists a .zip or .tar archive as a Folder.

No member is unpacked under its own name, so a crafted name cannot write to another place.
"""

import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from avidity.data.files import ImageFile, is_image_name
from avidity.data.folders import Folder, is_clutter
from avidity.data.images import Pace, Pacer, reading
from avidity.data.limits import MOST_FILE_BYTES, MOST_UNPACKED_BYTES
from avidity.data.parts import parts_named
from avidity.data.scratch import Spool
from avidity.errors import AvidityError

_TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

Members = Iterator[tuple[str, Callable[[], bytes] | None]]
"""The name of each file in an archive, with a function that reads its bytes (None if they were not kept)."""


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *_TAR_ENDINGS))


def list_archive(path: Path, pace: Pace) -> Folder:
    """List the files in a .zip or .tar archive as a Folder, whose images can be read on demand."""
    root = Folder(str(path))
    with reading(path, "Copy it again, or unpack it and give the folder."):
        for name, load in _zip_members(path) if path.suffix.lower() == ".zip" else _tar_members(path, pace):
            steps = [step for step in name.replace("\\", "/").split("/") if step not in ("", ".")]
            if ".." in steps:
                raise AvidityError(f"{path} holds {name}, which leads out of the archive. Pack the folder again.")
            if not steps or any(map(is_clutter, steps)):
                continue
            folder = root
            for step in steps[:-1]:
                folder = folder.folders.setdefault(step, Folder(f"{folder.path}/{step}"))
            if load and is_image_name(name):
                folder.images[steps[-1]] = ImageFile(f"{folder.path}/{steps[-1]}", load)
            else:
                folder.others.append(steps[-1])
    return root


def unwrapped(root: Folder) -> Folder:
    """Return the data set's own folder in an archive, skipping the top-level folders that packing usually adds."""
    filled = [name for name, folder in root.folders.items() if folder.has_images()]
    if len(filled) == 1 and (inner := root.folders[filled[0]]).folders:
        holds_parts = any(inner.folders[name].folders for name in parts_named(inner.folders))
        if holds_parts or not parts_named(filled):
            return unwrapped(inner)
    return root


def _zip_members(path: Path) -> Members:
    # macOS writes names in UTF-8 without setting the flag that says so.
    archive, total = zipfile.ZipFile(path, metadata_encoding="utf-8"), 0
    for member in archive.infolist():
        total = _add_size(path, member.filename, member.file_size, total)
        if not member.is_dir():
            yield member.filename, _link if stat.S_ISLNK(member.external_attr >> 16) else partial(archive.read, member)


def _tar_members(path: Path, pace: Pace) -> Members:
    spool, total, pacer = Spool(), 0, Pacer(pace, path.stat().st_size)
    loads: dict[str, Callable[[], bytes]] = {}
    with path.open("rb") as file, tarfile.open(fileobj=file) as archive:
        for member in archive:
            total = _add_size(path, member.name, member.size, total)
            if member.islnk() or member.issym():
                yield member.name, loads.get(member.linkname, _link)
            elif member.isfile():
                if is_image_name(member.name) and (content := archive.extractfile(member)):
                    loads[member.name] = spool.add(content.read())
                yield member.name, loads.get(member.name)
            pacer.reached(file.tell())
        # tarfile does not notice an archive that was cut off at a header. A complete one ends in blocks of zeros.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends too soon")


def _add_size(path: Path, name: str, size: int, total: int) -> int:
    """Return `total` plus a member's `size`, in bytes. Raise if the member or the archive is too large."""
    if (size > MOST_FILE_BYTES and is_image_name(name)) or total + size > MOST_UNPACKED_BYTES:
        raise AvidityError(
            f"{path} is too large at {name}: an archive may unpack to {MOST_UNPACKED_BYTES >> 30} GiB, and one "
            f"image to {MOST_FILE_BYTES >> 30} GiB. If that is really its size, unpack it and give the folder."
        )
    return total + size


def _link() -> bytes:
    """Raise an error. It is called in place of reading an archive member that is a link."""
    raise ValueError("it is a link; pack the file itself")
