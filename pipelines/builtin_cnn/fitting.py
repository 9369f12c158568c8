"""The rounds of training: drawn scenes, then real ones under ever better masks, then edges."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import keras
import numpy as np
from batches import Batch, coarse_batches, dim_batches, fine_batches
from real import Observation, level_for_area, logits, relabel
from scipy import stats

from p4dask.models.folder import build_network, save_arrays
from p4dask.models.recipes import entropy_and_jaccard


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    scenes: int = 1000
    rounds: int = 4
    steps: int = 1000  # in each round
    batch: int = 16
    rate: float = 3e-3
    real_share: float = 0.65
    darkness: float = 1.0  # logits per standard deviation of it, in the masks of real scenes
    stretch: float = 0.7
    edge_steps: int = 300
    shadow_steps: int = 250


def at_a_tenth(network: keras.Model) -> keras.Model:
    """The network as `p4dask run` applies it to an image reduced by ten."""
    inputs = keras.Input((None, None, 5))
    chance = network(keras.layers.UpSampling2D(2)(inputs))
    return keras.Model(inputs, keras.layers.AveragePooling2D(2)(chance))


def without_edges(network: keras.Model) -> keras.Model:
    """The U-Net alone, whose own pixels are a tenth of full size."""
    inputs, logits = (network.get_layer(name).output for name in ("coarse", "logits"))
    return keras.Model(inputs, keras.ops.sigmoid(logits))


def fit_deposits(
    network: keras.Model,
    scenes: np.ndarray,
    observations: list[Observation],
    settings: Settings,
    checkpoint: Path,
) -> None:
    _train_only(network, edges=False)
    model = without_edges(network)
    rate = keras.optimizers.schedules.CosineDecayRestarts(settings.rate, settings.steps, 1, 0.8)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.05), entropy_and_jaccard)
    model.optimizer.build(model.trainable_variables)
    state = {str(i): v for i, v in enumerate([*model.variables, *model.optimizer.variables])}
    if checkpoint.exists():
        for key, values in np.load(checkpoint).items():
            state[key].assign(values)
    for number in range(int(model.optimizer.iterations.numpy()) // settings.steps, settings.rounds):
        for observation in observations if number else []:
            relabel(model, observation, settings.darkness)
        rng = np.random.default_rng([settings.seed, number])
        real_share = settings.real_share if number else 0
        batches = coarse_batches(
            rng, scenes, observations, settings.batch, real_share, settings.stretch
        )
        fit(model, batches, settings.steps)
        save_arrays(checkpoint, state)


def fit_edges(network: keras.Model, scenes: np.ndarray, settings: Settings) -> None:
    _train_only(network, edges=True)
    rate = keras.optimizers.schedules.CosineDecay(1e-2, settings.edge_steps)
    network.compile(keras.optimizers.Adam(rate), entropy_and_jaccard)
    batches = fine_batches(np.random.default_rng(settings.seed), scenes, 8)
    fit(network, batches, settings.edge_steps)


def calibrate(network: keras.Model, observations: list[Observation]) -> None:
    """Shift the logits until, at each map scale, the area is as often too large as too small."""
    model = at_a_tenth(network)
    scales = np.log2([2 * each.map_scale for each in observations])
    for _ in range(2):
        levels = [level_for_area(each, logits(model, each)) for each in observations]
        line = stats.theilslopes(levels, scales, method="joint")
        network.get_layer("coarse_logit").bias.assign_sub([line.intercept])
        network.get_layer("scale_logit").kernel.assign_sub(np.full((1, 1, 1, 1), line.slope))


def unlearn_shadows(
    network: keras.Model, scenes: np.ndarray, observations: list[Observation], settings: Settings
) -> None:
    """Mark nothing on dim, bare ground, and elsewhere go on saying what it says now."""
    teacher = build_network("cnn")
    for layer in filter(lambda layer: layer.weights, teacher.layers):
        layer.set_weights(network.get_layer(layer.name).get_weights())
    teacher, rng = without_edges(teacher), np.random.default_rng(settings.seed)
    _train_only(network, edges=False)
    for layer in network.layers:
        layer.trainable &= not isinstance(layer, keras.layers.BatchNormalization)
    model = without_edges(network)
    rate = keras.optimizers.schedules.CosineDecay(settings.rate / 10, settings.shadow_steps)
    model.compile(keras.optimizers.Adam(rate), _entropy)

    def mixed(usual: Batch, dim: Batch) -> Batch:
        usual[1][..., :1] = teacher.predict_on_batch(usual[0])
        return np.concatenate([usual[0], dim[0]]), np.concatenate([usual[1], dim[1]])

    usual = coarse_batches(rng, scenes, observations, 11, settings.real_share, settings.stretch)
    fit(model, map(mixed, usual, dim_batches(rng, scenes, observations, 5)), settings.shadow_steps)


def _entropy(target, chance):
    return keras.ops.binary_crossentropy(target[..., :1], chance) * target[..., 1:]


def fit(model: keras.Model, batches: Iterator[Batch], steps: int) -> None:
    """Not `Model.fit`: its clean-up of a generator can deadlock TensorFlow on one thread."""
    losses = [model.train_on_batch(*batch) for batch in islice(batches, steps)]
    print(f"{steps} steps, mean loss {np.mean(losses):.3f}", flush=True)


def _train_only(network: keras.Model, edges: bool) -> None:
    for layer in network.layers:
        layer.trainable = layer.name.startswith("edge") == edges and layer.name != "scale_logit"
