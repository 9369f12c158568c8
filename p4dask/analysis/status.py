"""What a store holds, and what in it is stale, unfinished or failed."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from p4dask.errors import P4daskError
from p4dask.jobs.plan import catalog_fingerprint, describe_file, image_fingerprint, method_details
from p4dask.models.folder import read_model
from p4dask.sources.catalog import Catalog, read_catalog
from p4dask.sources.locations import Location, Where
from p4dask.store import failures
from p4dask.store.claims import claimed_names
from p4dask.store.manifest import COUNTS_OF, IMAGE, TRUTH, Manifest
from p4dask.store.survey import observation_folders, read_manifests

COLUMNS = [
    *("obsid", "state", "region", "mars_year", "ls", "estimated"),
    *("product", "reduced_by", "width", "height", "layers", "why"),
]


def status(store: Where) -> pd.DataFrame:
    """One row per observation, whose `state` is done, stale, unfinished or failed, and `why`.

    A layer is stale when the image, mask, catalog or model that made it is still at its place on
    this machine's disks and has changed. No pixel is read, and no remote input is asked.
    """
    location = Location.of(store)
    manifests = read_manifests(observation_folders(location))
    failed, claimed = failures.read(location), claimed_names(location)
    if not (manifests or failed or claimed):
        raise P4daskError(f"{location}: holds no observation. `p4dask run --out` makes a store.")
    catalogs, models = _or_none(read_catalog), _or_none(read_model)

    rows = []
    for name in sorted({*manifests, *failed, *claimed}):
        row: dict[str, Any] = {"obsid": name, "state": "done", "layers": "", "why": ""}
        manifest = manifests.get(name)
        if isinstance(manifest, Manifest):
            row |= _contents(manifest)
            if changes := list(_changes(manifest, catalogs, models)):
                row |= {"state": "stale", "why": "; ".join(changes)}
        pending = manifest.pending if isinstance(manifest, Manifest) else []
        if pending or manifest is None:
            left = ", ".join(dict.fromkeys(layer.partition("/")[0] for layer in pending))
            run = "is at work on it, or was killed" if name in claimed else "was stopped"
            row |= {"state": "unfinished", "why": f"a run {run}; to do: {left or IMAGE}"}
        if isinstance(manifest, P4daskError) or (name in failed and name not in claimed):
            row |= {"state": "failed", "why": failed.get(name, str(manifest))}
        rows.append(row)
    whole_numbers = dict.fromkeys(("mars_year", "width", "height"), "Int64")
    return pd.DataFrame(rows, columns=COLUMNS).astype(whole_numbers)


def _contents(manifest: Manifest) -> dict[str, Any]:
    layers = [name for name in (IMAGE, TRUTH, *manifest.methods) if name in manifest.layers]
    attrs = manifest.attrs
    row = {key: attrs.get(key) for key in ("mars_year", "ls", "estimated", "product", "reduced_by")}
    row["region"] = attrs.get("roi_name")
    if IMAGE in layers:
        row |= {"height": manifest.shape[1], "width": manifest.shape[2]}
    return row | {"layers": " ".join("catalog" if name == TRUTH else name for name in layers)}


def _changes(
    manifest: Manifest, catalogs: Callable[[str], Catalog | None], models: Callable[[str], Any]
) -> Iterator[str]:
    for layer, details in manifest.layers.items():
        made = details["fingerprint"]
        if file := details.get("file"):
            place = Location(file["location"])
            if Path(place.url).is_file() and describe_file(place, file)["sha256"] != file["sha256"]:
                yield f"{layer}: {place} has changed"
            elif layer == IMAGE and made != image_fingerprint(file, manifest.product):
                yield f"{layer}: this p4dask converts differently"
        elif layer == TRUTH:
            catalog = catalogs(details["catalog"]) if Path(details["catalog"]).is_dir() else None
            try:
                found = catalog and catalog.truth_of(manifest.obsid)
                if found and catalog_fingerprint(details["basis"], found) != made:
                    yield f"{layer}: {details['catalog']} has changed"
            except P4daskError as error:
                yield f"{layer}: {error}"
        elif not layer.startswith(COUNTS_OF):
            model = models(details["model"]) if "model" in details else None
            known = model is not None or "model" not in details
            now = method_details(details["basis"], model, manifest.attrs, manifest.shape[2])
            if known and now["fingerprint"] != made:
                yield f"{layer}: the {'model or the map scale' if model else 'method'} has changed"


def _or_none(read: Callable[[str], Any]) -> Callable[[str], Any]:
    """Reads each place once. What is gone or unreadable now cannot make a layer stale."""

    @cache
    def attempt(location: str) -> Any:
        try:
            return read(location)
        except P4daskError:
            return None

    return attempt
