"""A folder or a zip as one read-only tree, whose names ignore letter case."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Literal

from promptmoge.io.reading import reading
from promptmoge.types.exceptions import InputError

MAX_FILES = 2_000_000  # an hour at 60 frames a second, with several files for each
MAX_FOLDER_DEPTH, MAX_ZIP_DEPTH = 32, 3
_MAX_SPOOLED_BYTES, _MAX_EXPANSION = 2**36, 200
_ZIP_SUFFIXES = (".zip", ".r3d")


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class File:
    container: "Folder"
    name: str
    member: tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None

    def __str__(self) -> str:
        return str(self.container.path / self.name)

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name

    def open(self, _mode: Literal["rb"] = "rb", /) -> IO[bytes]:
        return self.member[0].open(self.member[1]) if self.member else Path(str(self)).open("rb")

    def seekable(self) -> IO[bytes]:
        """An open file that seeks quickly, which a zip's member does not; that is copied to a temporary file."""
        with reading(self, "file") as source:
            if self.member is None:
                return self.open()
            info = self.member[1]
            if info.file_size > min(_MAX_SPOOLED_BYTES, max(2**30, _MAX_EXPANSION * info.compress_size)):
                raise InputError(f"unpacks to {info.file_size >> 20} MiB, which is past the limit; unzip it first")
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            return copy


@dataclass(eq=False)
class Folder:
    path: Path  # as shown to the user; it may lead into a zip
    zip_depth: int = 0
    files: dict[str, File] = field(default_factory=dict)  # by lower-case name
    folders: dict[str, "Folder"] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.path)

    def file(self, *names: str) -> File | None:
        """The first of these that is here."""
        return next((self.files[name] for name in names if name in self.files), None)

    def folder(self, *names: str) -> "Folder":
        """The first of these that is here, or an empty one."""
        return next((self.folders[name] for name in names if name in self.folders), Folder(self.path / names[0]))

    def find(self, relative: str) -> File | None:
        *parents, name = (part for part in relative.replace("\\", "/").lower().split("/") if part != ".")
        folder = self
        for parent in parents:
            folder = folder.folder(parent)
        return folder.file(name)

    def walk(self) -> Iterator["Folder"]:
        yield self
        for name in sorted(self.folders):
            yield from self.folders[name].walk()

    @cached_property
    def zips(self) -> list[File]:
        return [file for folder in self.walk() for name, file in folder.files.items() if name.endswith(_ZIP_SUFFIXES)]


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def _check_limits(root: Folder, files: int, depth: int) -> None:
    if files > MAX_FILES or depth > MAX_FOLDER_DEPTH:
        raise InputError(f"{root}: has more than {MAX_FILES:,} files, or folders nested over {MAX_FOLDER_DEPTH} deep")


def _list_folder(path: Path) -> Folder:
    root, files, visited = Folder(path), 0, set()
    pending = [(root, 0)]
    while pending:
        folder, depth = pending.pop()
        _check_limits(root, files, depth)
        if (real := folder.path.resolve()) in visited:  # a link back up
            continue
        visited.add(real)
        with os.scandir(folder.path) as entries:
            for entry in (entry for entry in entries if not is_litter(entry.name)):
                files += 1
                if entry.is_dir():
                    pending.append((folder.folders.setdefault(entry.name.lower(), Folder(Path(entry.path))), depth + 1))
                elif entry.is_file():
                    folder.files[entry.name.lower()] = File(folder, entry.name)
    return root


def unzip(file: File) -> Folder:
    root = Folder(Path(str(file)), file.container.zip_depth + 1)
    if root.zip_depth > MAX_ZIP_DEPTH:
        raise InputError(f"{file}: zips are nested more than {MAX_ZIP_DEPTH} deep")
    try:
        archive = zipfile.ZipFile(file.seekable())
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"{file}: not a folder or a whole zip; was it cut short? ({error})") from error
    for info in archive.infolist():
        parts = [part for part in info.filename.replace("\\", "/").split("/") if part not in ("", ".")]
        _check_limits(root, len(archive.filelist), len(parts))
        if not parts or info.filename.endswith(("/", "\\")) or any(map(is_litter, parts)):
            continue
        folder = root
        for part in parts[:-1]:
            if part.lower() not in folder.folders:
                folder.folders[part.lower()] = Folder(folder.path / part, root.zip_depth)
            folder = folder.folders[part.lower()]
        folder.files[parts[-1].lower()] = File(folder, parts[-1], (archive, info))
    return root


def open_tree(path: Path) -> Folder:
    return _list_folder(path) if path.is_dir() else unzip(File(Folder(path.parent), path.name))


def beside(folder: Folder, name: str) -> File | Path | None:
    """A data set's table: in this folder, or in one of the few above it on disk."""
    above = [parent for parent in folder.path.absolute().parents[:4] if parent.is_dir()]
    return folder.file(name) or next((file for parent in above for file in parent.glob(_any_case(name))), None)


def _any_case(name: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" for letter in name)
