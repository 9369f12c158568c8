"""The whole job on a full-size strip, step by step, beside a bare decode of the same file.

    python benchmarks/whole_job.py BROWSE_JPEG WORK_FOLDER [--rows 80000] [--workers 2]

The image is synthetic: a real browse strip enlarged, plus noise, as a lossless one-tile 10-bit
JP2 with HiRISE's coding settings. Making it takes about 12 GB of memory, and the bare decode 8 GB.
The file is kept in WORK_FOLDER for the next time.
"""

import argparse
import logging
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil
from PIL import Image

import p4dask
from p4dask import synthetic
from p4dask.clusters.local import local_cluster
from p4dask.geometry import MARKING_COLUMNS, cut
from p4dask.sources.jp2 import load_glymur

WIDTH = 4048
NAMES = ("ESP_000001_0950", "ESP_000002_0950")


def make_jp2(browse: Path, path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    small = np.asarray(Image.open(browse), np.float32) * 3.9
    small = np.concatenate([small, small[::-1]] * (rows // (15 * len(small)) + 1))
    scale = WIDTH / small.shape[1]
    image = np.empty((rows, WIDTH, 3), np.uint16)
    bands = [Image.fromarray(np.ascontiguousarray(small[..., band])) for band in range(3)]
    for span in cut(rows, 2000):
        box = (0, span.start / scale, small.shape[1], span.stop / scale)
        for index, band in enumerate(bands):
            large = np.asarray(band.resize((WIDTH, len(span)), Image.Resampling.BICUBIC, box))
            noise = rng.standard_normal(large.shape, np.float32) * 8
            image[span.slice, :, index] = np.clip(large + noise, 0, 1023)
    image[:500, :, 1:] = 0

    glymur = load_glymur()
    create = glymur.lib.openjp2.image_create

    def create_10_bit(components, colourspace):  # glymur itself declares only 8 or 16 bits
        for component in components:
            component.prec = component.bpp = 10
        return create(components, colourspace)

    partial = path.with_suffix(".partial.jp2")
    partial.unlink(missing_ok=True)
    with mock.patch.object(glymur.lib.openjp2, "image_create", create_10_bit):
        options = {"prog": "PCRL", "cbsize": (64, 64), "psizes": [(256, 256)] * 7, "numres": 7}
        glymur.Jp2k(partial, data=image, mct=False, **options)
    partial.rename(path)


def make_catalog(folder: Path, rows: int) -> int:
    """As many markings per pixel as the densest observations have."""
    count = rows * WIDTH // 10_000
    markings = synthetic.random_markings(np.random.default_rng(0), (rows, WIDTH), count, 18, 40)
    table = pd.DataFrame(markings, columns=MARKING_COLUMNS)
    table = pd.concat([table.assign(obsid=name) for name in NAMES])
    folder.mkdir()
    for role, column in (("fan", "distance"), ("blotch", "radius_1")):
        table.dropna(subset=column).dropna(axis=1).to_csv(folder / f"{role}.csv", index=False)
    return count


def bare_decode(path: Path) -> tuple[float, float, float]:
    jp2 = load_glymur().Jp2kr(path)
    wall, cpu = time.perf_counter(), time.process_time()
    jp2[:]
    return time.perf_counter() - wall, time.process_time() - cpu, peak_gb()


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def in_own_process(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


class Laps(logging.Handler):
    """Wall time, and CPU time of all processes, from each finished step to the next."""

    def __init__(self) -> None:
        super().__init__()
        self.laps: dict[str, np.ndarray] = {}
        self.last = self.now()

    def now(self) -> np.ndarray:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return np.array([time.perf_counter(), sum(sum(p.cpu_times()[:2]) for p in family)])

    def lap(self, step: str) -> None:
        now = self.now()
        self.laps[step], self.last = now - self.last, now

    def emit(self, record: logging.LogRecord) -> None:
        self.lap(record.args[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("browse", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, default=80_000)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    args.work.mkdir(parents=True, exist_ok=True)
    jp2 = args.work.absolute() / f"strip_{args.rows}.jp2"
    if not jp2.exists():
        in_own_process(make_jp2, args.browse, jp2, args.rows)
    pixels = args.rows * WIDTH
    decode_wall, decode_cpu, decode_gb = in_own_process(bare_decode, jp2)

    with tempfile.TemporaryDirectory(dir=args.work) as temporary:
        folder = Path(temporary)
        markings = make_catalog(folder / "catalog", args.rows)
        links = [folder / f"{name}_RGB.NOMAP.JP2" for name in NAMES]
        for link in links:
            link.symlink_to(jp2)
        laps, steps = Laps(), logging.getLogger("p4dask.jobs.steps")
        steps.addHandler(laps)
        steps.setLevel(logging.DEBUG)
        with local_cluster(args.workers) as cluster:
            laps.lap("start-up")
            p4dask.run(links[0], folder / "store", catalog=folder / "catalog", progress=False)
            steps.removeHandler(laps)
            first_peak = max(cluster.client.run(peak_gb).values())
            sizes = [f.stat().st_size for f in (folder / "store").rglob("*") if f.is_file()]
            job, laps.laps = laps.laps, {}
            laps.last = laps.now()
            found = len(p4dask.deposits(folder / "store", progress=False))
            laps.lap(f"{found:,} deposits")
            deposits_peak = max(cluster.client.run(peak_gb).values())
            # In a survey, workers decode with TensorFlow already loaded: the worst case.
            p4dask.run(links[1], folder / "store", catalog=folder / "catalog", progress=False)
            peak = max(cluster.client.run(peak_gb).values())

    table = pd.DataFrame(job, index=["wall_s", "cpu_s"]).T
    table.loc["whole job"] = table.sum()
    table = pd.concat([table, pd.DataFrame(laps.laps, index=table.columns).T])
    table.loc["bare decode"] = decode_wall, decode_cpu
    table["cpu / bare decode"] = table["cpu_s"] / decode_cpu
    print(f"{WIDTH} x {args.rows}, {jp2.stat().st_size / pixels:.2f} bytes per pixel, ", end="")
    print(f"{markings} markings, {args.workers} workers\n{table.round(2)}")
    print(f"Peak per worker: {first_peak:.2f} GB, and {peak:.2f} GB after a second strip")
    print(f"After the deposits: {deposits_peak:.2f} GB")
    print(f"Peak of the bare decode: {decode_gb:.2f} GB ({peak / decode_gb:.2f} times)")
    print(f"Store: {len(sizes)} files, {sum(sizes) / pixels:.2f} bytes per pixel")


if __name__ == "__main__":
    main()
