"""Zarr arrays addressed by their metadata, so that pixels can be written before any `zarr.json`."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec
from zarr.core.metadata import ArrayV3Metadata
from zarr.storage import FsspecStore, LocalStore, StorePath

from p4dask.geometry import SHARD_ROWS
from p4dask.sources.locations import Location

NEVER_WRITTEN = 255
_CHUNK_ROWS, _CHUNK_COLUMNS = 512, 1024


def raster_node(shape: tuple[int, ...], attributes: dict[str, Any]) -> dict[str, Any]:
    """Metadata for (band, y, x) or (y, x) uint8, in shards of `SHARD_ROWS` at full width."""
    *bands, _, width = shape
    across = -(-width // _CHUNK_COLUMNS)
    columns = -(-width // across)
    layout = _layout(
        len(shape),
        "uint8",
        ("band", "y", "x")[-len(shape) :],
        fill_value=0 if bands else NEVER_WRITTEN,
        chunks=(*[1] * len(bands), _CHUNK_ROWS, columns),  # so that red can be read alone
        shards=(*bands, SHARD_ROWS, across * columns),
    )
    return json.loads(layout) | {"shape": list(shape), "attributes": attributes}


def table_node(
    values: np.ndarray, dimensions: tuple[str, ...], attributes: dict[str, Any]
) -> dict[str, Any]:
    """Metadata for a small array in one chunk."""
    dtype = "string" if values.dtype.kind in "OUT" else values.dtype.name
    chunks = tuple(max(length, 1) for length in values.shape)
    layout = _layout(values.ndim, dtype, dimensions, chunks=chunks)
    return json.loads(layout) | {"shape": list(values.shape), "attributes": attributes}


@lru_cache(maxsize=256)
def _layout(ndim: int, dtype: str, dimensions: tuple[str, ...], **options: Any) -> str:
    array = zarr.create_array(
        {},
        shape=(1,) * ndim,
        dtype=dtype,
        dimension_names=dimensions,
        compressors=BloscCodec(cname="zstd", clevel=1, shuffle="noshuffle"),
        chunk_key_encoding={"name": "default", "separator": "."},
        **options,
    )
    return json.dumps(array.metadata.to_dict())


@dataclass(frozen=True, repr=False)
class StoredArray:
    """An array of a store, light enough to travel in a Dask graph."""

    location: Location
    node: str  # its Zarr metadata, as JSON

    @classmethod
    def at(cls, location: Location, node: dict[str, Any]) -> "StoredArray":
        return cls(location, json.dumps(node, sort_keys=True))

    def __repr__(self) -> str:
        return f"StoredArray({self.location})"

    def __getitem__(self, selection: Any) -> np.ndarray:
        with self.location.errors("cannot read: "):
            return np.asarray(self._open()[selection])

    def __setitem__(self, selection: Any, values: np.ndarray) -> None:
        with self.location.errors("cannot write: "):
            self._open()[selection] = values

    def _open(self) -> zarr.Array:
        url = self.location.url
        store = LocalStore(url) if self.location.is_local else FsspecStore.from_url(url)
        metadata = ArrayV3Metadata.from_dict(json.loads(self.node))
        # With every shard written, even a black one, a commit can check that none is missing.
        config: Any = {"write_empty_chunks": True}
        return zarr.Array(zarr.AsyncArray(metadata, StorePath(store), config=config))
