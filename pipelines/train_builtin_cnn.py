"""Make the weights of the built-in `cnn`: synthetic deposits over real and synthetic ground.

    python pipelines/train_builtin_cnn.py TILES_FOLDER p4dask/models/builtin

TILES_FOLDER holds unlabelled Planet Four tiles (JPEG). Only their fine texture is used, and no
real marking is seen. About half an hour on two cores; a stopped run resumes from its last epoch.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
from PIL import Image
from scipy import ndimage

from p4dask import synthetic
from p4dask.geometry import Span
from p4dask.kernels import shapes
from p4dask.kernels.burn import burn_outlines
from p4dask.models.folder import build_network, save_model
from p4dask.models.inference import features

SIDE, BATCH, STEPS_PER_EPOCH = 224, 12, 250
SHAPE = (SIDE, SIDE)


def fine_texture(path: Path) -> np.ndarray:
    """A tile's red band over its local mean, which flattens the deposits that it really has."""
    red = np.asarray(Image.open(path).convert("RGB"), np.float32)[..., 0] + 25
    return red / ndimage.gaussian_filter(red, 3)


def real_ground(rng: np.random.Generator, textures: list[np.ndarray]) -> np.ndarray:
    texture = textures[rng.integers(len(textures))]
    side = int(rng.uniform(0.4, 2) * SIDE)
    top, left = (rng.integers(length - side) for length in texture.shape)
    crop = Image.fromarray(texture[top : top + side, left : left + side])
    return np.clip(crop.resize(SHAPE, Image.Resampling.BICUBIC), 0.3, 2) ** rng.uniform(0.4, 1.4)


def scene(rng: np.random.Generator, textures: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """An image (3, y, x) uint8 whose bands average about 110 over a whole strip, and its mask."""
    radius = np.exp(rng.uniform(np.log(1.5), np.log(45)))
    coverage = np.exp(rng.uniform(np.log(0.005), np.log(0.4))) if rng.random() < 0.85 else 0
    count = min(rng.poisson(coverage * SIDE**2 / (4 * radius**2) + (coverage > 0) / 2), 300)
    markings = synthetic.random_markings(
        rng, SHAPE, count, radius, rng.uniform(0, 360), rng.choice([0, 0.3, 0.6, 1])
    )
    # Volunteers draw generously, most of all around small deposits.
    drawn = markings.copy()
    drawn[:, [3, 5, 6]] *= rng.uniform(0.7 if radius < 15 else 0.9, 1.05)
    cover = synthetic.dust(rng, SHAPE, drawn, rng.uniform(0.05, 0.4))

    roughness = np.exp(rng.uniform(np.log(0.01), np.log(0.16)))
    real = rng.random() < 0.6
    texture = real_ground(rng, textures) if real else synthetic.ground(rng, SHAPE, roughness)
    slopes = synthetic.smooth_noise(rng, SHAPE, rng.uniform(30, 120)) * rng.uniform(0, 0.22)
    mottle = synthetic.smooth_noise(rng, SHAPE, rng.uniform(3, 15)) * rng.uniform(0, 0.035)
    brightness = texture * np.exp(slopes + mottle + rng.normal(0, 0.25))

    tint = np.exp(
        rng.normal(0, 0.1) + rng.uniform(0, 0.08) * synthetic.smooth_noise(rng, SHAPE, 40)
    )
    depth, blue_depth = rng.uniform(min(0.25 + texture.std(), 0.6), 1), rng.uniform(0.55, 1.1)
    bands = [
        brightness * tint**k * np.clip(1 - cover * depth * blue_depth**k, 0, None)
        for k in (0, 1, 1.2)
    ]
    image = ndimage.gaussian_filter(110 * np.array(bands), (0, *[rng.uniform(0, 1)] * 2))
    image += rng.normal(0, rng.uniform(0, 4), image.shape)
    mask = burn_outlines(shapes.outlines(markings), Span(0, SIDE), SIDE)
    return np.clip(image, 0, 255).astype(np.uint8), mask


def batches(
    rng: np.random.Generator, scenes: list[tuple[np.ndarray, np.ndarray]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    while True:
        inputs, masks = [], []
        for i in rng.integers(len(scenes), size=BATCH):
            image, mask = scenes[i]
            valid = np.ones(SHAPE, bool)
            if rng.random() < 0.2:
                valid[: rng.integers(SIDE), : rng.integers(2 * SIDE)] = False
            colour = valid & (rng.random() < 0.8)
            x = features(image, valid, colour, np.full(3, 110 * rng.lognormal(0, 0.1)))
            both = np.rot90(np.dstack([x, mask * valid]), rng.integers(4))[:: rng.choice([1, -1])]
            inputs.append(both[..., :3])
            masks.append(both[..., 3:])
        yield np.array(inputs), np.array(masks)


def loss(truth, chance):
    ops = keras.ops
    overlap = ops.sum(truth * chance)
    jaccard = (overlap + 1) / (ops.sum(truth) + ops.sum(chance) - overlap + 1)
    return 3 * ops.mean(ops.binary_crossentropy(truth, chance)) + 1 - jaccard


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=32)
    parser.add_argument("--scenes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    keras.utils.set_random_seed(args.seed)
    rng = np.random.default_rng(args.seed)
    textures = [fine_texture(path) for path in sorted(args.tiles.glob("*.jpg"))]
    if not textures:
        parser.error(f"{args.tiles} holds no .jpg tiles")
    scenes = [scene(rng, textures) for _ in range(args.scenes)]

    network = build_network("cnn")
    steps = args.epochs * STEPS_PER_EPOCH
    network.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, steps)), loss
    )
    backup = Path(tempfile.gettempdir(), f"p4dask-cnn-{args.seed}-{args.epochs}-{args.scenes}")
    network.fit(
        batches(rng, scenes),
        steps_per_epoch=STEPS_PER_EPOCH,
        epochs=args.epochs,
        shuffle=False,
        verbose=2,
        callbacks=[keras.callbacks.BackupAndRestore(str(backup))],
    )
    save_model(
        network,
        args.out,
        trained_on=(
            f"{args.scenes} synthetic scenes: drawn deposits over synthetic ground and over the "
            f"fine texture of {len(textures)} real, unlabelled tiles. No real marking."
        ),
        made_by="pipelines/train_builtin_cnn.py",
        seed=args.seed,
        steps=steps,
    )


if __name__ == "__main__":
    main()
