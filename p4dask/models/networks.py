"""The two segmentation networks, in backend-neutral Keras 3.

Both take (batch, y, x, 3) float32, with y and x multiples of 32, and give the chance of a deposit,
(batch, y, x, 1). Model folders store weights by layer name, so these names must never change.
"""

from typing import Any

import keras
from keras import layers

Tensor = Any


def cnn() -> keras.Model:
    """A small U-Net. Each output pixel sees at most 128 px each way."""
    inputs = keras.Input((None, None, 3))
    x, skips = inputs, []
    for level, channels in enumerate((12, 24, 32, 48)):
        x = _conv(x, channels, f"down{level}", stride=2)
        if level:
            x = _conv(x, channels, f"level{level}")
        skips.append(x)
    x = _conv(x, 48, "context", dilation=3)
    for level in (2, 1, 0):
        channels = skips[level].shape[-1]
        x = layers.UpSampling2D(2)(_conv(x, channels, f"narrow{level}", size=1, relu=False))
        x = _conv(layers.Add()([x, skips[level]]), channels, f"up{level}")
    x = layers.Conv2DTranspose(1, 2, strides=2, activation="sigmoid", name="deposit")(x)
    return keras.Model(inputs, x, name="cnn")


def hrnet() -> keras.Model:
    """The paper's HRNet: four parallel branches of 16, 32, 64 and 128 channels."""
    inputs = keras.Input((None, None, 3))
    x = layers.BatchNormalization(momentum=0.9, name="input_norm")(inputs)
    x = _conv(x, 64, "stem0", stride=2, relu=False)
    x = _conv(x, 64, "stem1", stride=2)
    for i in range(4):
        x = _bottleneck(x, f"bottleneck{i}")

    branches = [_conv(x, 16, "branch0")]
    for stage, modules in enumerate((1, 4, 3), start=1):
        branches.append(_conv(x, 16 << stage, f"branch{stage}", stride=2))
        for module in range(modules):
            name = f"stage{stage}_module{module}"
            branches = [_basic_blocks(b, f"{name}_branch{i}") for i, b in enumerate(branches)]
            branches = [_fuse(branches, i, f"{name}_fuse{i}") for i in range(len(branches))]
        x = branches[-1]

    x = branches[0]
    for i in range(2):
        x = _conv(layers.UpSampling2D(2)(x), 32, f"head{i}")
    x = layers.Softmax()(_conv(x, 2, "classes", size=1, relu=False))
    return keras.Model(inputs, x[..., 1:], name="hrnet")


def _conv(
    x: Tensor,
    channels: int,
    name: str,
    size: int = 3,
    stride: int = 1,
    dilation: int = 1,
    relu: bool = True,
) -> Tensor:
    x = layers.Conv2D(
        channels,
        size,
        strides=stride,
        dilation_rate=dilation,
        padding="same",
        use_bias=False,
        kernel_initializer="he_normal",
        name=name,
    )(x)
    x = layers.BatchNormalization(momentum=0.9, name=f"{name}_norm")(x)
    return layers.ReLU()(x) if relu else x


def _sum(terms: list[Tensor]) -> Tensor:
    return layers.ReLU()(layers.Add()(terms))


def _bottleneck(x: Tensor, name: str) -> Tensor:
    y = _conv(_conv(x, 64, f"{name}_in", size=1), 64, f"{name}_mid")
    y = _conv(y, 256, f"{name}_out", size=1, relu=False)
    if x.shape[-1] != 256:
        x = _conv(x, 256, f"{name}_shortcut", size=1, relu=False)
    return _sum([x, y])


def _basic_blocks(x: Tensor, name: str) -> Tensor:
    channels = x.shape[-1]
    for i in range(4):
        y = _conv(x, channels, f"{name}_block{i}a")
        x = _sum([x, _conv(y, channels, f"{name}_block{i}b", relu=False)])
    return x


def _fuse(branches: list[Tensor], target: int, name: str) -> Tensor:
    """Every branch brought to the resolution and width of branch `target`, and summed."""
    channels = branches[target].shape[-1]
    terms = []
    for source, x in enumerate(branches):
        if source > target:
            x = _conv(x, channels, f"{name}_from{source}", size=1, relu=False)
            x = layers.UpSampling2D(2 ** (source - target))(x)
        for step in range(source, target):
            last = step == target - 1
            width = channels if last else x.shape[-1]
            x = _conv(x, width, f"{name}_from{source}_{step}", stride=2, relu=not last)
        terms.append(x)
    return _sum(terms)
