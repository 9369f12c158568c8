"""Time and memory of a piece of work, in a process of its own. It needs Linux."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

MEASURES = ["cpu_s", "wall_s", "peak_gb"]


def in_own_process(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak_gb() -> float:
    """Since the last call, or since the process began."""
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    Path("/proc/self/clear_refs").write_text("5")
    return kilobytes * 1024 / 1e9


def measured(work: Callable[[], object]) -> pd.Series:
    """The memory is what the work adds to its process."""
    peak_gb()
    start = np.array([time.process_time(), time.perf_counter(), peak_gb()])
    work()
    return pd.Series([time.process_time(), time.perf_counter(), peak_gb()] - start, MEASURES)


class Laps(logging.Handler):
    """A job's steps, each with the CPU time of all processes and the largest worker's peak.

    The first lap counts from the start of this process, and so holds its imports.
    """

    def __init__(self, client) -> None:
        super().__init__()
        self.client, self.table = client, pd.DataFrame(columns=MEASURES, dtype=float)
        self.last = np.array([0, psutil.Process().create_time()])

    def lap(self, step: str) -> None:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        now = np.array([sum(sum(each.cpu_times()[:2]) for each in family), time.time()])
        self.table.loc[step] = *(now - self.last), max(self.client.run(peak_gb).values())
        self.last = now

    def emit(self, record: logging.LogRecord) -> None:
        self.lap(record.args[1])
