"""A folder, a zip or a tar as one read-only tree, whose names ignore letter case."""

import gzip
import os
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from lzma import LZMAError
from pathlib import Path
from typing import IO, Literal

from promptmoge.io.reading import ICLOUD_SUFFIX, IN_ICLOUD, reading
from promptmoge.io.scratch import naming_a_full_disk
from promptmoge.types.exceptions import InputError

MAX_FILES = 2_000_000  # an hour at 60 frames a second, with several files for each
MAX_FOLDER_DEPTH, MAX_ARCHIVE_DEPTH = 32, 3
ARCHIVE_SUFFIXES = (".zip", ".r3d", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# What may be unpacked to the temporary folder: always the first amount, and up to the second if that is no more than
# this many times the packed size, which tells a recording from a decompression bomb.
_ALWAYS_UNPACKED_BYTES, _MAX_UNPACKED_BYTES, _MAX_EXPANSION = 2**30, 2**36, 200
_COMPRESSED_MAGIC = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")  # gzip, bzip2 and xz
_OTHER_ARCHIVE_MAGIC = (b"7z\xbc\xaf", b"Rar!", b"\x28\xb5\x2f\xfd")  # 7-Zip, RAR and Zstandard
_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar", 257
_NEVER_READ = (".obj", ".mtl", ".glb", ".ply", ".usdz", ".las", ".stl", ".pdf", ".svg", ".dxf", ".m4a")
_TABLE_LEVELS = 4  # how many folders above a scan its data set's tables may lie


def _check_unpacked_size(unpacked: int, packed: int) -> None:
    if unpacked > min(_MAX_UNPACKED_BYTES, max(_ALWAYS_UNPACKED_BYTES, _MAX_EXPANSION * packed)):
        raise InputError(f"unpacks to {unpacked >> 20} MiB or more, which is past the limit; unpack it first")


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

    @property
    def size(self) -> int:
        return self.member[1].file_size if self.member else Path(str(self)).stat().st_size

    def path_from(self, root: "Folder") -> str:
        return "/".join((*self.container.path.parts[len(root.path.parts) :], self.name))

    def open(self, _mode: Literal["rb"] = "rb", /) -> IO[bytes]:
        return self.member[0].open(self.member[1]) if self.member else Path(str(self)).open("rb")

    def seekable(self) -> IO[bytes]:
        """An open file that seeks quickly, which a zip's member does not; that is copied to a temporary file."""
        with reading(self, "file") as source:
            if self.member is None:
                return self.open()
            _check_unpacked_size(self.size, self.member[1].compress_size)
            copy = tempfile.TemporaryFile()  # noqa: SIM115
            with naming_a_full_disk(Path(tempfile.gettempdir())):
                shutil.copyfileobj(source, copy)
            copy.seek(0)
            return copy


@dataclass(eq=False)
class Folder:
    path: Path  # as shown to the user; it may lead into an archive
    parent: "Folder | None" = field(default=None, repr=False)
    archive_depth: int = 0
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

    def ancestors(self, top: "Folder | None" = None) -> Iterator["Folder"]:
        """From its parent up to `top`, or to the tree's root."""
        folder = self
        while folder is not top and folder.parent:
            folder = folder.parent
            yield folder

    def archives(self) -> list[File]:
        files = (file for folder in self.walk() for file in folder.files.values())
        return [file for file in files if file.name.lower().endswith(ARCHIVE_SUFFIXES)]


def common_ancestor(folders: Iterable[Folder]) -> Folder:
    first, *others = set(folders)
    shared = [first, *first.ancestors()]
    for folder in others:
        lineage = {folder, *folder.ancestors()}
        shared = [ancestor for ancestor in shared if ancestor in lineage]
    return shared[0]


def without_archive_suffix(name: str) -> str:
    suffix = next((suffix for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)]


def refuse_placeholder(folder: Path, name: str) -> None:
    """Without this, a scan that iCloud has partly evicted would open with frames or cameras missing."""
    if name.startswith(".") and name.endswith(ICLOUD_SUFFIX):
        evicted = name[1:].removesuffix(ICLOUD_SUFFIX)
        if not evicted.lower().endswith(_NEVER_READ) and not (folder / evicted).exists():
            raise InputError(f"{folder / evicted}: {IN_ICLOUD}")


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
            for entry in entries:
                refuse_placeholder(folder.path, entry.name)
                if is_litter(entry.name):
                    continue
                files += 1
                if entry.is_dir():
                    child = folder.folders.setdefault(entry.name.lower(), Folder(Path(entry.path), folder))
                    pending.append((child, depth + 1))
                elif entry.is_file():
                    folder.files[entry.name.lower()] = File(folder, entry.name)
    return root


def _tar_as_zip(file: File) -> IO[bytes]:
    """A compressed tar can be read only from its start, so it is copied once into an uncompressed temporary zip."""
    copy, unpacked = tempfile.TemporaryFile(), 0  # noqa: SIM115
    with reading(file, "archive") as source, naming_a_full_disk(Path(tempfile.gettempdir())):
        try:
            with tarfile.open(fileobj=source) as tar, zipfile.ZipFile(copy, "w") as archive:
                for count, member in enumerate(tar):
                    unpacked += member.size + tarfile.BLOCKSIZE
                    _check_unpacked_size(unpacked, file.size)
                    if count > MAX_FILES:
                        raise InputError(f"has more than {MAX_FILES:,} files")
                    if member.isfile() and (content := tar.extractfile(member)):  # links could lead anywhere
                        name = member.name.encode(errors="replace").decode()
                        with archive.open(name, "w", force_zip64=True) as target:
                            shutil.copyfileobj(content, target)
                tar.fileobj.read(2 * tarfile.RECORDSIZE)  # the compressor's checksum follows the padding
        except (tarfile.TarError, LZMAError, gzip.BadGzipFile) as error:
            raise InputError("not a whole tar archive; was it cut short?") from error
    return copy


def _open_archive(file: File) -> zipfile.ZipFile:
    with reading(file, "file") as source:
        head = source.read(tarfile.BLOCKSIZE)
    if head.startswith(_OTHER_ARCHIVE_MAGIC):
        raise InputError(f"{file}: only zip and tar archives are read; unpack it first")
    is_tar = head.startswith(_COMPRESSED_MAGIC) or head.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET)
    try:
        return zipfile.ZipFile(_tar_as_zip(file) if is_tar else file.seekable())
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"{file}: not a folder, a tar or a whole zip; was it cut short? ({error})") from error


def unpack(file: File) -> Folder:
    root = Folder(Path(str(file)), file.container, file.container.archive_depth + 1)
    if root.archive_depth > MAX_ARCHIVE_DEPTH:
        raise InputError(f"{file}: archives are nested more than {MAX_ARCHIVE_DEPTH} deep")
    archive = _open_archive(file)
    for info in archive.infolist():
        parts = [part for part in info.filename.replace("\\", "/").split("/") if part not in ("", ".")]
        _check_limits(root, len(archive.filelist), len(parts))
        if not parts or info.filename.endswith(("/", "\\")) or any(map(is_litter, parts[:-1])):
            continue
        folder = root
        for part in parts[:-1]:
            if part.lower() not in folder.folders:
                folder.folders[part.lower()] = Folder(folder.path / part, folder, root.archive_depth)
            folder = folder.folders[part.lower()]
        refuse_placeholder(folder.path, parts[-1])
        if not is_litter(parts[-1]):
            folder.files[parts[-1].lower()] = File(folder, parts[-1], (archive, info))
    return root


def open_tree(path: Path) -> Folder:
    refuse_placeholder(path.parent, path.name)
    return _list_folder(path) if path.is_dir() else unpack(File(Folder(path.parent), path.name))


def beside(folder: Folder, name: str) -> File | Path | None:
    """A data set's table: in this folder, or in one of the few above it."""
    in_tree = (place.file(name) for place in (folder, *folder.ancestors()))
    above = [parent for parent in folder.path.absolute().parents[:_TABLE_LEVELS] if parent.is_dir()]
    on_disk = (file for parent in above for file in parent.glob(_any_case(name)))
    return next(filter(None, in_tree), None) or next(on_disk, None)


def _any_case(name: str) -> str:
    return "".join(f"[{letter}{letter.upper()}]" for letter in name)
