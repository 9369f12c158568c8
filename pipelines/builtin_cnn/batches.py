"""Training batches of real and drawn scenes, each under a stretch and a light of its own."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from drawn import SIDE, halved, log_uniform
from PIL import Image
from real import Observation
from scipy import ndimage

from p4dask.models.inference import features
from p4dask.sources.products import MAP_SCALES

CROP = SIDE // 2
Batch = tuple[np.ndarray, np.ndarray]


@dataclass
class Picture:
    """`bands` (3, y, x) is brightness over the image's mean; `mask` is (target, y, x)."""

    bands: np.ndarray
    valid: np.ndarray
    mask: np.ndarray
    map_scale: float


def pick(rng: np.random.Generator, choices: Sequence):
    return choices[rng.integers(len(choices))]


def real_crop(rng: np.random.Generator, observation: Observation) -> Picture:
    side = round(CROP * np.exp(rng.uniform(-0.25, 0.25))) if rng.random() < 0.5 else CROP
    left, top, right, bottom = observation.tiles[rng.integers(len(observation.tiles))]
    y = max((top + bottom - side) // 2 + rng.integers(-20, 21), 0)
    x = max((left + right - side) // 2 + rng.integers(-12, 13), 0)
    window = np.s_[..., y : y + side, x : x + side]
    masks = np.zeros((1, 0, 0)) if observation.mask is None else observation.mask[window] / 255
    part, planes = (
        observation.planes[:4][window],
        np.zeros((4 + len(masks), side, side), np.float32),
    )
    planes[:4, : part.shape[1], : part.shape[2]] = part
    planes[4:, : masks.shape[1], : masks.shape[2]] = masks
    if rng.random() < 0.6:
        # Mosaics have gaps where tiles are empty, which must not tell the network what to expect.
        inside = np.zeros((side, side), bool)
        inside[max(top - y, 0) : bottom - y, max(left - x, 0) : right - x] = True
        planes[3] *= inside
    if side != CROP:
        size = (CROP, CROP), Image.Resampling.BICUBIC
        planes = np.array([Image.fromarray(plane).resize(*size) for plane in planes])
    bands = planes[:3] / np.float32(np.maximum(observation.means, 16))[:, None, None]
    valid = abs(planes[3] - 1) < 0.01
    return Picture(bands, valid, planes[4:].clip(0, 1), observation.map_scale)


def drawn_over(rng: np.random.Generator, ground: Picture, scene: np.ndarray) -> Picture:
    """Deposits on bare ground, dark enough to stand out from its texture. Some scenes get none."""
    lit = ndimage.uniform_filter(ground.bands[0], 15) > 0.35  # black ground shows none
    dust, haze, marked = scene[:3] * lit * (rng.random() < 0.75)
    roughness = np.abs(np.diff(ground.bands[0]))[ground.valid[:, 1:]].mean()
    depth = log_uniform(rng, min(0.25 + 3 * roughness, 0.8), 1)
    shade = depth * np.maximum(dust, haze * rng.uniform(0, 0.45))
    # Dust darkens red most, and fresh frost around it is blue.
    bluer = rng.uniform(0.3, 1.1) ** np.float32([0, 1, 1.3])[:, None, None]
    frost = haze * (1 - dust) * rng.uniform(0, 0.6) * (rng.random() < 0.2)
    bands = ground.bands * (1 - shade * bluer + frost * np.float32([0.4, 1, 1.3])[:, None, None])
    return Picture(bands * (1 + shade.mean()), ground.valid, marked[None], pick(rng, MAP_SCALES))


def synthetic_ground(rng: np.random.Generator, scene: np.ndarray) -> Picture:
    tint = 1 + rng.normal(0, 0.2) * np.float32([0, 1, 1.3])[:, None, None]
    bands = np.exp(np.clip(log_uniform(rng, 0.01, 0.25) * scene[3] * tint, -2, 0.7))
    if rng.random() < 0.6:  # where no deposit is darker, the stretch makes shadows and slopes black
        light = rng.uniform(0.08, 0.35) * scene[3] * tint + rng.uniform(0, 0.6) * scene[4]
        bands = np.clip(1 + np.where(light > 0, rng.uniform(0.4, 1) * light, light), 0, 2.2)
    valid = np.ones(scene.shape[1:], bool)
    if rng.random() < 0.4:
        valid[: rng.integers(len(valid) * 3 // 4), : rng.integers(2 * len(valid))] = False
    return Picture(bands, valid, np.zeros((1, *valid.shape), np.float32), 0.5)


def reversed_ground(rng: np.random.Generator, observation: Observation) -> Picture:
    """Real texture with no dark deposit, since light and dark have changed places."""
    picture = real_crop(rng, observation)
    if picture.valid.sum() < CROP * 8:
        return reversed_ground(rng, observation)
    level = picture.bands.mean(axis=(1, 2), where=picture.valid, keepdims=True)
    picture.bands = np.clip(2 - (picture.bands + 0.1) / (level + 0.1), 0.3, 1.4)
    return picture


def restretched(
    rng: np.random.Generator, picture: Picture, slopes: np.ndarray, strength: float
) -> Batch:
    """The network's input, and the target: the mask, and where it counts."""
    tint = np.float32([0, 1, 1.3])[:, None, None]
    bands = np.maximum(picture.bands, 0) + 0.05
    contrast = np.exp(strength * (rng.normal(0, 0.2) + rng.normal(0, 0.25) * tint))
    light = rng.normal(0, 0.15) + slopes * log_uniform(rng, 0.01, 0.35) * (
        1 + rng.normal(0, 0.3) * tint
    )
    bands = np.exp(contrast * np.log(bands) + strength * (light + rng.normal(0, 0.1) * tint)) - 0.05
    if rng.random() < 0.4:
        blurred = ndimage.uniform_filter(np.where(picture.valid, bands, 1), (0, 3, 3))
        bands += rng.uniform(-0.5, 0.6) * (bands - blurred)
    bands += rng.standard_normal(slopes.shape, np.float32) * log_uniform(rng, 0.001, 0.03)
    level = rng.uniform(50, 160)
    image = np.uint8(np.clip(np.where(picture.valid, bands, 1) * level + 0.5, 0, 255))
    if rng.random() < 0.3:
        file = io.BytesIO()
        Image.fromarray(np.dstack(image)).save(file, "JPEG", quality=int(rng.integers(70, 95)))
        image = np.moveaxis(np.asarray(Image.open(file)), -1, 0)
    colour = picture.valid & (rng.random() < 0.7)
    map_scale = picture.map_scale if rng.random() < 0.75 else pick(rng, MAP_SCALES)
    inputs = features(image, picture.valid, colour, np.full(3, level), map_scale)
    return np.float32(inputs), np.dstack([*picture.mask, picture.valid]).astype(np.float32)


def turned_anyhow(rng: np.random.Generator, sample: Batch) -> Batch:
    turns, order = rng.integers(4), pick(rng, (1, -1))
    return tuple(np.rot90(each, turns)[::order] for each in sample)


def in_batches(sample: Callable[[], Batch], size: int) -> Iterator[Batch]:
    while True:
        yield tuple(map(np.stack, zip(*(sample() for _ in range(size)), strict=True)))


def coarse_batches(
    rng: np.random.Generator,
    scenes: np.ndarray,
    observations: list[Observation],
    size: int,
    real_share: float,
    strength: float,
) -> Iterator[Batch]:
    """At a tenth of full size, for the part of the network that finds deposits."""
    thin = [each for each in observations if each.area < 0.1 * each.planes[3].sum()]
    halves = np.array([halved(np.float32(scene)) for scene in scenes])

    def sample() -> Batch:
        deposits, ground, slopes = halves[rng.integers(len(halves), size=3)]
        if rng.random() < real_share:
            picture = real_crop(rng, pick(rng, observations))
        elif rng.random() < 0.35:
            picture = drawn_over(rng, reversed_ground(rng, pick(rng, thin)), deposits)
        else:
            picture = drawn_over(rng, synthetic_ground(rng, ground), deposits)
        return turned_anyhow(rng, restretched(rng, picture, slopes[4], strength))

    return in_batches(sample, size)


def dim_batches(
    rng: np.random.Generator, scenes: np.ndarray, observations: list[Observation], size: int
) -> Iterator[Batch]:
    """Bare ground that is far darker than its image's mean, as a slope turned from the sun is."""
    halves = np.array([halved(np.float32(scene)) for scene in scenes])

    def sample() -> Batch:
        ground, slopes = halves[rng.integers(len(halves), size=2)]
        real = rng.random() < 0.3
        picture = (
            reversed_ground(rng, pick(rng, observations)) if real else synthetic_ground(rng, ground)
        )
        picture.bands, picture.mask = picture.bands * rng.uniform(0.25, 0.6), 0 * picture.mask
        return turned_anyhow(rng, restretched(rng, picture, slopes[4], 0.7))

    return in_batches(sample, size)


def fine_batches(rng: np.random.Generator, scenes: np.ndarray, size: int) -> Iterator[Batch]:
    """On the network's own grid, for its edges. A third have no more detail than a tenth has."""

    def sample() -> Batch:
        deposits, ground, slopes = np.float32(scenes[rng.integers(len(scenes), size=3)])
        picture = drawn_over(rng, synthetic_ground(rng, ground), deposits)
        inputs, target = turned_anyhow(rng, restretched(rng, picture, slopes[4], 1))
        if rng.random() < 1 / 3:
            inputs = halved(inputs.T).T.repeat(2, axis=0).repeat(2, axis=1)
        return inputs, target

    return in_batches(sample, size)
