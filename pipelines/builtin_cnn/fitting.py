"""The stages of training: drawn scenes, then real outlines, then rounds with the mosaics too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import keras
import numpy as np
from batches import Batch, Sources, batches
from mosaics import relabelled

from p4dask.models import heads, runtime
from p4dask.models.architectures import ARCHITECTURES
from p4dask.models.folder import save_arrays, weights_of


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    scenes: int = 2500
    batch: int = 8
    drawn_steps: int = 7000
    shape_steps: int = 1800
    outlined_steps: int = 400
    rounds: int = 3
    steps: int = 2000  # in each round
    rate: float = 2e-3
    outlined_share: float = 0.24
    mosaic_share: float = 0.5


def fit_drawn(network: keras.Model, sources: Sources, settings: Settings) -> None:
    """Train on synthetic scenes alone. They show no region, so every fold may start from this."""
    _compile(network, 1.5 * settings.rate, settings.drawn_steps, partial(heads.loss, emphasis=1))
    rng = np.random.default_rng([settings.seed, 0])
    _train(network, batches(rng, sources, settings.batch, 0, 0), settings.drawn_steps)


def fit_shapes(network: keras.Model, sources: Sources, settings: Settings) -> None:
    """Train on synthetic scenes again, with more weight on each deposit's kind and direction."""
    _compile(network, settings.rate, settings.shape_steps)
    rng = np.random.default_rng([settings.seed, 2])
    _train(network, batches(rng, sources, settings.batch, 0, 0), settings.shape_steps)


def fit_real(network: keras.Model, sources: Sources, settings: Settings, checkpoint: Path) -> None:
    """Train on the real tiles, and then in rounds on the mosaics too, labelled afresh for each.

    A stopped run resumes at its last finished round.
    """
    lengths = [settings.outlined_steps, *[settings.steps] * settings.rounds]
    _compile(network, settings.rate, sum(lengths))
    state = {str(i): v for i, v in enumerate([*network.variables, *network.optimizer.variables])}
    if checkpoint.exists():
        for key, values in np.load(checkpoint).items():
            state[key].assign(values)
    for number, steps in enumerate(lengths):
        if int(network.optimizer.iterations) > sum(lengths[:number]):
            continue
        labelled, shares = sources, (0.55, 0.0)
        if number:
            teacher = runtime.network(ARCHITECTURES["cnn"], weights_of(network))
            labelled = replace(sources, mosaics=[relabelled(teacher, m) for m in sources.mosaics])
            shares = settings.outlined_share, settings.mosaic_share
        rng = np.random.default_rng([settings.seed, 1, number])
        _train(network, batches(rng, labelled, settings.batch, *shares), steps)
        save_arrays(checkpoint, state)


def _compile(network: keras.Model, rate: float, steps: int, loss=heads.loss) -> None:
    warm_up = min(100, steps // 2)
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 30, steps - warm_up, 0.02, warmup_target=rate, warmup_steps=warm_up
    )
    network.compile(keras.optimizers.AdamW(schedule, weight_decay=0.05), loss)
    network.optimizer.build(network.trainable_variables)


def _train(network: keras.Model, supply: Iterator[Batch], steps: int) -> None:
    losses = [network.train_on_batch(*batch) for batch in islice(supply, steps)]
    print(
        f"step {int(network.optimizer.iterations)}: loss {np.mean(losses[-200:]):.3f}", flush=True
    )
