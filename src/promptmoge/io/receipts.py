"""Receipts: how a result's JSON record lists the files that were written with it, and what they were made from."""

import json
import zlib
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from promptmoge.io.reading import reading_json
from promptmoge.types.exceptions import InputError
from promptmoge.types.source import Source

FORMAT_VERSION = 1
KEY = "receipt"


class Receipt(NamedTuple):
    source: str  # the fingerprint of the input
    files: dict[str, str]  # checksums, by path from the record's folder
    intact: bool  # whether the rest of the record is as it was written


def _content_crc(record: dict[str, Any]) -> int:
    content = {key: value for key, value in record.items() if key != KEY}
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def receipt_in(record: Any) -> Receipt | None:
    """None for JSON that is not a record of ours in a format that this version knows."""
    match record:
        case {"receipt": {"format_version": 1, "source": str(source), "files": dict(files), "record": int(crc)}}:
            inside = all(PurePosixPath(name).parts[:1] != ("/",) and ".." not in name.split("/") for name in files)
            return Receipt(source, files, crc == _content_crc(record)) if inside else None
    return None


def read_receipt(path: Source) -> Receipt | None:
    try:
        with reading_json(path, "record") as record:
            return receipt_in(record)
    except InputError:
        return None


def add_receipt(path: Path, source: str, files: dict[str, str]) -> None:
    """Adds the receipt to the JSON object in this file, or writes one that holds nothing else."""
    record = json.loads(path.read_bytes()) if path.exists() else {}
    record[KEY] = {"format_version": FORMAT_VERSION, "source": source, "files": files, "record": _content_crc(record)}
    path.write_text(json.dumps(record, indent=2) + "\n", "utf-8")
