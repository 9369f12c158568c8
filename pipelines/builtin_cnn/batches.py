"""Training batches: real and drawn patches, each seen under a light and a camera of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import drawn
import numpy as np
from mosaics import Mosaic
from outlined import Tile
from scenes import PATCH, Scene, blurred, log_uniform, noise, overlaid, patch

from p4dask.models import heads
from p4dask.models.architectures import MOST_ENLARGED, PIXEL_M

Batch = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Sources:
    """All that patches are cut from."""

    grounds: Sequence[Scene]
    dusts: Sequence[Scene]
    tiles: Sequence[Tile] = ()
    mosaics: Sequence[Mosaic] = ()


def batches(
    rng: np.random.Generator, sources: Sources, size: int, outlined: float, weak: float
) -> Iterator[Batch]:
    """Yield batches without end, with these shares from outlined tiles and from mosaics."""
    while True:
        samples = []
        for choice in (np.arange(size) + rng.random(size)) / size:
            is_coarse = rng.random() < 0.35
            if choice < outlined:
                scene = _outlined(rng, sources, is_coarse)
            elif choice < outlined + weak:
                scene, is_coarse = _weakly_labelled(rng, sources), False
            else:
                scene = _drawn(rng, sources)
                if (
                    is_coarse and sources.mosaics
                ):  # which say best what is called a fan at that size
                    scene.deposits["fan"] = np.nan
            samples.append(_photographed(rng, scene, is_coarse))
        yield tuple(map(np.stack, zip(*samples, strict=True)))


def _pick(rng: np.random.Generator, choices: Sequence, weighted: bool = False):
    weights = np.array([each.weight for each in choices]) if weighted else None
    return choices[rng.choice(len(choices), p=weights / weights.sum() if weighted else None)]


def _anywhere(rng: np.random.Generator, scene: Scene, zoom: float, upright: bool = False) -> Scene:
    size = np.array(scene.planes.shape[1::-1])
    margin = np.minimum(0.4 * PATCH / zoom, 0.45 * size)
    return patch(rng, scene, complex(*rng.uniform(margin, size - margin)), zoom, upright)


def _tile(rng: np.random.Generator, sources: Sources, is_coarse: bool) -> Scene:
    tile = _pick(rng, sources.tiles, weighted=True)
    if is_coarse:  # as a mosaic shows it
        reduction = 10 / MOST_ENLARGED * log_uniform(rng, 0.7, 1.3)
    else:
        reduction = max(PIXEL_M / tile.map_scale, 1.6) * log_uniform(rng, 0.45, 2.2)
    stored = max((each for each in tile.sizes if each <= reduction), default=min(tile.sizes))
    return _anywhere(rng, tile.sizes[stored], min(stored / reduction, 2.5), rng.random() < 0.3)


def _outlined(rng: np.random.Generator, sources: Sources, is_coarse: bool) -> Scene:
    scene = _tile(rng, sources, is_coarse)
    if rng.random() < 0.35:
        top = _tile(rng, sources, is_coarse)
        red, marked, counted, _ = np.moveaxis(top.planes, -1, 0)
        if (bare := (marked == 0) & (counted > 0)).any():
            light = np.where(counted > 0, red / (np.median(red[bare]) + 1e-3), 1)
            near = np.clip(3 * blurred(np.ascontiguousarray(marked), 5), 0, 1)
            scene = overlaid(scene, 1 + near * (light - 1), top)
    return scene


def _mosaic(rng: np.random.Generator, mosaic: Mosaic, zoom: float) -> Scene:
    centre = _pick(rng, mosaic.centres) + complex(*rng.uniform(-22, 22, 2))
    return patch(rng, mosaic.scene, centre, zoom, upright=rng.random() < 0.6)


def _weakly_labelled(rng: np.random.Generator, sources: Sources) -> Scene:
    zoom = MOST_ENLARGED if rng.random() < 0.55 else log_uniform(rng, 1, 4)
    scene = _mosaic(rng, _pick(rng, sources.mosaics), zoom)
    if (
        zoom < MOST_ENLARGED
    ):  # it looks sharp, and so would teach that small sharp fans are blotches
        scene.deposits["fan"] = np.nan
    return scene


def _drawn(rng: np.random.Generator, sources: Sources) -> Scene:
    """Draw deposits, or none, on drawn ground or on real ground with light and dark exchanged."""
    if sources.mosaics and rng.random() < 0.4:
        planes = _mosaic(rng, _pick(rng, sources.mosaics), log_uniform(rng, 1.3, 3)).planes
        has_data = planes[..., 2] > 0
        red = np.median(planes[..., 0][has_data]) - planes[..., 0] if has_data.any() else 0
        planes[..., 0] = 0.55 + np.minimum(red, 0.1)
        planes[..., 1], planes[..., 2:] = 0, has_data[..., None]
    else:
        zoom = 1 if rng.random() < 0.5 else rng.uniform(1, 2.5)
        planes = _anywhere(rng, _pick(rng, sources.grounds), zoom, upright=zoom == 1).planes
        planes[..., 0] = 0.55 + (planes[..., 0] - 0.55) * log_uniform(rng, 0.08, 1.3)
    # Nearly every tile of the mosaics has a deposit, so beside them more patches are left bare.
    scene, choice = Scene(planes), rng.random()
    if choice < 0.12:
        planes[..., 0] = drawn.defrosted(rng, planes[..., 0])
    elif choice > (0.45 if sources.mosaics else 0.25):
        dust = _anywhere(rng, _pick(rng, sources.dusts), log_uniform(rng, 0.9, 1.3))
        planes[..., 2:] *= dust.planes[..., 2:] > 0
        red = np.ascontiguousarray(planes[..., 0])
        scene = overlaid(scene, drawn.light_through(rng, red, dust, planes[..., 2] > 0), dust)
    return scene


def _photographed(rng: np.random.Generator, scene: Scene, is_coarse: bool) -> Batch:
    """Make the network's input and targets. A coarse one is enlarged from half the size."""
    red, marked, counted, listed = (np.array(each) for each in np.moveaxis(scene.planes, -1, 0))
    if rng.random() < 0.15:  # so that gaps in the data tell the network nothing
        gap = np.s_[: rng.integers(PATCH // 2), : rng.integers(2 * PATCH)]
        np.rot90(counted, rng.integers(4))[gap] = 0
    has_data = counted > 0
    level = red[has_data].mean() if has_data.any() else 0.5
    red = np.where(has_data, np.maximum(red, 0), level) / (level + 0.01)

    slopes = noise(rng, rng.uniform(90, 250))
    if rng.random() < 0.15:  # a scarp
        slopes = np.tanh(noise(rng, 400) * log_uniform(rng, 5, 40) + 0.3 * slopes)
    red = (red + 0.03) ** log_uniform(rng, 0.65, 1.5) * np.exp(
        slopes * log_uniform(rng, 0.005, 0.2)
    )
    if rng.random() < 0.4:
        red += rng.uniform(-0.8, 1) * (red - blurred(red, rng.uniform(0.6, 1.5)))
    if is_coarse:
        red = cv2.resize(red, None, None, 0.5, 0.5, cv2.INTER_AREA)
        red += rng.uniform(0, 0.6) * (red - blurred(red, 0.8))
    grain = rng.standard_normal(red.shape, np.float32)
    red += grain * red.std() * log_uniform(rng, 0.01, 0.25)
    gain = rng.uniform(60, 160) * (log_uniform(rng, 0.2, 1) if rng.random() < 0.3 else 1)
    image = np.uint8(np.clip((red - 1) * gain + rng.uniform(0.8 * gain, 170) + 0.5, 0, 255))
    if rng.random() < (0.7 if is_coarse else 0.15):
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 93))]
        image = cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_GRAYSCALE)
    red = cv2.resize(np.float32(image) / 255, (PATCH, PATCH))

    def cells(plane: np.ndarray) -> np.ndarray:
        return cv2.resize(plane, (PATCH // heads.CELL,) * 2, interpolation=cv2.INTER_AREA)

    target = heads.targets(cells(marked), cells(counted), scene.deposits, cells(listed * has_data))
    return np.float32(np.dstack([red * has_data, has_data])), target
