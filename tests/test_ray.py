"""`infer --engine ray`, on a real local Ray."""

import ipaddress
import os
import subprocess
import sys
import time

import apps
import psutil
import pytest

from promptmoge.cli.main import main

COMMAND = [sys.executable, "-m", "promptmoge", "infer", "one", "two", "broken.zip", "--frames", "all", "--save", "npy"]


def files_in(folder):
    return {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}


def wait_for(driver, folder, pattern, count):
    while len(list(folder.glob(pattern))) < count:
        assert driver.poll() is None, driver.stdout.read()
        time.sleep(0.005)


def test_ray_writes_the_local_engines_files_although_a_worker_dies(tmp_path, tour):
    apps.stray(tmp_path / "one", tour[:10])
    apps.polycam(tmp_path / "two", tour[:3])
    (tmp_path / "broken.zip").write_bytes(b"PK")
    options = {
        "cwd": tmp_path,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "env": os.environ | {"OMP_NUM_THREADS": "1"},
    }
    assert "1 of 3 scans failed" in subprocess.run([*COMMAND, "--out", "local"], **options).stdout

    out = tmp_path / "ray"
    with subprocess.Popen([*COMMAND, "--engine", "ray", "--workers", "2", "--out", out], **options) as driver:
        wait_for(driver, out, "one/.unfinished/*/*.view.npz", 3)
        family = psutil.Process(driver.pid).children(recursive=True)
        workers = [process for process in family if "_Worker" in " ".join(process.cmdline())]
        for worker in workers:
            worker.kill()
        early = {path: path.stat().st_mtime_ns for path in out.glob("one/.unfinished/*/*.view.npz")}
        assert workers and not (out / "one/cameras.json").exists()
        listening = [
            c.laddr.ip
            for p in set(family) - set(workers)
            if p.is_running()
            for c in p.net_connections()
            if c.status == "LISTEN"
        ]
        wait_for(driver, out, "one/.unfinished/*/*.refined-view.npz", 1)
        assert early == {path: path.stat().st_mtime_ns for path in early}
        said = driver.communicate(timeout=300)[0]
    assert driver.returncode == 1 and "broken.zip" in said and "1 of 3 scans failed" in said, said
    assert listening and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)
    ours, theirs = files_in(out), files_in(tmp_path / "local")
    assert (
        ours.keys() == theirs.keys()
        and [name for name in ours if ours[name].read_bytes() != theirs[name].read_bytes()] == []
    )


def test_rays_options_need_its_engine(tmp_path):
    with pytest.raises(SystemExit, match="need --engine ray"):
        main(["infer", str(tmp_path), "--workers", "2"])
