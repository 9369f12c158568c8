"""Model folders: `model.json` describes a network that p4dask builds, `weights.npz` fills it.

Neither file can hold code, so loading a stranger's model runs nothing of theirs.
"""

import hashlib
import json
import math
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from p4dask.errors import P4daskError
from p4dask.models.architectures import ARCHITECTURES, STRIDE, Architecture, View
from p4dask.models.operations import Predict
from p4dask.sources.products import map_scale_of

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 2
BUILT_IN, CLASSIFIER = "cnn", "resnet50"
DESCRIPTION, WEIGHTS = "model.json", "weights.npz"
MAX_HALO = 1024
MAX_WEIGHTS_BYTES = 2**30
_LARGEST_WEIGHT = 1e30

# The observations that a model was trained on: their names in capitals, and their images'
# fingerprints, which still know an image that has been renamed.
Seen = frozenset[str]


@dataclass(frozen=True)
class Model:
    """A model folder, small enough to travel in a Dask graph: workers load it themselves."""

    location: str
    architecture: str
    halo: int
    threshold: float
    weights_sha256: str
    trained_on: str
    seen: Seen = field(repr=False)
    knows_shapes: bool = False  # whether it has learnt single deposits, and not only masks

    @property
    def name(self) -> str:
        return Path(self.location).name

    @property
    def design(self) -> Architecture:
        return ARCHITECTURES[self.architecture]

    @property
    def identity(self) -> list[Any]:
        """All that decides the model's output, and nothing of where it is kept."""
        # `cnn1` goes by its former name, so that the layers which it made stay current.
        return [self.architecture.removesuffix("1"), self.halo, self.threshold, self.weights_sha256]

    def view(self, attrs: Mapping[str, Any], width: int) -> View:
        """How it sees an observation with these attributes."""
        map_scale, _ = map_scale_of(attrs, width)
        return self.design.view(attrs.get("reduced_by", 1), map_scale)

    def scale_attrs(self, attrs: Mapping[str, Any], width: int) -> dict[str, Any]:
        """For its layer: the map scale that it goes by, if any, and how that is known."""
        if not self.design.needs_scale:
            return {}
        return dict(zip(("map_scale", "map_scale_is"), map_scale_of(attrs, width), strict=True))

    def patch_rows(self, view: View) -> int:
        return self.design.patch_rows(view)

    def stored_halo(self, view: View) -> int:
        return math.ceil(self.halo * view.step)


class Description:
    """A folder's `model.json`, whose fields are checked as they are taken."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / DESCRIPTION
        try:
            values = json.loads(self._path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise P4daskError(
                f"{self._path}: {error.strerror}. It is no model folder, or its training has not "
                "finished."
            ) from error
        except ValueError as error:
            raise P4daskError(f"{self._path}: not valid JSON ({error}).") from error
        self.values = values if isinstance(values, dict) else {}
        wanted = f"1 or {FORMAT_VERSION} for this p4dask"
        version = self.field("format_version", lambda v: v in (1, FORMAT_VERSION), wanted)
        if version == 1 and self.values.get("architecture") == "cnn":
            self.values["architecture"] = "cnn1"

    def field(
        self, key: str, allowed: Callable[[Any], bool], wanted: str, default: Any = None
    ) -> Any:
        value = self.values.get(key, default)
        with suppress(TypeError, AttributeError, KeyError):
            if allowed(value):
                return value
        raise P4daskError(f"{self._path}: {key} is {value!r:.80}, and must be {wanted}.")

    def observations(self) -> list[dict[str, str]]:
        """Those it was trained on: each one's `name`, and perhaps its `region` and `image`."""

        def is_named(entry: Any) -> bool:
            return "name" in entry and all(isinstance(value, str) for value in entry.values())

        return self.field("observations", lambda v: all(map(is_named, v)), "named entries", [])

    def seen(self) -> Seen:
        listed = self.observations()
        names = {entry["name"].upper() for entry in listed}
        return frozenset(names | {entry["image"] for entry in listed if "image" in entry})


def has_seen(seen: Seen, name: str, image_fingerprint: str | None) -> bool:
    return name.upper() in seen or image_fingerprint in seen


def read_model(location: str | PathLike[str]) -> Model:
    """Describe the built-in model (`"cnn"`) or a segmenter's folder, without loading Keras."""
    location = BUILT_IN if location == BUILT_IN else str(Path(location).absolute())
    described = Description(_folder(location))
    if described.values.get("architecture") == CLASSIFIER:
        raise P4daskError(
            f"{location}: classifies whole tiles, and maps no pixels. It is for `p4dask triage`."
        )
    wanted = " or ".join(ARCHITECTURES)
    architecture = described.field("architecture", lambda v: v in ARCHITECTURES, wanted)
    halo = described.field(
        "halo",
        lambda v: v in range(0, MAX_HALO + 1, STRIDE),
        f"a multiple of {STRIDE}, at most {MAX_HALO}",
        ARCHITECTURES[architecture].halo,
    )
    return Model(
        location,
        architecture,
        int(halo),
        described.field("threshold", lambda v: 0 < v < 1, "in (0, 1)", 0.5),
        sha256_of(described.folder / WEIGHTS),
        str(described.values.get("trained_on", "not stated")),
        described.seen(),
        ARCHITECTURES[architecture].finds_deposits
        and described.field("knows_shapes", lambda v: isinstance(v, bool), "true or false", True),
    )


def observations_of(model: Model) -> list[dict[str, str]]:
    return Description(_folder(model.location)).observations()


def save_model(
    network: "keras.Model", folder: str | PathLike[str], trained_on: str, **description: Any
) -> None:
    """Write a segmenter made by `build_network` as a model folder.

    `trained_on` says what it saw. Other keywords, such as `halo`, join the description.
    """
    Path(folder).mkdir(parents=True, exist_ok=True)
    save_weights(network, Path(folder, WEIGHTS))
    save_description(Path(folder), network.name, trained_on=trained_on, **description)


def save_description(folder: Path, architecture: str, **description: Any) -> None:
    fixed = {"format_version": FORMAT_VERSION, "architecture": architecture}
    text = json.dumps(fixed | description, indent=2) + "\n"
    _write_whole(folder / DESCRIPTION, lambda file: file.write(text.encode()))


def save_weights(network: "keras.Model", path: Path) -> None:
    save_arrays(path, weights_of(network))


def weights_of(network: "keras.Model") -> dict[str, np.ndarray]:
    """Copy a network's arrays, under the names that they have in `weights.npz`."""
    return {key: variable.numpy() for key, variable in _variables(network).items()}


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    plain: dict[str, Any] = {key: np.asarray(values) for key, values in arrays.items()}
    _write_whole(path, lambda file: np.savez(file, **plain))


def build_network(architecture: str, *sizes: Any) -> "keras.Model":
    """An untrained `"cnn"`, `"hrnet"` or `"resnet50"`."""
    from p4dask.models import networks, resnet

    if architecture in ARCHITECTURES:
        return networks.segmenter(architecture)
    return resnet.resnet50(*sizes)


def load_network(model: Model) -> "keras.Model":
    path = _folder(model.location) / WEIGHTS
    return fill(build_network(model.architecture), path, model.weights_sha256)


def load_for_inference(model: Model) -> Predict:
    """Load a segmenter into ONNX Runtime."""
    from p4dask.models import runtime

    path = _folder(model.location) / WEIGHTS
    with _weights(path, model.weights_sha256, model.architecture) as weights:
        return runtime.network(model.design, weights)


def fill(network: "keras.Model", path: Path, sha256: str) -> "keras.Model":
    """The network, with the weights of a file that must still have this digest."""
    variables = _variables(network)
    with _weights(path, sha256, network.name) as weights:
        if odd := set(weights) ^ set(variables):
            raise ValueError(f"{len(odd)} arrays are missing or extra, such as {min(odd)}")
        for key, variable in variables.items():
            variable.assign(weights.pop(key))
    return network


@contextmanager
def _weights(path: Path, sha256: str, architecture: str) -> Iterator[dict[str, np.ndarray]]:
    """A file's arrays. A `ValueError` from their user is reported as the file's fault."""
    try:
        if sha256_of(path) != sha256:
            raise ValueError("the file changed after the run began")
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WEIGHTS_BYTES:
                raise ValueError(f"it unpacks to over {MAX_WEIGHTS_BYTES:,} bytes")
        with np.load(path, allow_pickle=False) as file:
            weights = {key: file[key] for key in file}
        for key, values in weights.items():
            if getattr(values, "dtype", np.dtype(bytes)).kind not in "fiu":
                raise ValueError(f"{key} holds no real numbers")
            if not (abs(values) < _LARGEST_WEIGHT).all():
                raise ValueError(f"{key} holds NaN, or a value past {_LARGEST_WEIGHT:g}")
            weights[key] = values.astype(np.float32, copy=False)
        yield weights
    except (OSError, ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise P4daskError(f"{path}: not usable as {architecture} weights: {error}") from error


def sha256_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise P4daskError(f"{path}: {error.strerror}. The model needs these weights.") from error


def _write_whole(path: Path, write: Callable[[Any], Any]) -> None:
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
        partial.replace(path)
    except OSError as error:
        raise P4daskError(f"{path}: cannot write: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)


def _folder(location: str) -> Path:
    # Found on each machine, since workers may have p4dask installed elsewhere than the client.
    return Path(__file__).parent / "builtin" if location == BUILT_IN else Path(location)


def _variables(network: "keras.Model") -> dict[str, Any]:
    return {f"{layer.name}.{v.name}": v for layer in network.layers for v in layer.weights}
