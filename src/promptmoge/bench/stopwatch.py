"""Prints a Python command's seconds and peak bytes as JSON: stopwatch.py UNTIL ARGUMENTS...

The command is stopped at its first line that starts with UNTIL, unless that is empty. This is a process of its own
because a child starts with its parent's peak memory.
"""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    (_, until, *arguments), start, line = sys.argv, time.perf_counter(), ""
    with subprocess.Popen(
        [sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        for line in run.stdout or ():
            if until and line.startswith(until):
                run.kill()
                break
    if run.returncode and not (until and line.startswith(until)):
        sys.exit(line.strip() or f"it ended with status {run.returncode}")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps([time.perf_counter() - start, peak]))
