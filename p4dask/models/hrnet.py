"""The paper's HRNet: four parallel branches of 16, 32, 64 and 128 channels.

Its parts take the function that makes a convolution, so that `hrnet_inference` can give its own.
"""

from collections.abc import Callable

import keras
from keras import layers

from p4dask.models import networks
from p4dask.models.networks import Tensor

Conv = Callable[..., Tensor]

_MODULES = {1: 1, 2: 4, 3: 3}  # by stage


def hrnet() -> keras.Model:
    inputs, conv = keras.Input((None, None, 3)), networks.conv
    x = layers.BatchNormalization(momentum=0.9, name="input_norm")(inputs)
    x = conv(conv(x, 64, "stem0", stride=2, relu=False), 64, "stem1", stride=2)
    x = stages(bottlenecks(x, conv), conv)
    for i in range(2):
        x = conv(layers.UpSampling2D(2)(x), 32, f"head{i}")
    x = layers.Softmax()(conv(x, 2, "classes", size=1, relu=False))
    return keras.Model(inputs, x[..., 1:], name="hrnet")


def bottlenecks(x: Tensor, conv: Conv) -> list[Tensor]:
    """From the stem's output to the first two branches, at a quarter and an eighth of the size."""
    for name in (f"bottleneck{i}" for i in range(4)):
        y = conv(conv(x, 64, f"{name}_in", size=1), 64, f"{name}_mid")
        y = conv(y, 256, f"{name}_out", size=1, relu=False)
        if x.shape[-1] != 256:
            x = conv(x, 256, f"{name}_shortcut", size=1, relu=False)
        x = _sum([x, y])
    return [conv(x, 16, "branch0"), conv(x, 32, "branch1", stride=2)]


def stages(branches: list[Tensor], conv: Conv) -> Tensor:
    """From the first two branches to the finest one's end."""
    for stage, modules in _MODULES.items():
        if stage == len(branches):
            branches = [*branches, conv(branches[-1], 16 << stage, f"branch{stage}", stride=2)]
        for module in range(modules):
            name = f"stage{stage}_module{module}"
            branches = [_basic_blocks(b, f"{name}_branch{i}", conv) for i, b in enumerate(branches)]
            kept = 1 if (stage, module + 1) == max(_MODULES.items()) else len(branches)
            branches = [_fuse(branches, i, f"{name}_fuse{i}", conv) for i in range(kept)]
    return branches[0]


def _sum(terms: list[Tensor]) -> Tensor:
    return layers.ReLU()(layers.Add()(terms))


def _basic_blocks(x: Tensor, name: str, conv: Conv) -> Tensor:
    channels = x.shape[-1]
    for i in range(4):
        y = conv(x, channels, f"{name}_block{i}a")
        x = _sum([x, conv(y, channels, f"{name}_block{i}b", relu=False)])
    return x


def _fuse(branches: list[Tensor], target: int, name: str, conv: Conv) -> Tensor:
    """Every branch brought to the resolution and width of branch `target`, and summed."""
    channels = branches[target].shape[-1]
    terms = []
    for source, x in enumerate(branches):
        if source > target:
            x = conv(x, channels, f"{name}_from{source}", size=1, relu=False)
            x = layers.UpSampling2D(2 ** (source - target))(x)
        for step in range(source, target):
            last = step == target - 1
            width = channels if last else x.shape[-1]
            x = conv(x, width, f"{name}_from{source}_{step}", stride=2, relu=not last)
        terms.append(x)
    return _sum(terms)
