"""p4dask's way to do each piece of work."""

import logging
import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
from measuring import Laps, measured
from strip import NAMES

import p4dask
from p4dask.clusters.local import local_cluster
from p4dask.lazy.images import as_observation
from p4dask.models import folder
from p4dask.sources.catalog import read_catalog

WHOLE, CONVERSION = "whole job", "conversion alone"


def job(path: Path, catalog: Path, workers: int, and_more: bool = False) -> pd.DataFrame:
    """The default job by steps; `and_more`, the same workers then do other work."""
    with tempfile.TemporaryDirectory(dir=path.parent) as temporary, local_cluster(workers) as crew:
        store = Path(temporary, "store")
        first, second = (Path(temporary, f"{name}_RGB.NOMAP.JP2") for name in NAMES)
        first.symlink_to(path)
        second.symlink_to(path)
        laps, steps = Laps(crew.client), logging.getLogger("p4dask.jobs.steps")
        laps.lap("start-up")
        steps.addHandler(laps)
        steps.setLevel(logging.DEBUG)
        p4dask.run(first, store, catalog=catalog, progress=False)
        steps.removeHandler(laps)
        laps.table.loc[WHOLE] = laps.table.agg({"cpu_s": "sum", "wall_s": "sum", "peak_gb": "max"})
        if and_more:
            sizes = [file.stat().st_size for file in store.rglob("*") if file.is_file()]
            print(f"The store has {len(sizes)} files, and {sum(sizes) / 1e6:.0f} MB")
            p4dask.run(second, store, methods=[], progress=False)
            laps.lap(CONVERSION)
            for look in ("first quick look", "quick look"):
                p4dask.run(first, Path(temporary, look), quicklook=True, progress=False)
                laps.lap(look)
            mapped = p4dask.open_survey(store, names=NAMES[:1])
            print(f"It has {len(p4dask.deposits(mapped, progress=False)):,} deposits")
            laps.lap("deposits")
    return laps.table


def rasterize(catalog: Path, name: str, shape: tuple[int, int]) -> pd.Series:
    valid = da.ones(shape, dtype=np.uint8, chunks=(2048, -1))
    arrays = {"image": valid[None], "valid": valid}
    attrs = {"obsid": name, "product": "RGB.NOMAP", "reduced_by": 1}
    observation, truth = (
        as_observation(arrays, {"image": {"bands": ["red"]}}, attrs),
        read_catalog(catalog),
    )

    def work(rows: int | None = None) -> None:
        p4dask.rasterize(observation, truth)["catalog"][:rows].max().compute(scheduler="sync")

    work(1)
    return measured(work)


def segment(path: Path, method: str, rows: int) -> pd.Series:
    """On pixels in memory, once the method has been compiled or loaded."""
    observation = p4dask.open_image(path).isel(y=slice(rows)).persist(scheduler="sync")
    with tempfile.TemporaryDirectory() as temporary:
        model = temporary if method == "hrnet" else method
        if method == "hrnet":
            folder.save_model(folder.build_network(method), model, trained_on="nothing")

        def work(pixels=observation) -> None:
            if method == "isodata":
                p4dask.isodata(pixels)[method].max().compute(scheduler="sync")
            else:
                p4dask.predict(pixels, model, name="layer")["layer"].max().compute(scheduler="sync")

        work(observation.isel(y=slice(64)) if method == "hrnet" else observation)
        # The others take under a second, in which one slow page fault would show.
        turns = [measured(work) for _ in range(1 if method == "hrnet" else 5)]
        return pd.DataFrame(turns).median()
