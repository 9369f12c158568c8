"""Rebuild the vane's weights, with the built-in `cnn`'s help. docs/wind.md says how it learns.

    python pipelines/builtin_cnn/vane.py REFERENCE_DATA TENTH_SIZE_MOSAICS WORK_FOLDER [--half N]

It writes WORK_FOLDER/vane.npz. With `--half N` it leaves half of the regions out, and writes
vaneN.npz, and their names in vaneN.txt, for `benchmarks/wind.py`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import batches
import keras
import numpy as np
import plumes
from drawn import halved
from fitting import Settings, fit, without_edges
from keras import ops
from material import prepared, without_group
from real import Observation, logits
from scipy import ndimage

from p4dask.models import folder

REAL_SHARE, BATCH, RATE, SIDE = 0.5, 20, 5e-3, 72
PLAIN_STEPS = 250


def label(finder: keras.Model, observation: Observation) -> None:
    """Weights for the deposits that `cnn` finds, and for how much of a fan their tile makes them.

    No real direction is ever learnt from. In a tile with both kinds, each counts as half a fan.
    """
    found = logits(finder, observation) > 0
    planes = np.zeros((2, *found.shape), np.float32)
    for box, (fans, blotches) in zip(observation.tiles, observation.kinds, strict=True):
        window = np.s_[box[1] : box[3], box[0] : box[2]]
        weight = min(12 / np.sqrt(found[window].sum() + 1), 1) * found[window]
        planes[:, *window] = weight, weight * fans * (1 - 0.45 * blotches)
    observation.mask = np.uint8(255 * planes)


def lessons(
    rng: np.random.Generator, grounds: np.ndarray, drawn: np.ndarray, real: list[Observation]
) -> Iterator[batches.Batch]:
    """Targets are the last five planes of `plumes.scene`, times `valid`."""
    thin = [each for each in real if each.area < 0.05 * each.planes[3].sum()]
    halves = np.array([halved(np.float32(scene)) for scene in grounds])

    def drawn_picture() -> batches.Picture:
        scene, choice = np.float32(batches.pick(rng, drawn)), rng.random()
        if choice < 0.35:
            ground = batches.synthetic_ground(rng, batches.pick(rng, halves))
        elif choice < 0.6:
            ground = batches.reversed_ground(rng, batches.pick(rng, thin))
        else:
            ground = batches.real_crop(rng, batches.pick(rng, thin))
        if not ground.valid[:, 1:].any():
            return drawn_picture()
        picture = batches.drawn_over(rng, ground, np.array([*scene[:2], np.ones_like(scene[0])]))
        shown, picture.mask = picture.mask[0], scene[2:] * picture.mask
        if choice < 0.6:  # whatever else is dark here is shadow, which has no wind
            dark = ground.bands[0] < 0.9 * ndimage.uniform_filter(ground.bands[0], 21)
            picture.mask[[0, 2]] += 0.2 * dark * (shown * scene[0] < 0.02)
        return picture

    def sample() -> batches.Batch:
        if rng.random() < REAL_SHARE:
            picture = batches.real_crop(rng, batches.pick(rng, real))
            picture.mask = np.pad(2 * picture.mask, [(0, 3), (0, 0), (0, 0)])
        else:
            picture = drawn_picture()
        inputs, target = batches.restretched(rng, picture, batches.pick(rng, halves)[4], 0.6)
        top, left = rng.integers(4, len(inputs) - SIDE - 3, size=2)
        window, order = np.s_[top : top + SIDE, left : left + SIDE], batches.pick(rng, (1, -1))
        target = target[..., :-1] * target[..., -1:] * np.float32([1, 1, 1, 1, order])
        return (inputs[window][::order], target[window][::order]) if target.any() else sample()

    return batches.in_batches(sample, BATCH)


def first_lessons(rng: np.random.Generator, drawn: np.ndarray) -> Iterator[batches.Batch]:
    """Deposits on plain ground. Started on real texture, it never finds a fan's direction."""

    def sample() -> batches.Batch:
        scene = np.float32(batches.pick(rng, drawn))[:, :SIDE, :SIDE]
        grey = rng.normal(0, 0.02, (SIDE, SIDE)) - rng.uniform(0.3, 0.9) * scene[0]
        inputs = np.dstack([grey, grey, grey, np.ones_like(grey), np.zeros_like(grey)])
        return np.float32(inputs), np.dstack(scene[2:])

    return batches.in_batches(sample, BATCH)


def loss(target, reading):
    weight, fans, blown, wind = target[..., 0], target[..., 1], target[..., 2], target[..., 3:]
    entropy = weight * ops.softplus(reading[..., 0]) - fans * reading[..., 0]
    miss = ops.sum((reading[..., 1:] - wind / (blown[..., None] + 1e-6)) ** 2, axis=-1)
    # The square shortens the arrow where either end may be the source, and the root sharpens it.
    # On blotches, the root would hold every arrow at zero from the start.
    return 10 * ops.mean(
        entropy + blown * miss + 0.5 * ops.norm(wind, axis=-1) * (miss + 1e-3) ** 0.5
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("reference", "mosaics", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--half", choices=["0", "1"], default="")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--scenes", type=int, default=Settings.scenes)
    args = parser.parse_args()

    grounds, real = prepared(args.reference, args.mosaics, args.work, args.scenes)
    weights = args.work / f"vane{args.half}.npz"
    if args.half:
        real, left_out = without_group(real, int(args.half), 2)
        weights.with_suffix(".txt").write_text("\n".join(sorted(left_out)))
    keras.utils.set_random_seed(0)
    finder = without_edges(folder.load_network(folder.read_model(folder.BUILT_IN)))
    vane = folder.build_network("vane")
    for observation in real:
        label(finder, observation)
    drawn = np.array([plumes.scene(seed) for seed in range(3 * args.scenes)])
    rate = keras.optimizers.schedules.CosineDecay(RATE, PLAIN_STEPS + args.steps)
    vane.compile(keras.optimizers.AdamW(rate, weight_decay=0.05), loss)
    rng = np.random.default_rng(0)
    fit(vane, first_lessons(rng, drawn), PLAIN_STEPS)
    fit(vane, lessons(rng, grounds, drawn, real), args.steps)
    folder.save_weights(vane, weights)


if __name__ == "__main__":
    main()
