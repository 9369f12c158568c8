"""The tile classifier's ResNet-50, laid out as timm's so that timm's ImageNet weights fit it.

`keras.applications.ResNet50` strides its 1x1 convolutions, and these weights stride the 3x3 ones.
Batch norm keeps ImageNet's statistics, which a few tiles would only spoil, and is folded away.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers
from safetensors import SafetensorError
from safetensors.numpy import load_file

from p4dask.errors import P4daskError
from p4dask.models.operations import Tensor

_BLOCKS = [(stage, block) for stage, count in enumerate((3, 4, 6, 3), 1) for block in range(count)]
# The stem and the first stage find edges and specks, which are the same on Mars.
_FIXED = ("conv1", "layer1")
_KERNEL_RMS = 0.05


class _Conv(layers.Conv2D):
    """Each filter is a fixed `scale` times a kernel of one size, so one rate suits them all."""

    def build(self, shape: Any) -> None:
        super().build(shape)
        self.scale = self.add_weight((self.filters,), "ones", trainable=False, name="scale")

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return super().convolution_op(inputs, kernel * self.scale)


def resnet50(blocks: int = len(_BLOCKS)) -> keras.Model:
    """From (batch, y, x, 3), ImageNet-normalised, to the chance (batch, 1) that a tile is marked.

    It ends after the first `blocks`. One deposit marks a tile, so the head sees maxima with means.
    """
    inputs = keras.Input((None, None, 3))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(_conv(inputs, 64, 7, 2, "conv1")))
    for stage, block in _BLOCKS[:blocks]:
        stride = 2 if stage > 1 and not block else 1
        x = _bottleneck(x, 32 << stage, stride, f"layer{stage}_{block}")
    pools = layers.GlobalAveragePooling2D(name="features"), layers.GlobalMaxPooling2D()
    x = layers.Concatenate(name="pooled")([pool(x) for pool in pools])
    x = layers.BatchNormalization(center=False, scale=False, trainable=False, name="standard")(x)
    x = layers.Dense(1, activation="sigmoid", kernel_initializer="zeros", name="head")(x)
    return keras.Model(inputs, x, name="resnet50")


def load_imagenet(network: keras.Model, path: Path) -> None:
    """Fill the convolutions from a safetensors file with timm's or torchvision's names."""
    try:
        tensors = load_file(path)
        for layer in (layer for layer in network.layers if isinstance(layer, _Conv)):
            name = layer.name.replace("_", ".")
            norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
            kernel = tensors[f"{name}.weight"].transpose(2, 3, 1, 0).astype(np.float32)
            gamma, beta, mean, variance = (
                tensors[f"{norm}.{part}"].astype(np.float32)
                for part in ("weight", "bias", "running_mean", "running_var")
            )
            gain = gamma / np.sqrt(variance + 1e-5)
            size = np.sqrt(np.square(kernel).mean(axis=(0, 1, 2))) / _KERNEL_RMS + 1e-12
            layer.kernel.assign(kernel / size)
            layer.scale.assign(gain * size)
            layer.bias.assign(beta - mean * gain)
    except (OSError, SafetensorError, KeyError, ValueError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise P4daskError(f"{path}: not usable as ResNet-50 weights: {cause}.") from None


def standardise(network: keras.Model, batches: Iterable[np.ndarray]) -> None:
    """Centre and scale the head's inputs on these tiles. A rare feature is not blown up."""
    pooled = keras.Model(network.input, network.get_layer("pooled").output)
    values = np.concatenate([pooled.predict_on_batch(batch) for batch in batches])
    spread = values.std(axis=0)
    variance = np.square(spread + 0.3 * spread.mean())
    network.get_layer("standard").set_weights([values.mean(axis=0), variance])


def _conv(x: Tensor, channels: int, size: int, stride: int, name: str, relu: bool = True) -> Tensor:
    # With a stride, Keras's "same" pads one side only, and PyTorch both.
    padded = layers.ZeroPadding2D(size // 2)(x) if size > 1 and stride > 1 else x
    return _Conv(
        channels,
        size,
        stride,
        "same" if stride == 1 else "valid",
        activation="relu" if relu else None,
        kernel_initializer="zeros",
        trainable=not name.startswith(_FIXED),
        name=name,
    )(padded)


def _bottleneck(x: Tensor, channels: int, stride: int, name: str) -> Tensor:
    y = _conv(_conv(x, channels, 1, 1, f"{name}_conv1"), channels, 3, stride, f"{name}_conv2")
    y = _conv(y, 4 * channels, 1, 1, f"{name}_conv3", relu=False)
    if x.shape[-1] != y.shape[-1]:
        x = _conv(x, 4 * channels, 1, stride, f"{name}_downsample_0", relu=False)
    return layers.ReLU()(layers.Add()([x, y]))
