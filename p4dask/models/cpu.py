"""A trained segmenter on the CPU: Keras's answer, for less work and without loading Keras."""

from functools import partial

import numpy as np

from p4dask.models import cnn, hrnet
from p4dask.models.arrays import Arrays
from p4dask.models.hrnet_cpu import StagedHrnet
from p4dask.models.operations import Predict


def network(architecture: str, weights: dict[str, np.ndarray]) -> Predict:
    """Raises `ValueError` if the `weights` are not just those of the architecture."""
    predict: Predict
    if architecture == "hrnet":
        predict, channels = StagedHrnet(Arrays(weights, winograd=True)), hrnet.CHANNELS
    else:  # Winograd's way takes a second to compile, which the small network would not win back.
        predict, channels = partial(cnn.chance, Arrays(weights, winograd=False)), cnn.CHANNELS
    with np.errstate(all="ignore"):
        if np.isnan(predict(np.ones((1, 32, 32, channels), np.float32))).any():
            raise ValueError("the network overflows")
    if weights:
        raise ValueError(f"{len(weights)} arrays are extra, such as {min(weights)}")
    return predict
