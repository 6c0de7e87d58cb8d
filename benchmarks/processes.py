"""Runs a tellwhy command in a new process, and measures it. It needs Linux."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def run_command(*arguments, source=None, thread_count=1):
    """Wall seconds and peak gigabytes. `source` is the src directory of another version."""
    environment = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"),
        str(thread_count),
    )
    environment["TOKENIZERS_PARALLELISM"] = str(thread_count > 1)
    environment |= {"PYTHONPATH": source} if source else {}
    command, start = [sys.executable, "-m", "tellwhy", *map(str, arguments)], time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | environment)
        peak_kilobytes = 0
        while process.poll() is None:  # the child's `ru_maxrss` would include this process's peak
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kilobytes = max([peak_kilobytes, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.05)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(log.read())
    return time.perf_counter() - start, peak_kilobytes / 2**20
