"""The tile classifier: several ResNet-50s, whose averaged confidence says if a tile is marked."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from p4dask.errors import P4daskError, describe
from p4dask.geometry import TILE_HEIGHT, TILE_WIDTH, cut
from p4dask.mars import region_key
from p4dask.models.folder import CLASSIFIER, Description, Seen, build_network, fill, sha256_of
from p4dask.models.resampling import resized

if TYPE_CHECKING:
    import keras

PRETRAINED = "timm/resnet50.a1_in1k"
MOST_NETWORKS = 9
# ResNet-50 shrinks its input 32 times, so smaller tiles than this leaves are enlarged.
COARSEST = 10.0
ALL_BLOCKS = 16

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_IMAGENET_SPREAD = np.array([0.229, 0.224, 0.225], np.float32) * 255
_JITTER = 0.2
_BATCH_PIXELS = 2**20
_lock = threading.Lock()


@dataclass(frozen=True)
class Classifier:
    """A classifier's folder. It sees tiles `reduced_by` times smaller than Planet Four's.

    Its networks have ResNet-50's first `blocks`.
    """

    location: str
    weights_sha256: tuple[str, ...]
    reduced_by: float
    blocks: int
    threshold: float
    thresholds: tuple[tuple[str, float], ...]  # by region
    seen: Seen

    def threshold_in(self, region: str) -> float:
        own = (value for name, value in self.thresholds if region_key(name) == region_key(region))
        return next(own, self.threshold)


def blocks_for(reduced_by: float) -> int:
    """In a thumbnail deposits span a few pixels, and the later blocks' features lose them."""
    return ALL_BLOCKS if reduced_by < 5 else 9


def weights_name(number: int) -> str:
    return f"weights-{number}.npz"


def read_classifier(folder: str | PathLike[str]) -> Classifier:
    described = Description(Path(folder).absolute())
    described.field("architecture", lambda v: v == CLASSIFIER, f"{CLASSIFIER} for a classifier")
    count = described.field("networks", lambda v: v in range(1, MOST_NETWORKS + 1), "from 1 to 9")
    by_region = described.field(
        "thresholds", lambda v: all(0 <= t <= 1 for t in v.values()), "numbers by region", {}
    )
    return Classifier(
        str(described.folder),
        tuple(sha256_of(described.folder / weights_name(n)) for n in range(int(count))),
        described.field("reduced_by", lambda v: 1 <= v <= COARSEST, f"from 1 to {COARSEST:g}"),
        int(described.field("blocks", lambda v: v in range(ALL_BLOCKS + 1), "from 0 to 16")),
        described.field("threshold", lambda v: 0 <= v <= 1, "from 0 to 1"),
        tuple(by_region.items()),
        described.seen(),
    )


def pretrained_weights(source: str | PathLike[str] = PRETRAINED) -> Path:
    """The ImageNet weights' file: in a folder, the file itself, or downloaded from Hugging Face."""
    if (path := Path(source).expanduser()).exists() or source != PRETRAINED:
        file = path / "model.safetensors" if path.is_dir() else path
        if not file.is_file():
            raise P4daskError(f"{file}: no such file. It should hold the weights of {PRETRAINED}.")
        return file.absolute()
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(PRETRAINED, "model.safetensors"))
    except Exception as error:  # the hub's client has errors of its own
        raise P4daskError(
            f"{PRETRAINED}: cannot be downloaded from Hugging Face ({describe(error)[:200]}). "
            "Fetch its model.safetensors elsewhere, and name the folder with --pretrained."
        ) from None


def features(image: np.ndarray, valid: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """(y, x, 3) float32 from `image` (band, y, x) uint8 with red first. Missing data is 0."""
    pixels = np.where(colour, image, image[0]).transpose(1, 2, 0)
    return (pixels - _IMAGENET_MEAN) / _IMAGENET_SPREAD * valid[..., None]


def jittered(tile: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`features` with another contrast, brightness and tint, as another stretch would give."""
    has_data = tile.any(axis=-1, keepdims=True)
    mean = tile.sum(axis=(0, 1)) / max(has_data.sum(), 1)
    contrast, shift = (
        np.exp(rng.normal(0, _JITTER)),
        rng.normal(rng.normal(0, _JITTER), _JITTER / 2, 3),
    )
    return (tile * np.float32(contrast) + np.float32(mean * (1 - contrast) + shift)) * has_data


def tile_inputs(planes: np.ndarray, boxes: np.ndarray, reduced_by: float) -> np.ndarray:
    """(tile, y, x, 3) float32 from `planes`: the bands, `valid` and `colour`. Boxes may overrun."""
    shape = round(TILE_HEIGHT / reduced_by), round(TILE_WIDTH / reduced_by)
    tiles = []
    for left, top, right, bottom in boxes.tolist():
        inside = planes[:, max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
        tile = np.zeros((len(planes), max(bottom - top, 1), max(right - left, 1)), np.uint8)
        tile[:, max(-top, 0) :, max(-left, 0) :][:, : inside.shape[1], : inside.shape[2]] = inside
        image, (valid, colour) = resized(tile[:-2], tile[-2:], shape)
        tiles.append(features(image, valid == 1, colour == 1))
    return np.stack(tiles)


def confidences(model: Classifier, planes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(tile, network) float32: each network's confidence that each whole tile is marked."""
    batch = int(np.clip(_BATCH_PIXELS * model.reduced_by**2 / (TILE_WIDTH * TILE_HEIGHT), 1, 16))
    result = np.empty((len(boxes), len(model.weights_sha256)), np.float32)
    for some in cut(len(boxes), batch):
        tiles = tile_inputs(planes, boxes[some.slice], model.reduced_by)
        # Every new shape is compiled afresh, so a short batch is filled up.
        tiles = np.pad(tiles, [(0, batch - len(some)), *[(0, 0)] * 3])
        with _lock:
            for number, network in enumerate(
                _networks(model.location, model.weights_sha256, model.blocks)
            ):
                result[some.slice, number] = network.predict_on_batch(tiles)[: len(some), 0]
    return result


@lru_cache(maxsize=1)
def _networks(location: str, sums: tuple[str, ...], blocks: int) -> Iterable["keras.Model"]:
    paths = (Path(location, weights_name(number)) for number in range(len(sums)))
    return [
        fill(build_network(CLASSIFIER, blocks), *pair) for pair in zip(paths, sums, strict=True)
    ]
