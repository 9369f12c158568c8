"""The built-in segmenter, in backend-neutral Keras 3, and the convolution that it shares.

Segmenters take (batch, y, x, channel) float32, with y and x multiples of 32, and give the chance
of a deposit, (batch, y, x, 1). Model folders store weights by layer name, so none may ever change.
"""

from typing import Any

import keras
from keras import layers, ops

Tensor = Any

# Keeps a black pixel's logarithm finite, as a share of the image's mean brightness.
_BLACK = 0.15
_EDGE_LOGITS = 3


def cnn(widths: tuple[int, ...] = (16, 32, 48, 64)) -> keras.Model:
    """A U-Net finds deposits at half the input's size, and a shallow branch places their edges.

    The channels are three bands, the share of the pixel that has data, and the map scale's
    logarithm. Each output pixel sees under 128 px each way.
    """
    inputs = keras.Input((None, None, 5))
    coarse = layers.AveragePooling2D(2, name="coarse")(inputs)
    bands, has_data = undiluted(coarse)
    x = ops.concatenate([bands, brightness(bands), has_data, coarse[..., 4:]], -1)

    # With no activation where there is no data, a dead CCD acts just as the image's edge does.
    skips, masks = [], [has_data]
    for level, channels in enumerate(widths):
        if level:
            masks.append(layers.MaxPooling2D(2)(masks[-1]))
        x = conv(x, channels, f"down{level}", stride=2 if level else 1) * masks[-1]
        x = conv(x, channels, f"level{level}") * masks[-1]
        skips.append(x)
    x = conv(x, widths[-1], "context", dilation=2)
    for level in reversed(range(len(widths) - 1)):
        x = layers.UpSampling2D(2)(conv(x, widths[level], f"narrow{level}", size=1, relu=False))
        x = conv((x + skips[level]) * masks[level], widths[level], f"up{level}")
    by_scale = layers.Conv2D(1, 1, use_bias=False, kernel_initializer="zeros", name="scale_logit")
    terms = [layers.Conv2D(1, 1, name="coarse_logit")(x), by_scale(coarse[..., 4:])]
    logits = layers.Add(name="logits")(terms)

    def enlarged(values: Tensor) -> Tensor:
        both = ops.concatenate([values * has_data, has_data], -1)
        both = layers.UpSampling2D(2, interpolation="bilinear")(both)
        return both[..., :1] / ops.maximum(both[..., 1:], 1e-6)

    fine, fine_has_data = undiluted(inputs)
    logits, red = enlarged(logits), enlarged(bands[..., :1])
    detail = 4 * (fine[..., :1] - red) / (1 + _BLACK + red)
    x = ops.concatenate([ops.tanh(logits / 4), detail], -1)
    for name in ("edge0", "edge1"):
        x = layers.Conv2D(8, 3, padding="same", activation="relu", name=name)(x * fine_has_data)
    nudge = layers.Conv2D(1, 1, activation="tanh", kernel_initializer="zeros", name="edge2")(x)
    return keras.Model(inputs, ops.sigmoid(logits + _EDGE_LOGITS * nudge), name="cnn")


def brightness(bands: Tensor) -> Tensor:
    """The bands' logarithm."""
    return ops.log(1 + bands / (1 + _BLACK))


def undiluted(x: Tensor) -> tuple[Tensor, Tensor]:
    """The bands as if each pixel had data throughout, and 1 where it has any."""
    share = x[..., 3:4]
    return x[..., :3] / ops.maximum(share, 1e-6), ops.sign(share)


def conv(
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
