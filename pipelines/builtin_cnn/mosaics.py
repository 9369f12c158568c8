"""The tenth-size observations, and model-labelled masks and deposits that fit the catalog's totals.

No outline is known for them. What is known is each one's marked area and the fans' share of it,
and whether each tile has fans and whether it has blotches.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scenes import Scene, blurred
from scipy import ndimage, special

import p4dask
from p4dask.geometry import Span, Tiles, cut, round_up, tile_centres
from p4dask.kernels import ellipses, splitting
from p4dask.models import heads
from p4dask.models.architectures import ARCHITECTURES, STRIDE, View
from p4dask.models.features import features
from p4dask.models.operations import Predict

REDUCED_BY = 10
_ROWS, _HALO = 1024, 64
# How much a model-labelled mask counts, where real outlines count 255; and its centres and shapes.
_COUNTED, _SHAPES_COUNT = 230, 0.3
# Markings touch and overlap, and the smallest do not show at this size.
_REGIONS_PER_MARKING = 0.55
_WIND_REACH_PX = 250


@dataclass(frozen=True, eq=False)
class Mosaic:
    """An observation. The volunteers' `markings` in it cover an `area` of the mosaic's pixels.

    `boxes` (n, 4) are the tiles that have a picture, and `kinds` (n, 2) says whether each has fans
    and blotches. In those that are `empty`, no pixel is marked.
    """

    name: str
    region: str
    scene: Scene
    area: float
    markings: float
    fan_share: float
    boxes: np.ndarray
    kinds: np.ndarray
    empty: np.ndarray

    @property
    def centres(self) -> np.ndarray:
        return (self.boxes[:, :2] + self.boxes[:, 2:]) @ (0.5, 0.5j)

    @property
    def has_data(self) -> np.ndarray:
        return self.scene.planes[..., 2] > 0


def read_mosaics(reference: Path, folder: Path) -> list[Mosaic]:
    table = pd.read_csv(reference / "tenth/observations.csv", index_col="OBSERVATION_ID")
    by_kind = pd.read_csv(reference / "catalog/coverage_by_kind.csv", index_col="obsid")
    fan_shares = by_kind["fan_fraction"] / (by_kind["fan_fraction"] + by_kind["blotch_fraction"])
    mosaics = []
    for name, tiles in pd.read_csv(reference / "tenth/tiles.csv").groupby("obsid"):
        image = p4dask.open_image(folder / f"{name}.png").compute(scheduler="synchronous")
        red, valid = image["image"][0].to_numpy(), image["valid"].to_numpy()
        scene = Scene(np.dstack([red, 0 * red, _COUNTED * valid, 0 * red]))
        centres = tile_centres(tiles[["x_tile", "y_tile"]].to_numpy())
        boxes = Tiles(tiles["tile_id"].tolist(), centres).boxes(REDUCED_BY)
        shown, marked = tiles["fans"].notna(), tiles["marked"] == 1
        # A marked tile with no picture mostly holds a sliver of its neighbour's marking. Where most
        # of the absent tiles are marked, though, whole marked tiles were lost.
        lost = (marked & ~shown).sum()
        lost *= (lost / max((~shown).sum(), 1)) ** 2 * 0.7
        kept = 1 / (1 + lost / (marked & shown).sum())
        totals = (
            table.at[name, "catalog_px"] / REDUCED_BY**2 * kept,
            table.at[name, "markings"] * kept,
        )
        kinds = tiles.loc[shown, ["fans", "blotches"]].to_numpy() == 1
        empty = ~kinds.any(axis=1) & ~marked[shown].to_numpy()
        known = *totals, np.nan_to_num(fan_shares.get(name)), boxes[shown], kinds, empty
        mosaics.append(Mosaic(name, table.at[name, "roi_name"], scene, *known))
    return mosaics


def outputs(network: Predict, mosaic: Mosaic) -> np.ndarray:
    """Run the network as `p4dask run` would. Its cells are then the mosaic's pixels."""
    (height, width), parts = mosaic.has_data.shape, []
    planes = mosaic.scene.planes[..., 0], *[np.uint8(mosaic.has_data)] * 2
    for rows in cut(height, _ROWS):
        stored = rows.with_halo(_HALO, height), Span(0, width)
        own = [Span(2 * span.start, round_up(2 * span.stop, STRIDE)) for span in stored]
        window = [plane[stored[0].slice] for plane in planes]
        x = features(ARCHITECTURES["cnn"], View(1 / heads.CELL), window, np.ones(1), stored, own)
        parts.append(network(x[None])[0, rows.within(stored[0]).slice, :width])
    return np.vstack(parts)


def level_for_area(mosaic: Mosaic, logits: np.ndarray) -> float:
    """Find the logit that as many pixels exceed as the volunteers marked."""
    rank = round(mosaic.area)
    return float(np.partition(logits[mosaic.has_data], -rank)[-rank])


def relabelled(network: Predict, mosaic: Mosaic) -> Mosaic:
    """Let the network say where the deposits are, and the catalog how much of each kind."""
    planes = outputs(network, mosaic)
    logits = _fitted_mask(mosaic, planes[..., heads.MASK])

    found = single_deposits(planes, logits > 0)
    found["score"] = _SHAPES_COUNT
    found["fan"] = _kinds(found, mosaic)
    found["wind"] = _winds(found)

    labels = mosaic.scene.planes.copy()
    labels[..., 1] = np.rint(255 * special.expit(2.5 * logits))
    labels[..., 3] = _COUNTED * mosaic.has_data
    return replace(mosaic, scene=Scene(labels, found))


def single_deposits(planes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Read a mask's single deposits, with sizes drawn towards the area that each region has."""
    found = ellipses.moved(heads.peaks(planes, mask), 1 / heads.CELL)
    regions = ndimage.label(mask)[0]
    homes = regions[found["peak"].imag.astype(int), found["peak"].real.astype(int)]
    kept = splitting.distinct(found, homes)
    found, homes = found[kept], homes[kept]
    listed = np.bincount(homes, np.pi * found["radius"] ** 2)[homes]
    found["radius"] *= (np.bincount(regions.ravel())[homes] / listed) ** 0.25
    return found


def _fitted_mask(mosaic: Mosaic, logits: np.ndarray) -> np.ndarray:
    """Shift the logits to give the catalog's area, spread over about as many deposits as it has.

    Left to itself, each round would widen the large deposits and drop the small ones.
    """
    allowed = mosaic.has_data
    for left, top, right, bottom in mosaic.boxes[mosaic.empty]:
        allowed[top:bottom, left:right] = False
    around = blurred(np.ascontiguousarray(logits), 3)
    for sharpening in (0, 0.2, 0.35, 0.5):
        sharp = np.where(allowed, logits - sharpening * around, -30)
        sharp -= level_for_area(mosaic, sharp)
        if ndimage.label(sharp > 0)[1] >= _REGIONS_PER_MARKING * mosaic.markings:
            break
    return sharp


def _kinds(found: np.ndarray, mosaic: Mosaic) -> np.ndarray:
    """Rule out a kind that no tile there has, and shift the odds until fans have their share."""
    possible = np.zeros((*mosaic.has_data.shape, 2), bool)
    for (left, top, right, bottom), kinds in zip(mosaic.boxes, mosaic.kinds, strict=True):
        possible[top:bottom, left:right] |= kinds
    fans, blotches = possible[found["peak"].imag.astype(int), found["peak"].real.astype(int)].T
    logits = 1.5 * special.logit(found["fan"].clip(1e-4, 1 - 1e-4)) + 12.0 * fans - 12.0 * blotches
    chances = special.expit(logits + np.linspace(-6, 6, 121)[:, None])
    areas = found["radius"] ** 2
    return chances[np.abs(chances @ areas - mosaic.fan_share * areas.sum()).argmin()]


def _winds(found: np.ndarray) -> np.ndarray:
    """Keep each direction that agrees with its neighbours, or reverse it if then it does."""
    row, weights = found["peak"].imag.astype(int), found["fan"] * found["radius"]
    arrows, spread = found["wind"] * weights, _WIND_REACH_PX

    def around(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter1d(np.bincount(row, values), spread, mode="constant")[row]

    if not len(found):
        return arrows
    mean = around(arrows.real) + 1j * around(arrows.imag)
    agreement = np.abs(mean) / (around(np.abs(arrows)) + 0.02)
    usual, own = np.exp(1j * np.angle(mean)), np.exp(1j * np.angle(found["wind"]))
    along = (own / usual).real
    turned = np.exp(1j * np.angle(found["wind"] * np.sign(along) + 0.3 * usual))
    follows = (agreement > 0.5) & (np.abs(along) > 0.75)
    winds = np.where(follows, turned, own * (np.abs(found["wind"]) > 0.85))
    return winds * (found["fan"] > 0.35)
