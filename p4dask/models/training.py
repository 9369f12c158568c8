"""The training loop for one network, which a checkpoint lets resume where it stopped."""

import time
import zipfile
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from p4dask.errors import P4daskError
from p4dask.models.folder import save_arrays
from p4dask.models.recipes import Recipe, compile_network, rate_at
from p4dask.models.sampling import STEPS_PER_WINDOW, Sample, Sampler

if TYPE_CHECKING:
    import keras

_READERS = 2


def fit(
    network: "keras.Model",
    recipe: Recipe,
    sampler: Sampler,
    checkpoint: Path,
    interval: float,
    report: Callable[[int], None],
    before_checkpoint: Callable[[int], None],
) -> list[float]:
    """Train, and return each step's loss. `report` is told how many steps are done.

    A checkpoint is saved every `interval` seconds. `before_checkpoint` is told the steps too, and
    raises if this run has lost its folder.
    """
    compile_network(network, recipe)
    state = {str(i): v for i, v in enumerate([*network.variables, *network.optimizer.variables])}
    losses: list[float] = []
    if checkpoint.exists():
        try:
            with np.load(checkpoint, allow_pickle=False) as saved:
                losses = saved["losses"].tolist()
                for key, variable in state.items():
                    variable.assign(saved[key])
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise P4daskError(f"{checkpoint}: is damaged ({error}). Remove it.") from None

    saved_at = time.monotonic()
    with closing(batches(sampler, len(losses), recipe.sizes[0])) as remaining:
        for x, y in remaining:
            network.optimizer.learning_rate = rate_at(recipe, len(losses))
            network.reset_metrics()
            losses.append(float(network.train_on_batch(x, y, return_dict=True)["fit"]))
            if not np.isfinite(losses[-1]):
                raise P4daskError(f"The loss diverged at step {len(losses)}. Lower the --rate.")
            if time.monotonic() - saved_at >= interval:
                before_checkpoint(len(losses))
                save_arrays(checkpoint, {"losses": losses} | state)
                saved_at = time.monotonic()
            report(len(losses))
    return losses


def batches(sampler: Sampler, first: int, stop: int) -> Generator[Sample, None, None]:
    """The batches of these steps. The next turn's windows are read during this turn's steps."""
    pool = ThreadPoolExecutor(_READERS, "p4dask-read")

    def begin(turn: int) -> list["Future[list[Sample]]"]:
        return [pool.submit(sampler.samples, turn, slot) for slot in range(sampler.batch)]

    try:
        ahead = begin(first // STEPS_PER_WINDOW)
        for step in range(first, stop):
            turn, index = divmod(step, STEPS_PER_WINDOW)
            if step == first or index == 0:
                slots, ahead = [future.result() for future in ahead], begin(turn + 1)
            yield sampler.assemble(step, [samples[index] for samples in slots])
    finally:
        pool.shutdown(cancel_futures=True)
