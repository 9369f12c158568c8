"""How each architecture is trained. HRNet's recipe is the paper's."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from p4dask.errors import P4daskError
from p4dask.models import heads
from p4dask.models.architectures import STRIDE
from p4dask.models.folder import CLASSIFIER

if TYPE_CHECKING:
    import keras

FINE_TUNING_STEPS, FINE_TUNING_RATE = 500, 3e-4
CLASSIFIER_PATCH = 384
MAX_STEPS, MAX_BATCH, MAX_PATCH = 10**7, 1024, 2048


@dataclass(frozen=True)
class Recipe:
    """What is None is filled in by `completed`. `patch` is a side, in the network's pixels."""

    architecture: str
    steps: int | None = None
    batch: int | None = None
    patch: int | None = None
    rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.architecture not in _USUAL:
            raise P4daskError(
                f"The architecture is cnn, hrnet or {CLASSIFIER}, not {self.architecture}."
            )
        limits = {
            "steps": (1, MAX_STEPS),
            "batch": (1, MAX_BATCH),
            "patch": (2 * STRIDE, MAX_PATCH),
            "rate": (1e-9, 10),
            "seed": (0, 2**31),
        }
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise P4daskError(f"--{name} is {value}, and must be from {low} to {high}.")
        if self.patch and self.patch % STRIDE:
            raise P4daskError(f"--patch is {self.patch}, and must be a multiple of {STRIDE}.")

    def completed(self, on_gpu: bool, tiles: int = 0, area: float = 1) -> "Recipe":
        """With every gap filled. Without a GPU, a step is cut to what fits in 4 GB.

        A classifier learns from this many `tiles`, and a sample has the `area` of so many patches.
        """
        usual = _USUAL[self.architecture]
        batch, patch = usual.on_gpu if on_gpu else usual.on_cpu
        batch = self.batch or min(max(int(batch / area), 1), usual.on_gpu[0])
        steps = usual.steps or max(_CLASSIFIER_EPOCHS * tiles // batch, 100)
        rate = self.rate or usual.rate
        return replace(
            self, steps=self.steps or steps, batch=batch, patch=self.patch or patch, rate=rate
        )

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The steps, batch and patch of a completed recipe."""
        assert None not in (self.steps, self.batch, self.patch)
        return self.steps or 0, self.batch or 0, self.patch or 0

    @property
    def memory_on_cpu(self) -> int:
        """Bytes, beside those of Python and the backend."""
        usual = _USUAL[self.architecture]
        batch, patch = self.batch or usual.on_cpu[0], self.patch or usual.on_cpu[1]
        return round(usual.fixed_bytes + usual.bytes_per_pixel * batch * patch**2)


@dataclass(frozen=True)
class _Usual:
    on_gpu: tuple[int, int]  # batch and patch
    on_cpu: tuple[int, int]
    steps: int | None
    rate: float
    fixed_bytes: float
    bytes_per_pixel: float


_CLASSIFIER_EPOCHS, _WARM_UP_STEPS = 10, 30
_USUAL = {
    "cnn": _Usual((16, 256), (8, 160), 10_000, 2e-3, 5e8, 2000),
    "cnn1": _Usual((16, 192), (8, 128), 3000, 3e-3, 5e8, 1500),
    "hrnet": _Usual((20, 512), (4, 256), 80 * 350, 0.03, 1e9, 5700),
    CLASSIFIER: _Usual((16, CLASSIFIER_PATCH), (4, CLASSIFIER_PATCH), None, 5e-5, 8e8, 2000),
}


def rate_at(recipe: Recipe, step: int) -> float:
    """The learning rate for a step, counted from 0.

    >>> hrnet = Recipe("hrnet").completed(on_gpu=True)
    >>> [round(rate_at(hrnet, epoch * 350), 6) for epoch in (0, 29, 30, 79)]
    [0.03, 0.03, 0.0003, 0.0003]
    """
    assert recipe.rate is not None
    share = step / recipe.sizes[0]
    if recipe.architecture == "hrnet":
        return recipe.rate * (1 if share < 30 / 80 else 0.01)
    if recipe.architecture == CLASSIFIER:
        return recipe.rate * min((step + 1) / _WARM_UP_STEPS, 1 - share)
    return recipe.rate * (1 - share)


def compile_network(network: "keras.Model", recipe: Recipe) -> None:
    """Give a network its optimizer, penalty and loss. Its one metric is the loss alone."""
    import keras

    optimizer = keras.optimizers.Adam(recipe.rate)
    loss: Any = heads.loss if recipe.architecture == "cnn" else entropy_and_jaccard
    if recipe.architecture == "hrnet":
        loss, optimizer = soft_jaccard, keras.optimizers.SGD(recipe.rate, momentum=0.9)
        for variable in network.trainable_weights:
            if variable.name == "kernel":
                variable.regularizer = keras.regularizers.L2(1e-4)
    elif recipe.architecture == CLASSIFIER:
        loss = keras.losses.BinaryCrossentropy()
    network.compile(optimizer, loss, metrics=[keras.metrics.MeanMetricWrapper(loss, name="fit")])
    optimizer.build(network.trainable_variables)


def soft_jaccard(target: Any, chance: Any) -> Any:
    """One minus intersection over union, over the whole batch.

    `target` is (batch, y, x, 2): the truth, and whether the pixel is valid and labelled.
    """
    from keras import ops

    truth, chance = target[..., :1] * target[..., 1:], chance * target[..., 1:]
    overlap = ops.sum(truth * chance)
    return 1 - (overlap + 1) / (ops.sum(truth) + ops.sum(chance) - overlap + 1)


def entropy_and_jaccard(target: Any, chance: Any) -> Any:
    from keras import ops

    entropy = ops.binary_crossentropy(target[..., :1], chance) * target[..., 1:]
    return 3 * ops.sum(entropy) / (ops.sum(target[..., 1:]) + 1) + soft_jaccard(target, chance)
