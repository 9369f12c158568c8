"""The built-in network: a U-Net that finds the mask and the single deposits in one pass.

It reads the red band alone, which every HiRISE product has. Brightness is measured against the
neighbourhood's mean and spread, so neither a display stretch nor a crop changes the answer.
"""

from p4dask.models import heads
from p4dask.models.operations import Operations, Tensor

CHANNELS = 2

_WIDTHS = (32, 48, 64, 96)
# Half a grey level, so that rounding noise on flat ground is not enlarged without limit.
_LEAST_SPREAD = 0.5 / 255


def outputs(ops: Operations, inputs: Tensor) -> Tensor:
    """Compute the planes of `heads`, at half the input's size.

    The input's channels are red, from 0 to 1, and 1 where there is data or else 0.
    """
    planes = u_net(ops, inputs)
    change = ops.plain(agreement(ops, planes), 1, "agreement", 1, kernel_initializer="zeros")
    fan = planes[..., heads.FAN : heads.FAN + 1] + change
    return ops.numpy.concatenate([planes[..., : heads.FAN], fan, planes[..., heads.FAN + 1 :]], -1)


def u_net(ops: Operations, inputs: Tensor) -> Tensor:
    """Compute the planes of `heads`, before the neighbours' `agreement` bears on the kind."""
    x = ops.conv(_contrast(ops, inputs[..., :1], inputs[..., 1:]), _WIDTHS[0], "stem", 4, stride=2)
    skips = [ops.conv(x, _WIDTHS[0], "level0")]
    for level, channels in enumerate(_WIDTHS[1:], 1):
        # Pooling before the convolution, in place of a stride, makes a shift matter less.
        x = ops.conv(ops.mean_pool(skips[-1]), channels, f"down{level}")
        skips.append(ops.conv(x, channels, f"level{level}", plus=x))
    x = skips.pop()
    x = ops.conv(x, _WIDTHS[-1], "context", dilation=2, plus=x)
    for level in reversed(range(len(skips))):
        x = ops.interpolate(ops.conv(x, _WIDTHS[level], f"narrow{level}", size=1, relu=False))
        x = ops.conv(x + skips[level], _WIDTHS[level], f"up{level}")
        if level:
            x = ops.conv(x, _WIDTHS[level], f"refine{level}", plus=x)
    return ops.plain(x, heads.PLANES, "heads", 1)


def agreement(ops: Operations, planes: Tensor) -> Tensor:
    """Measure, in three ways, how well the deposits within some 100 pixels agree on a wind.

    One small fan looks much like a blotch, but a field of them all points one way.
    """
    np, fixed = ops.numpy, ops.numpy.stop_gradient(planes)
    wind, marked = fixed[..., heads.WIND], ops.sigmoid(fixed[..., heads.MASK : heads.MASK + 1] * 3)
    around = _local_mean(ops, wind, marked, 4, 13)

    def dot(a: Tensor, b: Tensor) -> Tensor:
        product = a * b
        return product[..., :1] + product[..., 1:]

    products = np.concatenate([dot(around, around), dot(wind, around), dot(wind, wind)], -1)
    return (products - 0.5) * 4


def _local_mean(ops: Operations, values: Tensor, weights: Tensor, factor: int, size: int) -> Tensor:
    """Average under a tent that reaches `size` blocks of `factor` pixels each way."""
    sums = ops.mean_pool(ops.numpy.concatenate([values * weights, weights], -1), factor)
    sums = ops.box_mean(ops.box_mean(sums, size), size)
    return ops.interpolate(sums[..., :-1] / ops.numpy.maximum(sums[..., -1:], 1e-6), factor)


def _contrast(ops: Operations, red: Tensor, has_data: Tensor) -> Tensor:
    """Standardise brightness against the ground within some 70 pixels, and within some 20."""
    np = ops.numpy
    red = red - 0.5  # keeps the variance below precise in float32
    detail = red - _local_mean(ops, red, has_data, 4, 5)
    means = _local_mean(ops, np.concatenate([red, red * red, np.abs(detail)], -1), has_data, 8, 9)
    mean, roughness = means[..., :1], means[..., 2:]
    spread = np.sqrt(np.maximum(means[..., 1:2] - mean * mean, 0) + _LEAST_SPREAD**2)
    wide = (red - mean) / spread / 3
    near = detail / (roughness + _LEAST_SPREAD) / 6
    return np.concatenate([np.tanh(np.concatenate([wide, near], -1)) * has_data * 3, has_data], -1)
