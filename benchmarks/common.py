"""What the benchmarks share."""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path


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
