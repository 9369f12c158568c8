"""A trained segmenter in ONNX Runtime.

The graph is built in memory from the network's definition and plain arrays. No ONNX file is ever
read, since one can name other files and custom operators.
"""

import os
from dataclasses import dataclass
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from p4dask.models.architectures import STRIDE, Architecture
from p4dask.models.operations import Predict

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as the runtime loads
import onnxruntime

_OPSET, _IR_VERSION, _KERAS_EPSILON = 17, 8, 1e-3
_GPU, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def network(architecture: Architecture, weights: dict[str, np.ndarray]) -> Predict:
    """Make a network ready to predict, on a GPU if the runtime has one, or else on one thread.

    Raises `ValueError` if the `weights` are not just those of the architecture.
    """
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Dask runs a block on each core
    options.log_severity_level = 3
    options.enable_cpu_mem_arena = False  # or the largest patch's memory would never be given back
    providers = [each for each in (_GPU, _CPU) if each in onnxruntime.get_available_providers()]
    if _GPU in providers:
        onnxruntime.preload_dlls()
    graph = _Graph(weights).model(architecture).SerializeToString()
    session = onnxruntime.InferenceSession(graph, options, providers)

    def predict(inputs: np.ndarray) -> np.ndarray:
        return session.run(None, {"inputs": inputs})[0]

    if not np.isfinite(predict(np.ones((1, STRIDE, STRIDE, architecture.channels), "f"))).all():
        raise ValueError("the network overflows")
    return predict


@dataclass(frozen=True)
class _Tensor:
    """A node's output. ONNX holds channels before rows, but definitions index them last."""

    graph: "_Graph"
    name: str
    channels: int

    @property
    def shape(self) -> tuple[None, None, None, int]:
        return None, None, None, self.channels

    def __getitem__(self, index: tuple[Any, slice]) -> "_Tensor":
        start, stop, _ = index[-1].indices(self.channels)
        bounds = np.array([[start], [stop], [1]], np.int64)
        return self.graph.node("Slice", self, *bounds, channels=stop - start)

    def _with(self, operator: str, other: Any) -> "_Tensor":
        return self.graph.node(operator, self, other)

    __add__ = __radd__ = partialmethod(_with, "Add")
    __mul__ = __rmul__ = partialmethod(_with, "Mul")
    __sub__ = partialmethod(_with, "Sub")
    __truediv__ = partialmethod(_with, "Div")


class _Graph:
    """The `Operations` as ONNX nodes. Each layer takes its arrays out of `weights`."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        names = "abs", "log", "sign", "sqrt", "tanh"
        self.numpy: Any = SimpleNamespace(
            **{name: partial(self.node, name.title()) for name in names},
            maximum=partial(self.node, "Max"),
            stop_gradient=lambda x: x,
            concatenate=self._concatenate,
        )

    def model(self, architecture: Architecture) -> onnx.ModelProto:
        inputs = _Tensor(self, "inputs", architecture.channels)
        x = architecture.define(self, self.node("Transpose", inputs, perm=[0, 3, 1, 2]))
        outputs = self.node("Transpose", x, perm=[0, 2, 3, 1])
        if self._weights:
            raise ValueError(f"{len(self._weights)} arrays are extra, such as {min(self._weights)}")
        given, made = (
            [helper.make_tensor_value_info(end.name, onnx.TensorProto.FLOAT, end.shape)]
            for end in (inputs, outputs)
        )
        graph = helper.make_graph(self._nodes, "segmenter", given, made, self._constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def node(self, operator: str, *inputs: Any, channels: int = 0, **attributes: Any) -> _Tensor:
        """Add a node. Unless told, it has as many `channels` as its widest input."""
        name, names = f"node{len(self._nodes)}", list(map(self._name_of, inputs))
        self._nodes.append(helper.make_node(operator, names, [name], **attributes))
        widest = max(each.channels for each in inputs if isinstance(each, _Tensor))
        return _Tensor(self, name, channels or widest)

    def conv(
        self,
        x: _Tensor,
        channels: int,
        name: str,
        size: int = 3,
        stride: int = 1,
        dilation: int = 1,
        relu: bool = True,
        plus: _Tensor | None = None,
    ) -> _Tensor:
        x = self.norm(self._convolve(x, channels, name, size, stride, dilation), f"{name}_norm")
        x = x if plus is None else x + plus
        return self.node("Relu", x) if relu else x

    def plain(
        self, x: _Tensor, channels: int, name: str, size: int, relu: bool = False, **options: Any
    ) -> _Tensor:
        bias = self._take(f"{name}.bias", channels) if options.get("use_bias", True) else None
        x = self._convolve(x, channels, name, size, 1, 1, bias)
        return self.node("Relu", x) if relu else x

    def norm(self, x: _Tensor, name: str) -> _Tensor:
        parts = "gamma", "beta", "moving_mean", "moving_variance"
        *others, variance = (self._take(f"{name}.{part}", x.channels) for part in parts)
        if variance.min() < 0:
            raise ValueError(f"{name} has a negative variance")
        return self.node("BatchNormalization", x, *others, variance, epsilon=_KERAS_EPSILON)

    def add(self, x: _Tensor, y: _Tensor, relu: bool = False) -> _Tensor:
        return self.node("Relu", x + y) if relu else x + y

    def sigmoid(self, x: _Tensor) -> _Tensor:
        return self.node("Sigmoid", x)

    def mean_pool(self, x: _Tensor, factor: int = 2) -> _Tensor:
        return self.node("AveragePool", x, kernel_shape=[factor] * 2, strides=[factor] * 2)

    def box_mean(self, x: _Tensor, size: int) -> _Tensor:
        window = {"kernel_shape": [size] * 2, "pads": [size // 2] * 4, "count_include_pad": 1}
        return self.node("AveragePool", x, channels=x.channels, **window)

    def max_pool(self, x: _Tensor) -> _Tensor:
        return self.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])

    def repeat(self, x: _Tensor) -> _Tensor:
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.node("Resize", x, None, _enlarging(2), channels=x.channels, **rule)

    def interpolate(self, x: _Tensor, factor: int = 2) -> _Tensor:
        return self.node("Resize", x, None, _enlarging(factor), mode="linear")

    def _concatenate(self, parts: list[_Tensor], axis: int) -> _Tensor:
        return self.node("Concat", *parts, channels=sum(part.channels for part in parts), axis=1)

    def _convolve(
        self,
        x: _Tensor,
        channels: int,
        name: str,
        size: int,
        stride: int,
        dilation: int,
        bias: np.ndarray | None = None,
    ) -> _Tensor:
        kernel = self._take(f"{name}.kernel", size, size, x.channels, channels)
        # Keras's "same", for a side that is a multiple of the stride: any odd pixel goes last.
        padding = (size - 1) * dilation + 1 - stride
        return self.node(
            "Conv",
            x,
            kernel.transpose(3, 2, 0, 1),
            np.zeros(channels, np.float32) if bias is None else bias,
            channels=channels,
            strides=[stride] * 2,
            dilations=[dilation] * 2,
            pads=[padding // 2] * 2 + [padding - padding // 2] * 2,
        )

    def _name_of(self, value: _Tensor | np.ndarray | float | None) -> str:
        if value is None or isinstance(value, _Tensor):
            return value.name if value else ""
        values = value if isinstance(value, np.ndarray) else np.array(value, np.float32)
        self._constants.append(numpy_helper.from_array(values, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def _take(self, key: str, *shape: int) -> np.ndarray:
        if key not in self._weights:
            raise ValueError(f"{key} is missing")
        if (values := self._weights.pop(key)).shape != shape:
            raise ValueError(f"{key} has the shape {values.shape}, and not {shape}")
        return values


def _enlarging(factor: int) -> np.ndarray:
    return np.array([1, 1, factor, factor], np.float32)
