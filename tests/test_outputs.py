"""Safe writing: whose files may be replaced, one run at a time, and no scratch left."""

import errno
import json
import signal
import subprocess
import sys

import pytest

from promptmoge.io.atomic import files_under, locked, staged
from promptmoge.io.outputs import claim
from promptmoge.io.scratch import scratch_folder
from promptmoge.types.exceptions import OutputError, WriteError


def write(folder, source="scan a", frames=2, **options):
    with claim(folder / "record.json", ["room.glb", "images"], source=source, **options) as output:  # noqa: SIM117
        with output.staged() as scratch:
            (scratch / "room.glb").write_text(source)
            (scratch / "record.json").write_text(json.dumps({"frames": frames}))
            for number in range(frames):
                (scratch / "images").mkdir(exist_ok=True)
                (scratch / f"images/{number}.jpg").write_text(str(number))


def test_the_same_scan_replaces_its_own_result_whole(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, frames=3)
    (tmp_path / "images/.DS_Store").write_text("litter")
    write(tmp_path, frames=1)
    assert files_under(tmp_path) == ["images/.DS_Store", "images/0.jpg", "notes.txt", "record.json", "room.glb"]
    record = (tmp_path / "record.json").read_text()
    assert json.loads(record)["frames"] == 1 and tmp_path.name not in record


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        ("scan b", None, "result of another input"),
        ("scan a", "room.glb", "room.glb: has been changed"),
        ("scan a", "images/holiday.jpg", "holiday.jpg: exists"),
        ("scan a", "record.json", "exists"),
    ],
)
def test_anything_else_needs_overwrite(tmp_path, source, name, cause):
    write(tmp_path)
    if name:
        (tmp_path / name).write_text("theirs")
    before = {file: (tmp_path / file).read_bytes() for file in files_under(tmp_path)}
    with pytest.raises(OutputError, match=f"{cause}.*--overwrite"):
        write(tmp_path, source)
    assert {file: (tmp_path / file).read_bytes() for file in files_under(tmp_path)} == before
    write(tmp_path, source, overwrite=True)
    assert (tmp_path / "room.glb").read_text() == source and files_under(tmp_path) == list(before)


def test_any_source_replaces_only_our_untouched_result(tmp_path):
    write(tmp_path)
    write(tmp_path, "scan b", any_source=True)
    assert (tmp_path / "room.glb").read_text() == "scan b"
    (tmp_path / "room.glb").write_text("edited")
    with pytest.raises(OutputError, match="has been changed"):
        write(tmp_path, any_source=True)


def test_an_edited_record_is_kept_and_so_is_an_input_even_with_overwrite(tmp_path):
    write(tmp_path)
    record = tmp_path / "record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"frames": 9}))
    with pytest.raises(OutputError, match=r"record\.json: has been changed"):
        write(tmp_path)
    with pytest.raises(OutputError, match="overwrite this input"):
        write(tmp_path, overwrite=True, inputs=[None, tmp_path / "images/1.jpg"])


def test_a_file_that_appears_during_the_run_survives(tmp_path):
    with pytest.raises(OutputError, match=r"room\.glb"), claim(tmp_path / "record.json", source="a") as output:
        (tmp_path / "room.glb").write_text("theirs")
        with output.staged() as scratch:
            (scratch / "room.glb").write_text("ours")
    assert files_under(tmp_path) == ["room.glb"] and (tmp_path / "room.glb").read_text() == "theirs"


def test_one_run_at_a_time_and_a_failed_one_leaves_nothing(tmp_path):
    with locked(tmp_path / "new/out"):
        for _ in range(2):
            with pytest.raises(OutputError, match="another run"):
                write(tmp_path / "new/out", whole_folder=True)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_names_the_output(tmp_path):
    with pytest.raises(WriteError) as raised, scratch_folder(tmp_path), staged(tmp_path / "out"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert str(raised.value) == f"{tmp_path / 'out'}: cannot write there: No space left on device"
    assert not list(tmp_path.iterdir())


WAITING_RUN = """
import sys, time, pathlib
from promptmoge.io.atomic import locked, staged
from promptmoge.io.scratch import exit_on_sigterm
out = pathlib.Path(sys.argv[1])
with exit_on_sigterm(), locked(out), staged(out) as scratch:
    (scratch / "photo.jpg").write_text("private")
    print(flush=True)
    time.sleep(60)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
@pytest.mark.parametrize("stop", ["SIGTERM", "SIGKILL"])
def test_scratch_goes_with_its_run_or_with_the_next_but_never_before(tmp_path, stop):
    with subprocess.Popen([sys.executable, "-c", WAITING_RUN, tmp_path], stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        with scratch_folder(tmp_path):
            pass
        survived = list(tmp_path.rglob("photo.jpg"))
        run.send_signal(signal.Signals[stop])
    assert survived and run.returncode
    assert bool(list(tmp_path.iterdir())) == (stop == "SIGKILL")
    with locked(tmp_path):
        pass
    assert not list(tmp_path.iterdir())
