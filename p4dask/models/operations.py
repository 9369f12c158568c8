"""What the segmenters are written in, so that one definition serves both Keras and ONNX Runtime.

Tensors are (batch, y, x, channel) float32. Model folders store weights by the `name` of their
layer, so none may ever change.
"""

from collections.abc import Callable
from typing import Any, Protocol

Tensor = Any
Predict = Callable[[Tensor], Tensor]


class Operations(Protocol):
    numpy: Any  # Keras's abs, concatenate, log, maximum, sign, sqrt, stop_gradient and tanh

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
        """A convolution and its batch norm. `plus` is added before the ReLU."""

    def plain(
        self, x: Tensor, channels: int, name: str, size: int, relu: bool = False, **options: Any
    ) -> Tensor:
        """A convolution with a bias instead. `options` are those of Keras's `Conv2D`."""

    def add(self, x: Tensor, y: Tensor, relu: bool = False) -> Tensor: ...

    def norm(self, x: Tensor, name: str) -> Tensor:
        """Apply a batch norm."""

    def sigmoid(self, x: Tensor) -> Tensor: ...

    def mean_pool(self, x: Tensor, factor: int = 2) -> Tensor:
        """Reduce by `factor` each way."""

    def box_mean(self, x: Tensor, size: int) -> Tensor:
        """Average over an odd `size` of pixels each way, with zeros beyond the edge."""

    def max_pool(self, x: Tensor) -> Tensor:
        """Half the size."""

    def repeat(self, x: Tensor) -> Tensor:
        """Twice the size."""

    def interpolate(self, x: Tensor, factor: int = 2) -> Tensor:
        """Enlarge by `factor` each way, bilinearly."""
