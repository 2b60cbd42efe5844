"""`open_datasets`: finds the data sets in a folder or an archive, however they are nested."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from promptmoge.datasets import frame_folders, hypersim, moge_sets, scans
from promptmoge.datasets.sample import DataSet
from promptmoge.io.captures.archive import (
    ARCHIVE_SUFFIXES,
    MAX_FOLDER_DEPTH,
    Folder,
    is_litter,
    open_tree,
    unpack,
    without_archive_suffix,
)
from promptmoge.types.exceptions import InputError

Split = Literal["training", "validation"]


class NoTruthError(InputError):
    """The path holds no data set. It may still hold a scan."""


def _kind(folder_name: str, names: Collection[str]) -> str | None:
    """What a folder with these lower-case entries is one unit of."""
    if "lowres_depth" in names:
        return "arkitscenes"
    if "images" in names and ("_detail" in names or folder_name.lower().startswith("ai_")):
        return "hypersim"
    if all(name in names for name in ("image.jpg", "depth.png", "meta.json")):
        return "moge"
    return "frames" if any(name.startswith("truth.") for name in names) else None


def _wanted(names: Collection[str], split: Split) -> list[str]:
    """Where both official splits lie side by side, only the one asked for. An archive yields to its folder."""
    other = {"training": "validation", "validation": "training"}[split]
    unwanted = {other} if split in names else set()
    unwanted |= {name for name in names if name.endswith(ARCHIVE_SUFFIXES) and without_archive_suffix(name) in names}
    return sorted(set(names) - unwanted)


def _in_tree(folder: Folder, split: Split) -> Iterator[tuple[str, Folder]]:
    names = folder.files.keys() | folder.folders.keys()
    if kind := _kind(folder.path.name, names):
        yield kind, folder
        return
    for name in _wanted(names, split):
        if name in folder.folders:
            yield from _in_tree(folder.folders[name], split)
        elif name.endswith(ARCHIVE_SUFFIXES):
            yield from _in_tree(unpack(folder.files[name]), split)


def _on_disk(path: Path, split: Split, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, Folder]]:
    """Each unit is listed alone, since a whole data set has more files than one tree may."""
    if len(above) > MAX_FOLDER_DEPTH:
        raise InputError(f"{path}: folders are nested over {MAX_FOLDER_DEPTH} deep")
    children = {c.name.lower(): c for c in path.iterdir() if not is_litter(c.name)} if path.is_dir() else {}
    if not path.is_dir() or _kind(path.name, children):
        yield from _in_tree(open_tree(path), split)
    elif path.resolve() not in above:  # or it is a link back up
        for name in _wanted(children, split):
            if children[name].is_dir() or name.endswith(ARCHIVE_SUFFIXES):
                yield from _on_disk(children[name], split, (*above, path.resolve()))


def open_datasets(path: Path, split: Split) -> list[DataSet]:
    """ARKitScenes, Hypersim, MoGe's sets and frame folders. For training, anything else is read as scans."""
    path, units = path.absolute(), defaultdict[str, list[Folder]](list)
    for kind, folder in _on_disk(path, split):
        units[kind].append(folder)
    if not units and split == "training":
        return scans.read_scans(path)
    by_set = defaultdict[str, list[Folder]](list)
    for folder in units["moge"]:
        by_set[moge_sets.set_name(folder) or path.stem].append(folder)
    found = [
        scans.read_arkitscenes(units["arkitscenes"]),
        hypersim.read(units["hypersim"]),
        *(moge_sets.read(folders, name) for name, folders in by_set.items()),
        *frame_folders.read(units["frames"], path.stem),
    ]
    if not (found := [dataset for dataset in found if dataset.entries]):
        raise NoTruthError(
            f"{path}: found no frame with ground truth: neither ARKitScenes with highres_depth, Hypersim, one of "
            "MoGe's evaluation sets, nor folders with rgb and truth files"
        )
    return found
