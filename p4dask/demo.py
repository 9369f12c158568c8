"""A small synthetic survey, laid out as HiRISE and Planet Four publish theirs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from p4dask import synthetic
from p4dask.errors import P4daskError
from p4dask.geometry import MARKING_COLUMNS, tile_grid
from p4dask.sources.inputs import OUTPUT_MARKER
from p4dask.sources.jp2 import load_glymur


@dataclass(frozen=True)
class _Scene:
    obsid: str
    region: str
    ls: float
    shape: tuple[int, int]
    markings: int
    wind: float
    dead_ccd: bool = False


# No orbit has these numbers, so the demo cannot be taken for a real observation.
_SCENES = (
    _Scene("ESP_000001_0950", "Demo_Plain", 195, (2400, 1012), 110, 35),
    _Scene("ESP_000002_0950", "Demo_Plain", 215, (2400, 2024), 330, 50),
    _Scene("ESP_000003_0985", "Demo_Ridge", 205, (1800, 2024), 220, 200, dead_ccd=True),
)
_RED_ONLY_ROWS = 120


def make_survey(folder: Path) -> tuple[Path, Path]:
    """Write 10-bit JP2s and a catalog under `folder`, the same each time; return their folders."""
    if folder.exists() and any(folder.iterdir()) and not (folder / OUTPUT_MARKER).exists():
        raise P4daskError(
            f"{folder}: exists and was not written by p4dask, so it is left alone. "
            "Choose another --out."
        )
    images, catalog = folder / "images", folder / "catalog"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()
    images.mkdir(exist_ok=True)
    catalog.mkdir(exist_ok=True)

    markings, tiles = [], []
    for seed, scene in enumerate(_SCENES):
        rng = np.random.default_rng(seed)
        drawn = synthetic.random_markings(rng, scene.shape, scene.markings, 17, scene.wind).round(2)
        path = images / f"{scene.obsid}_RGB.NOMAP.JP2"
        path.unlink(missing_ok=True)
        load_glymur().Jp2k(
            path, data=_paint(rng, scene, drawn), numres=5, cratios=[8], irreversible=True
        )
        markings.append(pd.DataFrame(drawn, columns=MARKING_COLUMNS).assign(obsid=scene.obsid))
        grid = tile_grid(scene.obsid, *scene.shape, reduced_by=1)
        places = pd.DataFrame(grid.centres, columns=["x_hirise", "y_hirise"])
        tiles.append(places.assign(tile_id=grid.ids, obsid=scene.obsid))

    table = pd.concat(markings)
    is_fan = table["distance"].notna()
    tables = {
        "fan": table[is_fan].dropna(axis=1),
        "blotch": table[~is_fan].dropna(axis=1),
        "tile_coords": pd.concat(tiles),
        "metadata": pd.DataFrame(
            [(s.obsid, s.region, s.ls, 1012 / s.shape[1]) for s in _SCENES],
            columns=["OBSERVATION_ID", "roi_name", "SOLAR_LONGITUDE", "map_scale"],
        ),
    }
    for role, rows in tables.items():
        rows.to_csv(catalog / f"demo_{role}.csv", index=False)
    return images, catalog


def _paint(rng: np.random.Generator, scene: _Scene, markings: np.ndarray) -> np.ndarray:
    """(y, x, 3) uint16 of 10-bit values."""
    slopes = np.exp(0.06 * synthetic.smooth_noise(rng, scene.shape, 120))
    ground = synthetic.ground(rng, scene.shape, roughness=0.05) * slopes
    cover = synthetic.dust(rng, scene.shape, markings, softness=0.15)
    tones = ((640, 0.85), (530, 0.75), (470, 0.7))
    image = np.dstack([level * ground * (1 - depth * cover) for level, depth in tones])
    image[:_RED_ONLY_ROWS, :, 1:] = 0
    if scene.dead_ccd:
        image[:, scene.shape[1] // 2 :] = 0
    return np.clip(image, 0, 1000).astype(np.uint16)
