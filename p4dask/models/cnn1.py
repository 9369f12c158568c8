"""The network that model folders of format 1 call `cnn`. It gives a mask and no single deposits."""

from typing import Any

from p4dask.models.operations import Operations, Tensor

CHANNELS = 5

_WIDTHS = (16, 32, 48, 64)
# Keeps a black pixel's logarithm finite, as a share of the image's mean brightness.
_BLACK = 0.15
_EDGE_LOGITS = 3


def chance(ops: Operations, inputs: Tensor) -> Tensor:
    """A U-Net finds deposits at half the input's size, and a shallow branch places their edges.

    The channels are three bands, the share of the pixel that has data, and the map scale's
    logarithm. Each output pixel sees under 128 px each way.
    """
    np, coarse = ops.numpy, ops.mean_pool(inputs)
    bands, has_data = undiluted(np, coarse)
    x = np.concatenate([bands, brightness(np, bands), has_data, coarse[..., 4:]], -1)

    # With no activation where there is no data, a dead CCD acts just as the image's edge does.
    skips, masks = [], [has_data]
    for level, channels in enumerate(_WIDTHS):
        if level:
            masks.append(ops.max_pool(masks[-1]))
        for name, stride in ((f"down{level}", 2 if level else 1), (f"level{level}", 1)):
            x = ops.conv(x, channels, name, stride=stride)
            x *= masks[-1]
        skips.append(x)
    x = ops.conv(skips.pop(), _WIDTHS[-1], "context", dilation=2)
    for level in reversed(range(len(_WIDTHS) - 1)):
        x = ops.repeat(ops.conv(x, _WIDTHS[level], f"narrow{level}", size=1, relu=False))
        x += skips.pop()
        x *= masks[level]
        x = ops.conv(x, _WIDTHS[level], f"up{level}")
    zeros: dict[str, Any] = {"kernel_initializer": "zeros"}
    by_scale = ops.plain(coarse[..., 4:], 1, "scale_logit", 1, use_bias=False, **zeros)
    logits = ops.plain(x, 1, "coarse_logit", 1) + by_scale

    share = np.maximum(ops.interpolate(has_data), 1e-6)
    logits, red = (ops.interpolate(each * has_data) / share for each in (logits, bands[..., :1]))
    fine_red, fine_has_data = undiluted(np, inputs, bands=1)
    detail = 4 * (fine_red - red) / (1 + _BLACK + red)
    x = np.concatenate([np.tanh(logits / 4), detail], -1)
    for name in ("edge0", "edge1"):
        x *= fine_has_data
        x = ops.plain(x, 8, name, 3, relu=True)
    return ops.sigmoid(logits + _EDGE_LOGITS * np.tanh(ops.plain(x, 1, "edge2", 1, **zeros)))


def brightness(np: Any, bands: Tensor) -> Tensor:
    """The bands' logarithm."""
    return np.log(1 + bands / (1 + _BLACK))


def undiluted(np: Any, x: Tensor, bands: int = 3) -> tuple[Tensor, Tensor]:
    """The bands as if each pixel had data throughout, and 1 where it has any."""
    share = x[..., 3:4]
    return x[..., :bands] / np.maximum(share, 1e-6), np.sign(share)
