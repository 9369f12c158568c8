"""The vane's network. Turning its input by a quarter turns its output, by construction.

Every feature comes in four copies, one for each quarter turn, which share their weights. So what
it learns of one direction holds for four.
"""

from typing import Any

import keras
from keras import layers, ops

from p4dask.models.cnn import brightness, undiluted
from p4dask.models.operations import Tensor

_TURNS = 4


def vane() -> keras.Model:
    """From `cnn`'s five channels to a fan's logit and the wind's x and y, each (batch, y, x)."""
    inputs = keras.Input((None, None, 5))
    bands, has_data = undiluted(ops, inputs)
    masks = [layers.MaxPooling2D(2**level)(has_data) for level in (1, 2, 3)]
    x = ops.concatenate([brightness(ops, bands), has_data, inputs[..., 4:]], -1)

    fine = _Turning(8, 6, first=True, name="first")(x) * masks[0]
    fine = _Turning(8, 3, name="fine")(fine) * masks[0]
    middle = layers.AveragePooling2D(2)(fine)
    for name in ("middle0", "middle1"):
        middle = _Turning(16, 3, name=name)(middle) * masks[1]
    x = _Turning(20, 3, name="coarse")(layers.AveragePooling2D(2)(middle)) * masks[2]
    x = _Turning(16, 3, dilation=2, name="context")(x)
    x = _Turning(12, 3, name="up1")((layers.UpSampling2D(2)(x) + middle) * masks[1])
    x = _Turning(8, 1, name="up0")(layers.UpSampling2D(2)(x)) + fine
    x = _Turning(3, 1, last=True, name="reading")(_Turning(8, 1, name="mix")(x))

    turn = [x[..., 3 * n : 3 * n + 3] for n in range(_TURNS)]
    logit = (turn[0] + turn[1] + turn[2] + turn[3])[..., :1] / 2
    ahead, aside = (turn[0] - turn[2])[..., 1:], (turn[1] - turn[3])[..., 1:]
    wind = [ahead[..., :1] + aside[..., 1:], ahead[..., 1:] - aside[..., :1]]
    x = ops.concatenate([logit, *wind], -1)
    return keras.Model(inputs, layers.UpSampling2D(2, interpolation="bilinear")(x), name="vane")


class _Turning(layers.Layer):
    """A convolution whose channels are (turn, feature). The `first` also halves the size."""

    def __init__(
        self,
        features: int,
        size: int,
        dilation: int = 1,
        first: bool = False,
        last: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.features, self.size, self.dilation, self.first = features, size, dilation, first
        self.norm = None if last else layers.BatchNormalization(momentum=0.9)

    def build(self, shape: tuple[int, ...]) -> None:
        start = "he_normal" if self.norm else keras.initializers.RandomNormal(stddev=0.02)
        sizes = self.size, self.size, shape[-1], self.features
        self.kernel = self.add_weight(shape=sizes, initializer=start, name="kernel")
        if self.norm:
            self.norm.build((None, None, None, self.features))

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        kernels = [self.kernel]
        for _ in range(1, _TURNS):
            turned = ops.flip(ops.swapaxes(kernels[-1], 0, 1), 0)
            kernels.append(ops.roll(turned, 0 if self.first else x.shape[-1] // _TURNS, 2))
        stride = 2 if self.first else 1
        x = ops.conv(x, ops.concatenate(kernels, -1), stride, "same", dilation_rate=self.dilation)
        if self.norm is None:
            return x
        shape = ops.shape(x)
        alike = self.norm(ops.reshape(x, (*shape[:2], -1, self.features)), training=training)
        return ops.reshape(ops.relu(alike), shape)

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return shape[0], None, None, _TURNS * self.features
