"""Surveys of many small observations: does the cost of each stay the same as they multiply?

    python benchmarks/many_observations.py WORK_FOLDER [--sizes 500 5000] [--workers 2]

The images are synthetic, 200 x 200, each with catalog rows. The scheduler has a process of its own
here, so that its memory and the client's are seen apart.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

import p4dask

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def make_survey(folder: Path, size: int) -> list:
    rng = np.random.default_rng(0)
    names = [f"ESP_{20_000 + number:06d}_0950" for number in range(size)]
    for part in ("images", "catalog"):
        (folder / part).mkdir(parents=True)
    for name in names:
        pixels = rng.integers(140, 148, (200, 200, 3), dtype=np.uint8)
        pixels[40:60, 40:60] //= 4
        Image.fromarray(pixels).save(folder / "images" / f"{name}.png", compress_level=1)
    blotch = {"image_x": 500, "image_y": 500, "angle": 0, "radius_1": 100, "radius_2": 100}
    pd.DataFrame({"obsid": names} | blotch).to_csv(folder / "catalog/blotch.csv", index=False)
    return [folder / "images", "--catalog", folder / "catalog", "--reduced-by", 10]


def timed(*arguments, watch: psutil.Process | None = None) -> tuple[float, float, float]:
    """A command's seconds and peak megabytes, and the peak of another process meanwhile."""
    start, peaks = time.perf_counter(), np.zeros(2)
    process = psutil.Popen([sys.executable, "-m", "p4dask", *map(str, arguments)], **QUIET)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peaks = np.maximum(peaks, [p.memory_info().rss for p in (process, watch or process)])
        time.sleep(0.1)
    assert process.returncode == 0
    return time.perf_counter() - start, *peaks / 1e6


def measure(folder: Path, size: int, workers: int) -> dict[str, float]:
    store, file = folder / "store", folder / "scheduler.json"
    with ExitStack() as stack:

        def dask(*arguments) -> psutil.Popen:
            command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", file]
            stack.callback((process := psutil.Popen([*command, *LOOPBACK], **QUIET)).kill)
            return process

        scheduler = dask("scheduler", "--port", "0")
        for _ in range(workers):
            dask("worker", "--nthreads", "1", "--no-nanny")
        # A first survey pays for the workers' imports, which would flatter the larger size.
        timed("run", *make_survey(folder / "warm", 20), "--out", folder / "w", "--scheduler", file)
        run = ["run", *make_survey(folder, size), "--out", store, "--scheduler", file]
        seconds, client, others = timed(*run, watch=scheduler)
        rerun = timed(*run)[0]
    start = time.perf_counter()
    assert len(p4dask.open_survey(store)) == size
    return {
        "open_survey, s": time.perf_counter() - start,
        "metrics --by image, s": timed("metrics", store, "--by", "image")[0],
        "status, s": timed("status", store)[0],
        "rerun with nothing to do, s": rerun,
        "run, ms per observation": 1000 * seconds / size,
        "client's peak, MB": client,
        "scheduler's peak, MB": others,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sizes", type=int, nargs=2, default=[500, 5000])
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame()
    for size in args.sizes:
        with tempfile.TemporaryDirectory(dir=args.work) as folder:
            table[size] = measure(Path(folder), size, args.workers)
    table["ratio"] = table[args.sizes[1]] / table[args.sizes[0]]
    print(table.round(2))


if __name__ == "__main__":
    main()
