"""The tenth-size observations, and masks for them that have the catalog's area.

No outline is known for them: only the markings' area and number, and which tiles have none.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import ndimage, special

import p4dask
from p4dask.geometry import Tiles, cut, round_up, tile_centres
from p4dask.models.inference import features

if TYPE_CHECKING:
    import keras

REDUCED_BY = 10
_ROWS, _HALO = 896, 64
# Markings overlap, and the smallest do not show at this size.
_DEPOSITS_PER_MARKING = 0.6


@dataclass(eq=False)
class Observation:
    """`planes` (6, y, x) uint8: three bands, `valid`, `colour`, and darkness."""

    name: str
    region: str
    map_scale: float
    planes: np.ndarray
    means: np.ndarray
    area: float  # marked, in the mosaic's pixels
    markings: int
    tiles: np.ndarray  # the boxes of those that have a picture
    empty: np.ndarray  # and of those with no marking
    kinds: np.ndarray  # (tile, 2): whether each of `tiles` has fans, and blotches
    mask: np.ndarray | None = None  # (target, y, x) uint8, 255 for a sure deposit


def prepare(mosaic: Path, folder: Path) -> None:
    """Keep a mosaic's planes in a file that several trainings can share."""
    image = p4dask.open_image(mosaic).compute(scheduler="synchronous")
    red, valid = np.float32(image["image"][0]) + 15, image["valid"].to_numpy()
    ground = valid == 1
    for _ in range(2):  # the second time, without what is plainly darker than its surroundings
        total, count = (ndimage.uniform_filter(np.float32(a), 61) for a in (red * ground, ground))
        darkness = np.clip(1 - red * count / np.maximum(total, 1e-3), -1, 1) * valid
        ground &= darkness < darkness[valid == 1].std()
    darkness = ndimage.gaussian_filter(darkness, 0.6)
    levels = np.clip(64 + 16 * darkness / darkness[valid == 1].std(), 0, 255)
    np.save(folder / mosaic.stem, np.uint8([*image["image"], valid, image["colour"], levels]))


def read_observations(reference: Path, folder: Path) -> list[Observation]:
    table = pd.read_csv(reference / "tenth/observations.csv", index_col="OBSERVATION_ID")
    observations = []
    for name, tiles in pd.read_csv(reference / "tenth/tiles.csv").groupby("obsid"):
        row, planes = table.loc[name], np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
        means = [planes[band].mean(where=planes[4 if band else 3] == 1) for band in range(3)]
        centres = tile_centres(tiles[["x_tile", "y_tile"]].to_numpy())
        boxes = Tiles(tiles["tile_id"].tolist(), centres).boxes(REDUCED_BY)
        shown, marked = tiles["fans"].notna(), tiles["marked"] == 1
        # A marked tile with no picture mostly holds a sliver of its neighbour's marking. Where most
        # of the absent tiles are marked, though, whole marked tiles were lost.
        lost = (marked & ~shown).sum()
        lost *= (lost / max((~shown).sum(), 1)) ** 2 * 0.7
        area = row["catalog_px"] / REDUCED_BY**2 / (1 + lost / (marked & shown).sum())
        empty = (tiles["fans"] + tiles["blotches"] == 0) & ~marked
        known = row["roi_name"], row["map_scale"], planes, np.array(means), area, row["markings"]
        kinds = tiles.loc[shown, ["fans", "blotches"]].to_numpy()
        observations.append(Observation(name, *known, boxes[shown], boxes[empty], kinds))
    return observations


def logits(model: "keras.Model", observation: Observation) -> np.ndarray:
    """(y, x), from pieces of few shapes, since a backend may compile each shape afresh."""
    planes = observation.planes
    height, width = planes.shape[1:]
    inputs = np.zeros((round_up(height, _ROWS) + 2 * _HALO, round_up(width, 32), 5), np.float32)
    inputs[_HALO:][:height, :width] = features(
        planes[:3], planes[3], planes[4], observation.means, observation.map_scale
    )
    pieces = [inputs[None, rows.start :][:, : _ROWS + 2 * _HALO] for rows in cut(height, _ROWS)]
    chance = np.vstack([model.predict_on_batch(x)[0, _HALO:-_HALO, :, 0] for x in pieces])
    return special.logit(np.clip(chance[:height, :width], 1e-9, 1 - 1e-7))


def level_for_area(observation: Observation, scores: np.ndarray) -> float:
    """The score that as many pixels exceed as the volunteers marked."""
    scores, rank = scores[observation.planes[3] == 1], round(observation.area)
    return float(np.partition(scores, -rank)[-rank])


def relabel(model: "keras.Model", observation: Observation, darkness: float) -> None:
    """The model and the ground's darkness say where deposits are, and the catalog how much.

    Left to itself, each round would widen large deposits and drop small ones. So the scores are
    sharpened until the area is spread over about as many deposits as the volunteers found.
    """
    plain = logits(model, observation) + np.float32(darkness / 16) * observation.planes[5]
    blurred = ndimage.gaussian_filter(plain, 2.5)
    for sharpening in (0, 0.3, 0.5, 0.65):
        scores = plain - sharpening * blurred
        for left, top, right, bottom in observation.empty:
            scores[top:bottom, left:right] = -100
        scores -= level_for_area(observation, scores)
        _, deposits = ndimage.label((scores > 0) & (observation.planes[3] == 1))
        if deposits >= _DEPOSITS_PER_MARKING * observation.markings:
            break
    observation.mask = np.uint8(np.rint(255 * special.expit(3 * scores)))[None]
