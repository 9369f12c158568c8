"""An observation's `zarr.json`: what it holds, and the only thing that makes a layer visible."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from p4dask.errors import P4daskError
from p4dask.lazy.names import PROBABILITY, in_order
from p4dask.sources.locations import Location
from p4dask.store import files

FORMAT_VERSION = 1
DOCUMENT = "zarr.json"
IMAGE, TRUTH, COUNTS_OF = "image", "truth", "counts/"
MARKINGS_OF = "markings/"  # the subgroup for the single deposits that each network saw
SUBGROUPS = TRUTH, COUNTS_OF.rstrip("/"), MARKINGS_OF.rstrip("/")
GROUP = {"zarr_format": 3, "node_type": "group", "attributes": {}}

_OWN = "p4dask"
_METADATA_SOURCES = ("derived", "label", "catalog", "user")  # the later wins


def fingerprint(*inputs: Any) -> str:
    """A digest of JSON values and NumPy arrays."""

    def digest(array: np.ndarray) -> str:
        values = np.nan_to_num(array, nan=-1).astype("<f8")  # NaNs differ in their bits
        return hashlib.sha256(values.tobytes()).hexdigest()

    return hashlib.sha256(json.dumps(inputs, default=digest).encode()).hexdigest()[:32]


def arrays_of(layer: str) -> list[str]:
    """The paths of all the arrays that a layer may have."""
    if layer == IMAGE:
        return ["image", "valid", "colour"]
    if layer == TRUTH:
        return ["catalog", "labelled", "truth/markings", "truth/tile_id", "truth/tile_centres"]
    if layer.startswith(COUNTS_OF):
        return [layer]
    return [layer, layer + PROBABILITY, MARKINGS_OF + layer]


@dataclass
class Manifest:
    """One observation's record.

    `layers` maps a layer to its `fingerprint` and details, and `nodes` an array's path to its Zarr
    metadata. `pending` lists the layers that a run set out to write and has not committed.
    """

    obsid: str
    product: str
    reduced_by: float
    reduction_assumed: bool = False
    metadata: dict[str, dict[str, Any]] = field(default_factory=dict)
    label: dict[str, Any] | None = None  # the place and stamp of the label that was read
    layers: dict[str, dict[str, Any]] = field(default_factory=dict)
    pending: list[str] = field(default_factory=list)
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    added_attrs: dict[str, Any] = field(default_factory=dict)  # by the user, with other tools

    @property
    def methods(self) -> list[str]:
        others = self.layers.keys() - {IMAGE, TRUTH}
        return in_order(name for name in others if not name.startswith(COUNTS_OF))

    @property
    def shape(self) -> tuple[int, int, int]:
        """Bands, height and width."""
        bands, height, width = self.nodes["image"]["shape"]
        return bands, height, width

    @property
    def attrs(self) -> dict[str, Any]:
        """What xarray shows as the observation's attributes."""
        attrs = dict(self.added_attrs)
        for source in _METADATA_SOURCES:
            attrs |= self.metadata.get(source, {})
        attrs.pop(_OWN, None)
        own = {"obsid": self.obsid, "product": self.product, "reduced_by": self.reduced_by}
        return attrs | own | {"format_version": FORMAT_VERSION}

    @property
    def sources(self) -> dict[str, str]:
        """Where each of the metadata came from."""
        ours = {key: each for each in _METADATA_SOURCES for key in self.metadata.get(each, {})}
        return dict.fromkeys(self.added_attrs, "user") | ours

    def fingerprint_of(self, layer: str) -> str | None:
        return self.layers.get(layer, {}).get("fingerprint")

    def to_json(self) -> bytes:
        own = {
            "reduction_assumed": self.reduction_assumed,
            "metadata": self.metadata,
            "label": self.label,
            "layers": self.layers,
            "pending": self.pending,
        }
        groups = {path.rpartition("/")[0]: GROUP for path in self.nodes if "/" in path}
        nodes = dict(sorted((groups | self.nodes).items()))
        consolidated = {"kind": "inline", "must_understand": False, "metadata": nodes}
        attributes = self.attrs | {_OWN: own}
        document = GROUP | {"attributes": attributes, "consolidated_metadata": consolidated}
        return json.dumps(document, sort_keys=True).encode()


def read_manifest(folder: Location) -> Manifest | None:
    """The manifest of an observation's folder; None if p4dask has written none there."""
    data = files.get(folder / DOCUMENT)
    if data is None:
        return None
    try:
        document = json.loads(data)
        attrs = document.get("attributes", {})
        if _OWN not in attrs:
            return None
        if attrs["format_version"] != FORMAT_VERSION:
            raise P4daskError(
                f"{folder}: has store format {attrs['format_version']}, and this p4dask reads "
                f"format {FORMAT_VERSION}. Upgrade p4dask."
            )
        own = attrs.pop(_OWN)
        nodes = document["consolidated_metadata"]["metadata"]
        manifest = Manifest(attrs["obsid"], attrs["product"], attrs["reduced_by"], **own)
        manifest.nodes = {path: node for path, node in nodes.items() if path not in SUBGROUPS}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise P4daskError(
            f"{folder / DOCUMENT}: is damaged ({error!r}). Remove {folder.name} and run again."
        ) from None
    known = manifest.attrs
    manifest.added_attrs = {key: value for key, value in attrs.items() if key not in known}
    return manifest
