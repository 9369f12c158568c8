"""The segmenters' `Operations` on NumPy's arrays, with trained weights."""

from typing import Any

import numpy as np

from p4dask.kernels.convolution import Convolution

_KERAS_EPSILON = 1e-3


class Arrays:
    """Each layer takes its arrays out of `weights` when it first runs, or raises `ValueError`."""

    numpy: Any = np

    def __init__(self, weights: dict[str, np.ndarray], winograd: bool) -> None:
        self._weights, self._winograd = weights, winograd
        self._convolutions: dict[str, Convolution] = {}

    def conv(
        self,
        x: np.ndarray,
        channels: int,
        name: str,
        size: int = 3,
        stride: int = 1,
        dilation: int = 1,
        relu: bool = True,
        plus: np.ndarray | None = None,
    ) -> np.ndarray:
        if name not in self._convolutions:
            folded = self.folded(name, size, x.shape[-1], channels)
            self._convolutions[name] = Convolution(*folded, stride, dilation, self._winograd)
        return self._convolutions[name](x, relu, plus)

    def plain(
        self, x: np.ndarray, channels: int, name: str, size: int, relu: bool = False, **options: Any
    ) -> np.ndarray:
        if name not in self._convolutions:
            kernel = self._take(f"{name}.kernel", size, size, x.shape[-1], channels)
            has_bias = options.get("use_bias", True)
            bias = self._take(f"{name}.bias", channels) if has_bias else np.zeros(channels)
            self._convolutions[name] = Convolution(kernel, bias, winograd=self._winograd)
        return self._convolutions[name](x, relu)

    def add(
        self, x: np.ndarray, y: np.ndarray, name: str | None = None, relu: bool = False
    ) -> np.ndarray:
        x += y
        return np.maximum(x, 0, out=x) if relu else x

    def sigmoid(self, x: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(x / 2)) / 2

    def mean_pool(self, x: np.ndarray, name: str) -> np.ndarray:
        return _pooled(np.add, x) / 4

    def max_pool(self, x: np.ndarray) -> np.ndarray:
        return _pooled(np.maximum, x)

    def repeat(self, x: np.ndarray) -> np.ndarray:
        return x.repeat(2, 2).repeat(2, 1)

    def interpolate(self, x: np.ndarray) -> np.ndarray:
        for _ in "yx":
            near, far = 0.75 * x, 0.25 * np.concatenate([x[:, :1], x, x[:, -1:]], 1)
            x = np.stack([near + far[:, :-2], near + far[:, 2:]], 2)
            x = x.reshape(len(x), -1, *x.shape[3:]).swapaxes(1, 2)
        return np.ascontiguousarray(x)

    def folded(self, name: str, size: int, given: int, made: int) -> tuple[np.ndarray, np.ndarray]:
        """A convolution and its batch norm as one kernel and one bias."""
        scale, shift = self.scale_and_shift(f"{name}_norm", made)
        return self._take(f"{name}.kernel", size, size, given, made) * scale, shift

    def scale_and_shift(self, name: str, channels: int) -> tuple[np.ndarray, np.ndarray]:
        parts = "gamma", "beta", "moving_mean", "moving_variance"
        gamma, beta, mean, variance = (self._take(f"{name}.{part}", channels) for part in parts)
        if variance.min() < 0:
            raise ValueError(f"{name} has a negative variance")
        scale = gamma / np.sqrt(variance + _KERAS_EPSILON)
        return scale, beta - mean * scale

    def _take(self, key: str, *shape: int) -> np.ndarray:
        if key not in self._weights:
            raise ValueError(f"{key} is missing")
        if (values := self._weights.pop(key)).shape != shape:
            raise ValueError(f"{key} has the shape {values.shape}, and not {shape}")
        return values


def _pooled(combine: np.ufunc, x: np.ndarray) -> np.ndarray:
    x = combine(x[:, ::2], x[:, 1::2])
    return combine(x[:, :, ::2], x[:, :, 1::2])
