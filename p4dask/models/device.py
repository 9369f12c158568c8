"""What Keras's backend runs on."""

import shutil
from functools import cache


@cache
def has_gpu_driver() -> bool:
    """Known without Keras, which takes seconds and 0.7 GB to load."""
    return shutil.which("nvidia-smi") is not None


def maps_on_gpu() -> bool:
    return has_gpu_driver() and has_gpu()


def has_gpu() -> bool:
    import keras

    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    if keras.backend.backend() == "torch":
        import torch

        return torch.cuda.is_available()
    import tensorflow

    return bool(tensorflow.config.list_physical_devices("GPU"))
