"""Writing an observation so that each layer is whole or absent, whenever the writer dies.

The order is: commit without the layer and its dependants; delete their arrays, `zarr.json` first;
write every shard, then each array's `zarr.json`; commit. It needs no rename. A writer may stall
anywhere and wake after another has taken over, so it checks its claim before every single change.
"""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

from p4dask.errors import P4daskError
from p4dask.geometry import SHARD_ROWS, Span, cut
from p4dask.lazy.blocks import per_block, rows_of
from p4dask.sources.locations import Location
from p4dask.store import files
from p4dask.store.arrays import StoredArray, raster_node, table_node
from p4dask.store.claims import Claim, ClaimLost
from p4dask.store.manifest import DOCUMENT, GROUP, IMAGE, SUBGROUPS, TRUTH, Manifest, arrays_of

_OUR_FILE = re.compile(r"(zarr\.json|c(\.\d+)*)(\.[0-9a-f]{32}\.partial)?")


def check_free(folder: Location) -> None:
    """Refuse a folder without a manifest that holds anything but a torn first commit."""
    found, folders = folder.children()
    if folders or any(not file.name.endswith(files.PARTIAL) for file in found):
        raise P4daskError(
            f"{folder}: exists and was not written by p4dask, so it is left alone. "
            "Move it, or choose another --out."
        )


def check_arrays_are_ours(folder: Location, manifest: Manifest, layers: Iterable[str]) -> None:
    """Refuse to write a layer over an array that the user added to the group."""
    for layer in layers:
        for path in arrays_of(layer):
            committed = path in manifest.nodes and layer in manifest.layers
            if not committed and _is_foreign(folder / path):
                raise P4daskError(
                    f"{folder / path}: clashes with the layer {layer} and was not written by "
                    "p4dask, so it is left alone. Move it, or give the layer another name."
                )


class Writer:
    """Changes one observation's folder while `claim` is held."""

    def __init__(self, folder: Location, manifest: Manifest, claim: Claim) -> None:
        self.folder, self.manifest, self.claim = folder, manifest, claim
        self._staged: dict[str, dict[str, Any]] = {}

    def commit(self) -> None:
        self._put(self.folder / DOCUMENT, self.manifest.to_json())

    def withdraw(self, layers: list[str]) -> None:
        """Take layers out of the manifest, commit that, and then delete what they had."""
        present = [layer for layer in layers if self.manifest.layers.pop(layer, None)]
        for layer in present:
            for path in arrays_of(layer):
                if "fingerprint" in self.manifest.nodes.get(path, {}).get("attributes", {}):
                    del self.manifest.nodes[path]
        if present:
            self.commit()
        for layer in layers:
            for path in arrays_of(layer):
                _delete(self.folder / path, self.claim.check)

    def abandon(self) -> None:
        """After a failure, free the space of unfinished layers, and of an empty observation."""
        self.claim.check()
        self.withdraw([name for name in self.manifest.pending if name not in self.manifest.layers])
        if not self.manifest.nodes:
            for group in _groups(self.folder):
                _remove(_our_files(group), self.claim.check)
                files.remove_if_empty(group)
            _sweep(self.folder)

    def raster(self, path: str, array: da.Array, attributes: dict[str, Any]) -> list[Delayed]:
        """Stage an array (..., y, x) uint8. The tasks returned write it, one per block."""
        # Two tasks in one shard would silently overwrite each other's rows.
        if any(rows.start % SHARD_ROWS for rows in rows_of(array)):
            raise AssertionError(f"blocks of {array.chunks[-2]} rows do not start on shards")
        self._staged[path] = raster_node(array.shape, attributes)
        target = StoredArray.at(self.folder / path, self._staged[path])
        return per_block(_write_block, array, target, self.claim, self.folder)

    def table(
        self, path: str, values: np.ndarray, dimensions: tuple[str, ...], attributes: dict[str, Any]
    ) -> None:
        """Stage and write a small array of a subgroup."""
        self._staged[path] = table_node(values, dimensions, attributes)
        self._put(self.folder / path.partition("/")[0] / DOCUMENT, json.dumps(GROUP).encode())
        if values.size:
            self.claim.check()
            StoredArray.at(self.folder / path, self._staged[path])[...] = values

    def publish(self, layers: dict[str, dict[str, Any]]) -> None:
        """Commit the staged arrays as these layers, each with its fingerprint and details."""
        for layer, details in layers.items():
            for path in arrays_of(layer):
                if node := self._staged.pop(path, None):
                    self._check_complete(path, node)
                    node["attributes"] = node["attributes"] | {
                        "fingerprint": details["fingerprint"]
                    }
                    self._put(self.folder / path / DOCUMENT, json.dumps(node).encode())
                    self.manifest.nodes[path] = node
        if self.folder.is_local:
            for group in _groups(self.folder):
                self._without_partials(group)
        self.manifest.layers |= layers
        self.manifest.pending = [name for name in self.manifest.pending if name not in layers]
        self.commit()

    def _put(self, file: Location, data: bytes) -> None:
        self.claim.check()
        files.put(file, data)

    def _without_partials(self, folder: Location) -> list[Location]:
        """Our whole files in a folder, after removing what killed writers left half-written."""
        ours = _our_files(folder)
        _remove([file for file in ours if file.name.endswith(files.PARTIAL)], self.claim.check)
        return [file for file in ours if not file.name.endswith(files.PARTIAL)]

    def _check_complete(self, path: str, node: dict[str, Any]) -> None:
        grid = zip(node["shape"], node["chunk_grid"]["configuration"]["chunk_shape"], strict=True)
        expected = np.prod([-(-length // step) for length, step in grid])
        written = len(self._without_partials(self.folder / path))
        self.claim.check()
        if written != expected:
            raise P4daskError(
                f"{self.folder / path}: has {written} of its {expected} shards after writing. "
                "The workers and this machine must all see the same store."
            )


def _our_files(folder: Location) -> list[Location]:
    return [file for file in folder.children()[0] if _OUR_FILE.fullmatch(file.name)]


def _remove(doomed: list[Location], check: Callable[[], None]) -> None:
    for file in sorted(doomed, key=lambda file: file.name != DOCUMENT):
        check()
        files.remove(file)


def _is_foreign(array: Location) -> bool:
    document = files.get(array / DOCUMENT)
    return document is not None and b'"fingerprint"' not in document


def _groups(folder: Location) -> list[Location]:
    return [*(folder / name for name in SUBGROUPS), folder]


def _delete(array: Location, check: Callable[[], None]) -> None:
    if (ours := _our_files(array)) and not _is_foreign(array):
        _remove(ours, check)
    files.remove_if_empty(array)


def _sweep(folder: Location) -> None:
    """Remove the shards that reached an observation after it was abandoned, while it still is."""

    def check() -> None:
        if files.get(folder / DOCUMENT) is not None:
            raise ClaimLost(f"{folder}: is in use.")

    with suppress(ClaimLost):
        check()
        for path in (*arrays_of(IMAGE), *arrays_of(TRUTH)):
            _delete(folder / path, check)
        for group in _groups(folder):
            files.remove_if_empty(group)


def _write_block(
    block: np.ndarray, rows: Span, target: StoredArray, claim: Claim, folder: Location
) -> None:
    try:
        for shard in cut(len(rows), SHARD_ROWS):
            claim.check()
            start, stop = rows.start + shard.start, rows.start + shard.stop
            target[..., start:stop, :] = block[..., shard.slice, :]
    finally:
        # A running task outlives its failed step, and its shard would look like a stranger's file.
        _sweep(folder)
