"""Which earlier results the commands for frames, evaluation and calibration may replace without --overwrite."""

from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from promptmoge import migrations
from promptmoge.io import receipts
from promptmoge.io.outputs import Output, claim
from promptmoge.io.reading import reading_json
from promptmoge.types.exceptions import InputError
from promptmoge.types.source import Source

DISPOSABLE = "disposable"  # the source of a result that came from no input of the user's, such as the demo's


def _predates_receipts(record: Path, telltale: str) -> bool:
    with suppress(InputError), reading_json(record, "record") as content:
        return {migrations.VERSION_KEY, telltale} <= content.keys() and receipts.KEY not in content
    return False


def claim_result(
    record: Path,
    names: Collection[str] = (),
    *,
    source: str,
    telltale: str,
    default_name: bool,
    overwrite: bool,
    inputs: Collection[Source | None] = (),
    whole_folder: bool = True,
) -> AbstractContextManager[Output]:
    """`claim`, except that under a name that the user chose, our result of another input may be replaced too.

    `telltale` is a key by which a record of this kind is known if it was written before there were receipts.
    """
    earlier = receipts.read_receipt(record)
    return claim(
        record,
        names,
        source=source,
        overwrite=overwrite or (not default_name and _predates_receipts(record, telltale)),
        inputs=inputs,
        whole_folder=whole_folder,
        any_source=not default_name or (earlier is not None and earlier.source == DISPOSABLE),
    )
