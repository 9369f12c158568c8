"""The vane: a network that says, at each pixel, whether a deposit there is a fan, and its wind."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from p4dask.models.folder import ARCHITECTURES as SEGMENTERS
from p4dask.models.folder import BUILT_IN, View, build_network, fill, sha256_of

if TYPE_CHECKING:
    import keras

# In its own pixels. The halo is its whole receptive field.
HALO, PATCH = 64, 768
# A reading is kept as whole numbers, which add up exactly in any order.
UNIT = 1000

_BUILT_IN = Path(__file__).parent / "builtin" / "vane.npz"
_lock = threading.Lock()


@dataclass(frozen=True)
class Vane:
    """A file of weights. With no `path`, each worker finds the built-in one for itself."""

    path: Path | None
    sha256: str

    @classmethod
    def at(cls, path: Path | None = None) -> "Vane":
        return cls(path, sha256_of(path or _BUILT_IN))


def view(reduced_by: float, map_scale: float) -> View:
    """It sees a tenth of full size, which is all that it had real examples of."""
    fifth = SEGMENTERS[BUILT_IN].view(reduced_by, map_scale)
    return View(2 * fifth.step, fifth.map_scale)


def read(vane: Vane, features: np.ndarray) -> np.ndarray:
    """(y, x, 3) int16 in `UNIT`s: a fan's logit, and the wind's x and y, shorter where unsure.

    It is the mean with a mirror image's, so that flips are followed as exactly as turns.
    """
    with _lock:
        plain, mirrored = (
            _network(vane).predict_on_batch(features[None, ::order])[0] for order in (1, -1)
        )
    mean = (plain + mirrored[::-1] * (1, 1, -1)) / 2
    return np.rint(np.clip(mean, -30, 30) * UNIT).astype(np.int16)


@lru_cache(maxsize=4)
def _network(vane: Vane) -> "keras.Model":
    return fill(build_network("vane"), vane.path or _BUILT_IN, vane.sha256)
