"""Model folders: `model.json` describes a network that p4dask builds, `weights.npz` fills it.

Neither file can hold code, so loading a stranger's model runs nothing of theirs.
"""

import hashlib
import json
import zipfile
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from p4dask.errors import P4daskError
from p4dask.geometry import SHARD_ROWS

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 1
BUILT_IN = "cnn"
DESCRIPTION, WEIGHTS = "model.json", "weights.npz"
STRIDE = 32
MAX_HALO = 1024
MAX_WEIGHTS_BYTES = 2**30


@dataclass(frozen=True)
class Architecture:
    """How a network runs on a large image, in pixels; both are multiples of `STRIDE`."""

    halo: int
    patch_columns: int

    def patch_shape(self, height: int, width: int, halo: int) -> tuple[int, int]:
        """The largest patch, with its halo, of an image of this size."""
        return min(height, SHARD_ROWS + 2 * halo), min(width, self.patch_columns + 2 * halo)


ARCHITECTURES = {
    "cnn": Architecture(halo=128, patch_columns=2048),  # the whole receptive field
    "hrnet": Architecture(halo=256, patch_columns=512),  # part of it; wider patches need GBs
}


@dataclass(frozen=True)
class Model:
    """A model folder, small enough to travel in a Dask graph: workers load it themselves."""

    location: str
    architecture: str
    halo: int
    threshold: float
    weights_sha256: str
    trained_on: str

    @property
    def name(self) -> str:
        return Path(self.location).name

    @property
    def identity(self) -> list[Any]:
        """All that decides the model's output, and nothing of where it is kept."""
        return [self.architecture, self.halo, self.threshold, self.weights_sha256]


def read_model(location: str | PathLike[str]) -> Model:
    """Describe the built-in model (`"cnn"`) or a model folder, without loading Keras."""
    location = BUILT_IN if location == BUILT_IN else str(Path(location).absolute())
    path = _folder(location) / DESCRIPTION
    try:
        description = json.loads(path.read_text(encoding="utf-8-sig"))
        weights_sha256 = _sha256(path.with_name(WEIGHTS))
    except OSError as error:
        raise P4daskError(
            f"{error.filename}: {error.strerror}. A model folder holds {DESCRIPTION} and {WEIGHTS}."
        ) from error
    except ValueError as error:
        raise P4daskError(f"{path}: not valid JSON ({error}).") from error

    def field(key: str, allowed: Any, wanted: str, default: Any = None) -> Any:
        value = description.get(key, default) if isinstance(description, dict) else None
        if not isinstance(value, str | int | float) or not allowed(value):
            raise P4daskError(f"{path}: {key} is {value!r}, and must be {wanted}.")
        return value

    field("format_version", lambda v: v == FORMAT_VERSION, f"{FORMAT_VERSION} for this p4dask")
    architecture = field("architecture", lambda v: v in ARCHITECTURES, " or ".join(ARCHITECTURES))
    halo = field(
        "halo",
        lambda v: v in range(0, MAX_HALO + 1, STRIDE),
        f"a multiple of {STRIDE}, at most {MAX_HALO}",
        ARCHITECTURES[architecture].halo,
    )
    threshold = field("threshold", lambda v: isinstance(v, float) and 0 < v < 1, "in (0, 1)", 0.5)
    trained_on = str(description.get("trained_on", "not stated"))
    return Model(location, architecture, int(halo), threshold, weights_sha256, trained_on)


def save_model(
    network: "keras.Model", folder: str | PathLike[str], trained_on: str, **description: Any
) -> None:
    """Write a network made by `build_network` as a model folder.

    `trained_on` says what it saw. Other keywords, such as `halo`, join the description.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    weights: dict[str, Any] = {key: np.asarray(v) for key, v in _variables(network).items()}
    np.savez_compressed(folder / WEIGHTS, **weights)
    fixed = {"format_version": FORMAT_VERSION, "architecture": network.name}
    text = json.dumps(fixed | {"trained_on": trained_on} | description, indent=2)
    (folder / DESCRIPTION).write_text(text + "\n", encoding="utf-8")


def build_network(architecture: str) -> "keras.Model":
    """An untrained `"cnn"` or `"hrnet"`."""
    from p4dask.models import networks

    return {"cnn": networks.cnn, "hrnet": networks.hrnet}[architecture]()


def load_network(model: Model) -> "keras.Model":
    """Build the model's network and fill it with its weights."""
    path = _folder(model.location) / WEIGHTS
    try:
        if _sha256(path) != model.weights_sha256:
            raise ValueError("the file changed after the run began")
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WEIGHTS_BYTES:
                raise ValueError(f"it unpacks to over {MAX_WEIGHTS_BYTES:,} bytes")
        network = build_network(model.architecture)
        variables = _variables(network)
        with np.load(path, allow_pickle=False) as weights:
            if odd := set(weights) ^ set(variables):
                raise ValueError(f"{len(odd)} arrays are missing or extra, such as {min(odd)}")
            for key, variable in variables.items():
                if not np.isfinite(values := weights[key]).all():
                    raise ValueError(f"{key} holds NaN or infinity")
                variable.assign(values)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise P4daskError(f"{path}: not usable as {model.architecture} weights: {error}") from error
    return network


def _folder(location: str) -> Path:
    # Found on each machine, since workers may have p4dask installed elsewhere than the client.
    return Path(__file__).parent / "builtin" if location == BUILT_IN else Path(location)


def _variables(network: "keras.Model") -> dict[str, Any]:
    return {f"{layer.name}.{v.name}": v for layer in network.layers for v in layer.weights}


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
