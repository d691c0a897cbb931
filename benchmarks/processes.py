"""Timing whole processes, for the benchmarks. This module loads no TensorFlow."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "keras_cooc_cli"]


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    output: str


def gigabytes(usage):
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def peak_gigabytes():
    return gigabytes(resource.getrusage(resource.RUSAGE_SELF))


def measure(arguments, cache, status=0):
    """Run a process with its feature cache in `cache`, and the user's downloaded weights."""
    weights = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "huggingface")
    environment = {"HF_HOME": str(weights), **os.environ, "XDG_CACHE_HOME": str(cache)}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=output, stderr=errors, env=environment)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0), errors.seek(0)
        if os.waitstatus_to_exitcode(ending) != status:
            raise RuntimeError(f"{arguments} failed:\n{errors.read()}")
        return Run(seconds, gigabytes(usage), output.read())
