"""The paper's HRNet: four parallel branches of 16, 32, 64 and 128 channels."""

from p4dask.models.operations import Operations, Tensor

CHANNELS = 3

_MODULES = {1: 1, 2: 4, 3: 3}  # by stage


def chance(ops: Operations, inputs: Tensor) -> Tensor:
    """Compute the chance of a deposit, (batch, y, x, 1), from three bands."""
    x = ops.conv(ops.norm(inputs, "input_norm"), 64, "stem0", stride=2, relu=False)
    x = stages(ops, bottlenecks(ops, ops.conv(x, 64, "stem1", stride=2)))
    for i in range(2):
        x = ops.conv(ops.repeat(x), 32, f"head{i}")
    x = ops.conv(x, 2, "classes", size=1, relu=False)
    return ops.sigmoid(x[..., 1:] - x[..., :1])  # the softmax of two classes


def bottlenecks(ops: Operations, x: Tensor) -> list[Tensor]:
    """From the stem's output to the first two branches, at a quarter and an eighth of the size."""
    for name in (f"bottleneck{i}" for i in range(4)):
        y = ops.conv(ops.conv(x, 64, f"{name}_in", size=1), 64, f"{name}_mid")
        if x.shape[-1] != 256:
            x = ops.conv(x, 256, f"{name}_shortcut", size=1, relu=False)
        x = ops.conv(y, 256, f"{name}_out", size=1, plus=x)
    return [ops.conv(x, 16, "branch0"), ops.conv(x, 32, "branch1", stride=2)]


def stages(ops: Operations, branches: list[Tensor]) -> Tensor:
    """From the first two branches to the finest one's end."""
    for stage, modules in _MODULES.items():
        if stage == len(branches):
            branches = [*branches, ops.conv(branches[-1], 16 << stage, f"branch{stage}", stride=2)]
        for module in range(modules):
            name = f"stage{stage}_module{module}"
            branches = [_basic_blocks(ops, b, f"{name}_branch{i}") for i, b in enumerate(branches)]
            kept = 1 if (stage, module + 1) == max(_MODULES.items()) else len(branches)
            branches = [_fuse(ops, branches, i, f"{name}_fuse{i}") for i in range(kept)]
    return branches[0]


def _basic_blocks(ops: Operations, x: Tensor, name: str) -> Tensor:
    channels = x.shape[-1]
    for i in range(4):
        y = ops.conv(x, channels, f"{name}_block{i}a")
        x = ops.conv(y, channels, f"{name}_block{i}b", plus=x)
    return x


def _fuse(ops: Operations, branches: list[Tensor], target: int, name: str) -> Tensor:
    """Every branch brought to the resolution and width of branch `target`, and summed."""
    total, channels = None, branches[target].shape[-1]
    for source in range(len(branches) - 1, target, -1):
        x = branches[source]
        x = ops.conv(x, channels, f"{name}_from{source}", size=1, relu=False, plus=total)
        total = ops.repeat(x)
    for source, x in enumerate(branches[:target]):
        for step in range(source, target - 1):
            x = ops.conv(x, x.shape[-1], f"{name}_from{source}_{step}", stride=2)
        last = f"{name}_from{source}_{target - 1}"
        total = ops.conv(x, channels, last, stride=2, relu=False, plus=total)
    return ops.add(total, branches[target], relu=True)
