"""Lists a .zip or .tar as a folder. Nothing is unpacked under its own name, so no name can lead anywhere."""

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


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((".zip", *_TAR_ENDINGS))


def list_archive(path: Path, pace: Pace) -> Folder:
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
    """Packing a folder usually puts everything inside one of its name."""
    filled = [name for name, folder in root.folders.items() if folder.has_images()]
    if len(filled) == 1 and (inner := root.folders[filled[0]]).folders:
        holds_parts = any(inner.folders[name].folders for name in parts_named(inner.folders))
        if holds_parts or not parts_named(filled):
            return unwrapped(inner)
    return root


def _zip_members(path: Path) -> Members:
    # macOS writes names in UTF-8 without saying so.
    archive, total = zipfile.ZipFile(path, metadata_encoding="utf-8"), 0
    for member in archive.infolist():
        total = _counted(path, member.filename, member.file_size, total)
        if not member.is_dir():
            yield member.filename, _link if stat.S_ISLNK(member.external_attr >> 16) else partial(archive.read, member)


def _tar_members(path: Path, pace: Pace) -> Members:
    spool, total, pacer = Spool(), 0, Pacer(pace, path.stat().st_size)
    loads: dict[str, Callable[[], bytes]] = {}
    with path.open("rb") as file, tarfile.open(fileobj=file) as archive:
        for member in archive:
            total = _counted(path, member.name, member.size, total)
            if member.islnk() or member.issym():
                yield member.name, loads.get(member.linkname, _link)
            elif member.isfile():
                if is_image_name(member.name) and (content := archive.extractfile(member)):
                    loads[member.name] = spool.add(content.read())
                yield member.name, loads.get(member.name)
            pacer.reached(file.tell())
        # tarfile takes a file that was cut off at a header for a whole one, which ends in blocks of zeros.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise EOFError("it ends too soon")


def _counted(path: Path, name: str, size: int, total: int) -> int:
    if (size > MOST_FILE_BYTES and is_image_name(name)) or total + size > MOST_UNPACKED_BYTES:
        raise AvidityError(
            f"{path} is too large at {name}: an archive may unpack to {MOST_UNPACKED_BYTES >> 30} GiB, and one "
            f"image to {MOST_FILE_BYTES >> 30} GiB. If that is really its size, unpack it and give the folder."
        )
    return total + size


def _link() -> bytes:
    raise ValueError("it is a link; pack the file itself")
