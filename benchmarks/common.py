"""What the benchmarks share."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

AUTHORIZED = {"Authorization": "Bearer key"}


def parser(description: str, *, needs_data: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    help = (
        "the folder of data sets that docs/benchmarks.md describes"
        if needs_data
        else "not needed: the inputs are synthetic"
    )
    parser.add_argument("--data", type=Path, required=needs_data, help=help)
    return parser


def seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def race(*jobs: Callable[[], object], rounds: int = 5, at_least: float = 0.15) -> list[float]:
    """Each job's median seconds. They take turns, so that a noisy machine treats them alike."""
    repeats = [max(1, int(at_least / seconds(job))) for job in jobs]
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds):
        for job, count, own in zip(jobs, repeats, times, strict=True):
            own.append(statistics.median(seconds(job) for _ in range(count)))
    return [statistics.median(own) for own in times]


def row(*cells: object) -> None:
    """One line of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def measured(module: str, *arguments: object, statuses: tuple[int, ...] = (0,)) -> tuple[float, float]:
    """Seconds and peak megabytes of a whole `python -m` command."""
    # Linux counts a parent's memory towards the peak of its child, so a small process stands between.
    program = (
        "import os, subprocess, sys, time; began = time.perf_counter(); "
        "_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0); "
        "print(os.waitstatus_to_exitcode(status), time.perf_counter() - began, usage.ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", program, sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    status, taken, memory = map(float, done.stdout.split())
    assert status in statuses, done.stderr
    return taken, memory


def peak_megabytes(process: int | str = "self") -> float:
    return int(Path(f"/proc/{process}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


@contextmanager
def served(gallery: object) -> Iterator[tuple[subprocess.Popen, int]]:
    """`nearkin serve` on the loopback interface, with the key of `AUTHORIZED`: its process and its port."""
    command = [sys.executable, "-m", "nearkin", "serve", str(gallery), "--port", "0"]
    with subprocess.Popen(command, env=os.environ | {"NEARKIN_API_KEY": "key"}, stdout=subprocess.PIPE) as process:
        try:
            yield process, int(process.stdout.readline().rpartition(b":")[2])
        finally:
            process.kill()
