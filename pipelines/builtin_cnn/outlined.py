"""The real tiles that have the volunteers' outlines."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import Image
from scenes import Scene
from scipy import ndimage

from p4dask.geometry import MARKING_COLUMNS, Span
from p4dask.kernels import ellipses, shapes
from p4dask.kernels.burn import burn_outlines
from p4dask.kernels.runs import runs_of

# Deposits this near a tile's edge may be filed under its neighbour, and so be missing here.
_EDGE_PX = 30
# Outlines were painted out of the tiles in this folder. Their traces are gone at this reduction.
_INPAINTED, _TRACES_GONE = "outlined", 5


@dataclass(frozen=True, eq=False)
class Tile:
    """`sizes` has the scene at several reductions, and `weight` says how often to draw from it."""

    name: str
    source: str
    region: str
    map_scale: float
    sizes: dict[float, Scene]
    weight: float


def markings_in(folder: Path) -> dict[str, np.ndarray]:
    """Read the markings of each tile that has any."""
    table = pd.concat(map(pd.read_csv, [folder / "shapes.csv", *sorted(folder.glob("catalog/*"))]))
    return {name: rows[list(MARKING_COLUMNS)].to_numpy() for name, rows in table.groupby("obsid")}


def read_tiles(reference: Path) -> list[Tile]:
    tiles = []
    for folder in (reference / "labelled", reference / _INPAINTED):
        table, markings = pd.read_csv(folder / "observations.csv"), markings_in(folder)
        alike = Counter(table["source_obsid"])
        for row in table.itertuples():
            scene, first = _scene(folder, row.obsid, markings.get(row.obsid)), 1
            if folder.name == _INPAINTED:
                scene, first = scene.reduced(_TRACES_GONE), _TRACES_GONE
            sizes = {first * 1.25**n: scene.reduced(1.25**n) for n in range(12)}
            weight = (len(scene.deposits) + 5) ** 0.3 / np.sqrt(alike[row.source_obsid])
            known = row.obsid, row.source_obsid, row.roi_name, row.map_scale
            tiles.append(Tile(*known, sizes, weight))
    return tiles


def _scene(folder: Path, name: str, markings: np.ndarray | None) -> Scene:
    red = np.asarray(Image.open(folder / f"images/{name}.png").convert("RGB"))[..., 0]
    if (path := folder / f"masks/{name}.png").exists():
        mask = np.asarray(Image.open(path).convert("L")) > 0
    else:
        mask = burn_outlines(shapes.outlines(markings), Span(0, len(red)), red.shape[1]) > 0
    counted = np.full(red.shape, 0.3)
    counted[_EDGE_PX:-_EDGE_PX, _EDGE_PX:-_EDGE_PX] = counted[mask] = 1
    if markings is None:
        deposits, merged = _single_regions(mask)
        listed = counted * ~merged
    else:
        deposits, listed = ellipses.from_markings(markings), counted
    return Scene(np.uint8(np.dstack([red, 255 * mask, 255 * counted, 255 * listed])), deposits)


def _single_regions(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Take each convex region for one deposit of unknown kind. The others' pixels come second."""
    labels, count = ndimage.label(mask)
    deposits, merged = [], np.zeros(mask.shape, bool)
    for region in (np.uint8(labels == n + 1) for n in range(count)):
        outline = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][0]
        if cv2.contourArea(outline) > 0.93 * cv2.contourArea(cv2.convexHull(outline)):
            deposits.append(ellipses.from_runs(runs_of(region), np.array([0])))
        else:
            merged |= region > 0
    found = np.concatenate(deposits)
    found["fan"], found["score"] = np.nan, 1
    return found, merged
