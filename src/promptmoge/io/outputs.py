"""`claim`: a command's output, guarded against other runs and against replacing what is not its own."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from promptmoge.io.atomic import files_under, locked, staged
from promptmoge.io.fingerprints import checksum
from promptmoge.io.receipts import add_receipt, read_receipt
from promptmoge.types.exceptions import OutputError
from promptmoge.types.source import Source

_WAYS_OUT = "choose another --out, or pass --overwrite"


def refuse_to_replace_inputs(inputs: Iterable[Source | None], outputs: Iterable[Path]) -> None:
    """Holds even with --overwrite. Files are compared by identity, so links and letter case do not hide one."""
    taken = {(status.st_dev, status.st_ino) for status in (path.stat() for path in outputs if path.exists())}
    for source in filter(None, inputs) if taken else ():
        with suppress(OSError):  # such as a zip's member, which is no file on disk
            status = Path(str(source)).stat()
            if (status.st_dev, status.st_ino) in taken:
                raise OutputError(f"{source}: the result would overwrite this input; choose another --out")


@dataclass(frozen=True)
class Output:
    folder: Path
    record: str  # the JSON file that carries the receipt
    names: Collection[str]  # files, and folders with all that is in them
    source: str
    overwrite: bool
    any_source: bool
    inputs: Collection[Source | None]

    def _present(self, names: Iterable[str]) -> list[str]:
        """The files that exist under these names."""
        files: set[str] = set()
        for name in names:
            if (self.folder / name).is_dir():
                files.update(f"{name}/{file}" for file in files_under(self.folder / name))
            elif (self.folder / name).exists():
                files.add(name)
        return sorted(files)

    def check(self, more: Iterable[str] = ()) -> list[str]:
        """Raises unless every file under the claimed names, and these, may be replaced. Returns our untouched ones."""
        present = self._present({*self.names, self.record, *more})
        refuse_to_replace_inputs(self.inputs, (self.folder / name for name in present))
        receipt = read_receipt(self.folder / self.record)
        ours = []
        for name in present:
            path = self.folder / name
            if receipt is None or (name != self.record and name not in receipt.files):
                fault = "exists, and is not on record as promptmoge's own"
            elif not (receipt.intact if name == self.record else checksum(path) == receipt.files[name]):
                fault = "has been changed since it was written"
            else:
                ours.append(name)
                fault = "" if self.any_source or receipt.source == self.source else "holds the result of another input"
            hidden = PurePosixPath(name).name.startswith(".") and name not in more  # such as .DS_Store
            if fault and not self.overwrite and not hidden:
                raise OutputError(f"{path}: {fault}; {_WAYS_OUT}")
        return ours

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A scratch folder to write the whole result in, the record included. If the block succeeds, the result
        replaces the earlier one, none of whose files under the claimed names stay behind."""
        with staged(self.folder) as scratch:
            yield scratch
            written = files_under(scratch)
            earlier = self.check(written)  # again, since a long run gives files time to appear
            before = read_receipt(self.folder / self.record)
            # Results of one input may share a record, as room.glb and room.ply do.
            files = dict(before.files) if before and before.source == self.source else {}
            outdated = set(earlier) - {*written, self.record}
            files = {name: value for name, value in files.items() if name not in outdated}
            files |= {name: checksum(scratch / name) for name in written if name != self.record}
            add_receipt(scratch / self.record, self.source, files)
        for name in outdated:
            (self.folder / name).unlink()
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):
                    (self.folder / parent).rmdir()


@contextmanager
def claim(
    record: Path,
    names: Collection[str] = (),
    *,
    source: str,
    overwrite: bool = False,
    any_source: bool = False,
    inputs: Collection[Source | None] = (),
    whole_folder: bool = False,
) -> Iterator[Output]:
    """Locks an output and checks that it may be written, before any work is spent on it.

    `record` is the result's JSON file; `names` are the files and folders beside it that the result may consist of;
    `source` is the input's fingerprint. Without `overwrite`, only an untouched result of the same source is replaced,
    or with `any_source` of any; `inputs` never are. `whole_folder` keeps out other commands that write a folder there.
    """
    output = Output(record.parent, record.name, names, source, overwrite, any_source, inputs)
    with locked(record.parent, None if whole_folder else record.name):
        output.check()
        yield output
