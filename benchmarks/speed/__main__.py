"""p4dask beside each baseline, in one run: the figures of docs/performance.md.

    pip install '.[benchmarks]'
    python benchmarks/speed BROWSE_JPEG WORK_FOLDER [--rows 80000] [--only lossless lossy parts]

It takes 25 minutes on two cores, and 12 GB of memory to make a strip. The strips are kept in
WORK_FOLDER for the next time.
"""

import argparse
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import baselines
import ours
import pandas as pd
from measuring import MEASURES, in_own_process
from strip import NAMES, WIDTH, make_catalog, make_jp2

ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")

# The work, its baseline, and what each took.
Comparison = tuple[str, str, pd.Series, pd.Series]


class Benchmark:
    def __init__(self, browse: Path, work: Path, rows: int) -> None:
        self.browse, self.work, self.rows, self.tenth = browse, work.absolute(), rows, rows // 10

    def strip(self, rows: int, lossy: bool = False) -> Path:
        path = self.work / f"{'lossy' if lossy else 'strip'}_{rows}.jp2"
        if not path.exists():
            in_own_process(make_jp2, self.browse, path, rows, lossy)
        return path

    def catalog(self, rows: int) -> Path:
        shutil.rmtree(folder := self.work / "catalog", ignore_errors=True)
        make_catalog(folder, rows)
        return folder

    def job(self, rows: int, workers: int, lossy: bool = False, more: bool = False) -> pd.DataFrame:
        path = self.strip(rows, lossy)
        steps = in_own_process(ours.job, path, self.catalog(rows), workers, more)
        density = path.stat().st_size / rows / WIDTH
        print(f"{path.name}, {density:.2f} bytes per pixel, {workers} workers\n{steps.round(2)}\n")
        return steps

    def decode(self, lossy: bool) -> tuple[str, pd.Series]:
        library, _ = fastest(baselines.decode, self.strip(self.tenth), baselines.DECODERS)
        taken = in_own_process(baselines.decode, self.strip(self.rows, lossy), library)
        return f"decode, {library}", taken

    def lossless(self) -> Iterator[Comparison]:
        (name, decode), steps = self.decode(lossy=False), self.job(self.rows, 2, more=True)
        for work in (ours.WHOLE, ours.CONVERSION, "quick look", "deposits"):
            yield work, name, steps.loc[work], decode
        both = steps.loc[["cnn", "deposits"]].agg(
            {"cpu_s": "sum", "wall_s": "sum", "peak_gb": "max"}
        )
        yield "mask and deposits", name, both, decode
        whole = steps.loc[ours.WHOLE]
        # A machine's pace drifts by more than the difference that matters here, so they take turns.
        turns = [whole, *(self.job(self.rows, n).loc[ours.WHOLE] for n in (1, 2, 1, 2, 1))]
        yield "two workers", "one worker", sum(turns[::2]) / 3, sum(turns[1::2]) / 3
        yield "ten times the height", "a tenth", whole, self.job(self.tenth, 2).loc[ours.WHOLE]

    def lossy(self) -> Iterator[Comparison]:
        name, decode = self.decode(lossy=True)
        yield "whole job, lossy", name, self.job(self.rows, 2, lossy=True).loc[ours.WHOLE], decode

    def parts(self) -> Iterator[Comparison]:
        given, path = (
            (self.catalog(self.rows), NAMES[0], (self.rows, WIDTH)),
            self.strip(self.tenth),
        )
        both = (in_own_process(way.rasterize, *given) for way in (ours, baselines))
        yield "rasterization", "rasterio", *both
        library, taken = fastest(baselines.isodata, path, baselines.KMEANS)
        yield "ISODATA", library, in_own_process(ours.segment, path, "isodata", self.tenth), taken
        predict = in_own_process(baselines.hrnet, path, self.tenth)
        for method in ("hrnet", "cnn"):
            taken = in_own_process(ours.segment, path, method, self.tenth)
            yield method, "HRNet, Keras predict", taken, predict


def fastest(baseline, path: Path, libraries: tuple[str, ...]) -> tuple[str, pd.Series]:
    trials = pd.DataFrame({name: in_own_process(baseline, path, name) for name in libraries}).T
    print(f"{baseline.__name__}, {path.name}\n{trials.round(2)}\n")
    return (best := trials["cpu_s"].idxmin()), trials.loc[best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("browse", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--rows", type=int, default=80_000)
    groups = ["lossless", "lossy", "parts"]
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    args = parser.parse_args()
    os.environ |= dict.fromkeys((*ONE_THREAD, "TF_NUM_INTEROP_THREADS"), "1")
    args.work.mkdir(parents=True, exist_ok=True)
    benchmark, rows = Benchmark(args.browse, args.work, args.rows), []
    for group in args.only:
        for work, baseline, own, other in getattr(benchmark, group)():
            rows.append([work, baseline, *other, *(own / other)])
    table = pd.DataFrame(rows, columns=["work", "baseline", *MEASURES, "cpu", "wall", "memory"])
    print("The baseline's figures, and ours over them")
    print(table.to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
