"""Prints a Python command's seconds and peak bytes as JSON: stopwatch.py UNTIL ARGUMENTS...

The command is stopped at its first line that starts with UNTIL, unless that is empty. This is a process of its own
because a child starts with its parent's peak memory.
"""

import json
import subprocess
import sys
import time


def _peak_bytes() -> int | None:
    """Of the children that have ended. Windows keeps no such figure."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def main(until: str, *arguments: str) -> None:
    start, line = time.perf_counter(), ""
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace") as run:
        for line in run.stdout or ():
            if until and line.startswith(until):
                run.terminate()
                break
        else:
            if run.wait():
                sys.exit(line.strip() or f"it ended with status {run.returncode}")
        seconds = time.perf_counter() - start
    print(json.dumps([seconds, _peak_bytes()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
