"""Synthetic inputs, and ways of looking at a store that do not go through p4dask."""

import socket
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image

from p4dask import synthetic
from p4dask.geometry import MARKING_COLUMNS
from p4dask.sources.jp2 import load_glymur

OBSID = "ESP_011296_0975"
COMMAND = [sys.executable, "-m", "p4dask"]
AWKWARD_NAMES = ["<script>alert(1)</script>", "=1+1", "../x"]


def scene(shape, seed=0, radius=14, extra=()):
    """An image (y, x, 3) uint8, and its markings."""
    rng = np.random.default_rng(seed)
    count = max(shape[0] * shape[1] // (70 * radius**2), 1)
    markings = np.vstack([synthetic.random_markings(rng, shape, count, radius, 40), *extra]).round(
        2
    )
    cover = synthetic.dust(rng, shape, markings, 0.12)
    grey = (1 + 0.05 * synthetic.smooth_noise(rng, shape, 4)) * (1 - 0.8 * cover)
    return np.dstack([160 * grey, 130 * grey, 115 * grey]).astype(np.uint8), markings


def blotch(x, y, radius_1, radius_2, angle=0):
    return [x, y, angle, np.nan, np.nan, radius_1, radius_2]


def fan(x, y, angle, distance, spread):
    return [x, y, angle, distance, spread, np.nan, np.nan]


def save(path, pixels, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() in (".jp2", ".j2k"):
        path.unlink(missing_ok=True)
        levels = min(4, int(np.log2(min(pixels.shape[:2]))) + 1)
        load_glymur().Jp2k(path, data=pixels, numres=levels, **options)
    else:
        Image.fromarray(pixels).save(path, **options)
    return path


def write_catalog(folder, markings):
    """`fan.csv` and `blotch.csv` from markings by observation."""
    folder.mkdir(parents=True, exist_ok=True)
    frames = [pd.DataFrame(m, columns=MARKING_COLUMNS).assign(obsid=k) for k, m in markings.items()]
    table = pd.concat(frames)
    for role, others in (("fan", ["radius_1", "radius_2"]), ("blotch", ["distance", "spread"])):
        table.drop(columns=others).dropna().to_csv(folder / f"{role}.csv", index=False)
    return folder


def write_survey(folder, shapes, suffix=".png"):
    markings = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        pixels, markings[name] = scene(shape, seed)
        save(folder / "images" / f"{name}{suffix}", pixels)
    return folder / "images", write_catalog(folder / "catalog", markings)


def tiled(path, seed, reduced_by, width=1580):
    """Two columns of eight tiles. A blotch lies in the middle of about half of them."""
    rng = np.random.default_rng(seed)
    places = [(x * 740 + 420, y * 548 + 324) for x in range(2) for y in range(8)]
    marked = [places[i] for i in rng.permutation(16)[: 7 + seed % 3]]
    y, x = (np.mgrid[: 4490 // reduced_by + 1, : width // reduced_by] + 0.5) * reduced_by
    pixels = rng.normal(150, 6, (*x.shape, 3))
    for centre in marked:
        pixels[np.hypot(x - centre[0], y - centre[1]) < 150] *= 0.3
    save(path, pixels.astype(np.uint8))
    return [blotch(*centre, 150, 150) for centre in marked]


def plain(store, name):
    """An observation as plain xarray reads it, with any warning an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return xr.open_zarr(f"{store}/{name}.zarr").load()


def snapshot(folder):
    """When each file under a folder was last written."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in files}


def rewritten(before, folder):
    """The arrays, as `observation.zarr/array`, with a file that is new or was written again."""
    changed = {name for name, time in snapshot(folder).items() if before.get(name) != time}
    return {name.rpartition("/")[0] for name in changed if name.count("/") > 1}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def cli(*args, **options):
    command = [*COMMAND, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
