"""What the segmenters are written in, so that one definition serves both Keras and the CPU.

Tensors are (batch, y, x, channel) float32. Model folders store weights by the `name` of their
layer, so none may ever change.
"""

from collections.abc import Callable
from typing import Any, Protocol

Tensor = Any
Predict = Callable[[Tensor], Tensor]


class Operations(Protocol):
    numpy: Any  # or Keras's functions of the same names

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
        """A convolution and its batch norm. `plus` is added before the ReLU, and is used up."""

    def plain(
        self, x: Tensor, channels: int, name: str, size: int, relu: bool = False, **options: Any
    ) -> Tensor:
        """A convolution with a bias instead. `options` are those of Keras's `Conv2D`."""

    def add(self, x: Tensor, y: Tensor, name: str | None = None, relu: bool = False) -> Tensor:
        """`x` is used up."""

    def sigmoid(self, x: Tensor) -> Tensor: ...

    def mean_pool(self, x: Tensor, name: str) -> Tensor:
        """Half the size."""

    def max_pool(self, x: Tensor) -> Tensor:
        """Half the size."""

    def repeat(self, x: Tensor) -> Tensor:
        """Twice the size."""

    def interpolate(self, x: Tensor) -> Tensor:
        """Twice the size, bilinearly."""
