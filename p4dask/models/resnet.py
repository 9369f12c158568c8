"""The tile classifier's ResNet-50, laid out as timm's so that timm's ImageNet weights fit it.

`keras.applications.ResNet50` strides its 1x1 convolutions, and these weights stride the 3x3 ones.
"""

from pathlib import Path
from typing import Any

import keras
from keras import layers
from safetensors import SafetensorError
from safetensors.numpy import load_file

from p4dask.errors import P4daskError

Tensor = Any

_TORCH_NAMES = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def resnet50() -> keras.Model:
    """From (batch, y, x, 3), ImageNet-normalised, to the chances of empty and marked (batch, 2)."""
    inputs = keras.Input((None, None, 3))
    x = layers.ReLU()(_conv(inputs, 64, 7, 2, "conv1", "bn1"))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    for stage, count in enumerate((3, 4, 6, 3)):
        for block in range(count):
            stride = 2 if stage and not block else 1
            x = _bottleneck(x, 64 << stage, stride, f"layer{stage + 1}_{block}")
    x = layers.GlobalAveragePooling2D(name="features")(x)
    x = layers.Dense(2, activation="softmax", kernel_initializer="zeros", name="head")(x)
    return keras.Model(inputs, x, name="resnet50")


def load_imagenet(network: keras.Model, path: Path) -> None:
    """Fill all but the head from a safetensors file with timm's or torchvision's names."""
    try:
        tensors = load_file(path)
        for layer in network.layers[:-1]:
            for variable in layer.weights:
                values = tensors[f"{layer.name.replace('_', '.')}.{_TORCH_NAMES[variable.name]}"]
                variable.assign(values.transpose(2, 3, 1, 0) if values.ndim == 4 else values)
    except (OSError, SafetensorError, KeyError, ValueError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise P4daskError(f"{path}: not usable as ResNet-50 weights: {cause}.") from None


def _conv(x: Tensor, channels: int, size: int, stride: int, name: str, norm: str) -> Tensor:
    # With a stride, Keras's "same" pads one side only, and PyTorch both.
    padded = layers.ZeroPadding2D(size // 2)(x) if size > 1 and stride > 1 else x
    padding = "same" if stride == 1 else "valid"
    x = layers.Conv2D(channels, size, stride, padding, use_bias=False, name=name)(padded)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=norm)(x)


def _bottleneck(x: Tensor, channels: int, stride: int, name: str) -> Tensor:
    y = layers.ReLU()(_conv(x, channels, 1, 1, f"{name}_conv1", f"{name}_bn1"))
    y = layers.ReLU()(_conv(y, channels, 3, stride, f"{name}_conv2", f"{name}_bn2"))
    y = _conv(y, 4 * channels, 1, 1, f"{name}_conv3", f"{name}_bn3")
    if x.shape[-1] != y.shape[-1]:
        x = _conv(x, 4 * channels, 1, stride, f"{name}_downsample_0", f"{name}_downsample_1")
    return layers.ReLU()(layers.Add()([x, y]))
