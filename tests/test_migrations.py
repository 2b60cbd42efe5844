import subprocess
import sys

import pytest

from promptmoge import InputError, migrations
from promptmoge.training.recipes import Paper, Proof


def test_steps_run_in_order_from_the_stored_version(monkeypatch):
    steps = {n: lambda content, n=n: content | {"ran": [*content["ran"], n]} for n in (1, 3)}
    monkeypatch.setattr(migrations, "resolve_name", {"promptmoge.migrations.notes:STEPS": steps}.get)
    notes = migrations.Format(4, "notes:STEPS")
    for stored, ran in ((1, [1, 3]), (2, [3]), (3, [3]), (4, [])):
        assert notes.upgrade({"format_version": stored, "ran": []}) == {"format_version": 4, "ran": ran}
    assert notes.upgrade({"ran": []})["ran"] == [1, 3]
    assert notes.stamp({"format_version": 1})["format_version"] == 4


@pytest.mark.parametrize(
    "content, cause",
    [({"format_version": 3}, "newer"), ([], "top level"), *(({"format_version": v}, "whole") for v in ("1", 0, None))],
)
def test_what_cannot_be_upgraded_is_refused_by_name(content, cause):
    with pytest.raises(InputError, match=f"^notes.json: .*{cause}"):
        migrations.Format(2).upgrade(content, "notes.json")


def test_the_list_of_formats_needs_no_pytorch():
    subprocess.run(
        [sys.executable, "-c", "import sys, promptmoge.migrations; assert 'torch' not in sys.modules"], check=True
    )


def test_a_proof_from_version_2_keeps_the_settings_that_it_ran_with():
    stored = {"format_version": 2, "recipe": {"teacher_steps": 1500}, "states": [{}]}
    added = migrations.CHECKPOINT.upgrade(stored)["recipe"].items() - stored["recipe"].items()
    assert ("optimiser", "adamw") in added
    assert all(getattr(Paper(), name) == value != getattr(Proof(), name) for name, value in added)
