"""The hardware and software that a run is made on."""

import os
import platform
import re
import sqlite3
import subprocess
from importlib.metadata import version
from pathlib import Path
from statistics import median

from tests import postgres
from tests.benchmarks.timing.cells import Stopwatch

PACKAGES = ("langchain", "langchain-core", "langmem", "llama-index-core", "qdrant-edge-py")


def describe(folder):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    software = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    if binaries := postgres.binaries():
        banner = subprocess.check_output([binaries / "pg_ctl", "--version"], text=True)
        software.append(f"PostgreSQL {banner.split()[2]}")
    software += [f"{package} {version(package)}" for package in PACKAGES]
    return (
        f"It ran under {platform.system()} on {cores} cores of {_processor()} with {memory:.0f} GiB of memory. The "
        f"load average was {os.getloadavg()[0]:.1f}, and an fsync took {_fsync_ms(folder):.1f} ms. The software was "
        f"{', '.join(software)}."
    )


def _processor():
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return named[1] if named else platform.machine()


def _fsync_ms(folder):
    times = []
    with (folder / "fsync").open("wb", buffering=0) as file:
        for _ in range(21):
            with Stopwatch() as watch:
                file.write(bytes(4096))
                os.fsync(file.fileno())
            times.append(watch.wall)
    return median(times)
