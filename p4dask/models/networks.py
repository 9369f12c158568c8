"""The segmenters in backend-neutral Keras 3, to train them."""

from typing import Any

import keras
from keras import layers

from p4dask.models.architectures import ARCHITECTURES
from p4dask.models.operations import Tensor


def segmenter(architecture: str) -> keras.Model:
    """Build an untrained network. It takes (batch, y, x, channel), y and x multiples of 32."""
    chosen = ARCHITECTURES[architecture]
    x = keras.Input((None, None, chosen.channels))
    return keras.Model(x, chosen.define(_Layers(), x), name=architecture)


class _Layers:
    numpy = keras.ops

    def conv(
        self,
        x: Tensor,
        channels: int,
        name: str,
        size: int = 3,
        stride: int = 1,
        dilation: int = 1,
        relu: bool = True,
        plus: Tensor = None,
    ) -> Tensor:
        options: dict[str, Any] = {"use_bias": False, "kernel_initializer": "he_normal"}
        x = self.plain(x, channels, name, size, strides=stride, dilation_rate=dilation, **options)
        x = self.norm(x, f"{name}_norm")
        x = x if plus is None else self.add(x, plus)
        return layers.ReLU()(x) if relu else x

    def plain(
        self, x: Tensor, channels: int, name: str, size: int, relu: bool = False, **options: Any
    ) -> Tensor:
        then = "relu" if relu else None
        return layers.Conv2D(channels, size, padding="same", activation=then, name=name, **options)(
            x
        )

    def norm(self, x: Tensor, name: str) -> Tensor:
        return layers.BatchNormalization(momentum=0.9, name=name)(x)

    def add(self, x: Tensor, y: Tensor, relu: bool = False) -> Tensor:
        x = layers.Add()([x, y])
        return layers.ReLU()(x) if relu else x

    def sigmoid(self, x: Tensor) -> Tensor:
        return keras.ops.sigmoid(x)

    def mean_pool(self, x: Tensor, factor: int = 2) -> Tensor:
        return layers.AveragePooling2D(factor)(x)

    def box_mean(self, x: Tensor, size: int) -> Tensor:
        return layers.AveragePooling2D(size, strides=1)(layers.ZeroPadding2D(size // 2)(x))

    def max_pool(self, x: Tensor) -> Tensor:
        return layers.MaxPooling2D(2)(x)

    def repeat(self, x: Tensor) -> Tensor:
        return layers.UpSampling2D(2)(x)

    def interpolate(self, x: Tensor, factor: int = 2) -> Tensor:
        return layers.UpSampling2D(factor, interpolation="bilinear")(x)
