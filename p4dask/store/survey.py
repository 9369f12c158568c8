"""Reading a store: every observation's record at once, and its pixels on demand."""

import html
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize

from p4dask.errors import P4daskError
from p4dask.geometry import DEFAULT_BLOCK_ROWS, Tiles, blocks, tile_grid
from p4dask.ground.georeference import Georeference, georeference
from p4dask.lazy.blocks import READ
from p4dask.lazy.images import as_observation, check_sizes
from p4dask.lazy.methods import as_probability
from p4dask.lazy.names import PROBABILITY
from p4dask.lazy.truth import with_tables
from p4dask.mars import is_in_season, region_key, spelt_alike
from p4dask.sources.locations import Location, Where
from p4dask.store.arrays import StoredArray
from p4dask.store.manifest import IMAGE, TRUTH, Manifest, arrays_of, read_manifest

SUFFIX = ".zarr"


class Survey(Mapping[str, xr.Dataset]):
    """The observations of a store, by name, as they were when it was opened.

    Each is a lazy Dataset. `observations` is a table of their metadata.
    """

    def __init__(
        self, folders: dict[str, Location], manifests: dict[str, Manifest], block_rows: int
    ) -> None:
        self.folders, self.manifests, self.block_rows = folders, manifests, block_rows

    def __getitem__(self, name: str) -> xr.Dataset:
        return open_observation(self.folders[name], self.manifests[name], self.block_rows)

    def __contains__(self, name: object) -> bool:
        return name in self.manifests

    def __iter__(self) -> Iterator[str]:
        return iter(self.manifests)

    def __len__(self) -> int:
        return len(self.manifests)

    def __repr__(self) -> str:
        methods = sorted({name for each in self.manifests.values() for name in each.methods})
        return f"<Survey of {len(self)} observations; methods: {', '.join(methods) or 'none'}>"

    def _repr_html_(self) -> str:
        """For Jupyter: what there is of each region and Mars year, and every observation."""
        known = self.observations.assign(region=self.regions)
        known = known.reindex(
            columns=["region", "mars_year", "ls", "reduced_by", "height", "width", "truth"]
        )
        known["methods"] = [" ".join(each.methods) for each in self.manifests.values()]
        seasons = (
            known.astype({"mars_year": "Int64"})
            .groupby(["region", "mars_year"], dropna=False)
            .agg(
                observations=("ls", "size"),
                ls_from=("ls", "min"),
                ls_to=("ls", "max"),
                with_truth=("truth", "sum"),
            )
        )
        summary, every = (
            t.to_html(na_rep="", float_format="{:g}".format, max_rows=500) for t in (seasons, known)
        )
        title = html.escape(repr(self)[1:-1])
        return f"<b>{title}</b>{summary}<details><summary>Observations</summary>{every}</details>"

    @property
    def observations(self) -> pd.DataFrame:
        """One row per observation: its size, whether it has truth, and its metadata."""
        rows = [
            each.attrs
            | {"height": each.shape[1], "width": each.shape[2], "truth": TRUTH in each.layers}
            for each in self.manifests.values()
        ]
        table = pd.DataFrame(rows, pd.Index(list(self), name="obsid"))
        return table.drop(columns=["obsid", "format_version"], errors="ignore")

    @property
    def regions(self) -> dict[str, str]:
        """Each observation's region, with one spelling for each; empty where it has none."""
        named = (str(each.attrs.get("roi_name", "")) for each in self.manifests.values())
        return dict(zip(self, spelt_alike(named), strict=True))

    def georeference(self, name: str) -> Georeference:
        """An observation's north, pixel area and place on Mars, as far as they are known."""
        manifest = self.manifests[name]
        return georeference(manifest.attrs, *manifest.shape[1:], manifest.sources)

    @property
    def geometry(self) -> pd.DataFrame:
        """One row per observation: its `georeference`'s values, their sources and errors."""
        rows = [self.georeference(name).summary() for name in self]
        return pd.DataFrame(rows, pd.Index(list(self), name="obsid"))

    def select(
        self,
        names: str | Iterable[str] | None = None,
        *,
        regions: str | Iterable[str] = (),
        mars_years: int | Iterable[int] = (),
        ls: tuple[float, float] | None = None,
    ) -> "Survey":
        """The survey of just these observations, regions, Mars years and range of Ls.

        A region may be spelt in any letter case, and a range may pass through 0.
        """
        names = [names] if isinstance(names, str) else self if names is None else names
        years = set(mars_years) if isinstance(mars_years, Iterable) else {mars_years}
        keys = {
            region_key(each): each for each in ([regions] if isinstance(regions, str) else regions)
        }
        known = self.regions if keys else {}
        for key in keys.keys() - set(map(region_key, known.values())):
            there = ", ".join(sorted(set(known.values()) - {""})) or "none"
            raise P4daskError(
                f"No observation is of the region {keys[key]}. The regions are: {there}."
            )

        def is_chosen(name: str) -> bool:
            if name not in self:
                raise P4daskError(f"The survey has no observation named {name}.")
            attrs = self.manifests[name].attrs
            return (
                (not keys or region_key(known[name]) in keys)
                and (not years or attrs.get("mars_year") in years)
                and (not ls or is_in_season(attrs.get("ls", np.nan), *ls))
            )

        chosen = {name: self.manifests[name] for name in filter(is_chosen, names)}
        if not chosen and (keys or years or ls):
            raise P4daskError("No observation is of that region, Mars year and Ls.")
        return Survey(self.folders, chosen, self.block_rows)


def open_survey(
    store: Where | Location,
    *,
    names: Iterable[str] | None = None,
    block_rows: int = DEFAULT_BLOCK_ROWS,
) -> Survey:
    """Open a store, on disk or at a URL: all its observations, or those in `names`.

    One small file per observation is read, and no pixels.
    """
    check_sizes(None, block_rows)
    store = Location.of(store)
    folders = observation_folders(store)
    if names is not None:
        try:
            folders = {name: folders[name] for name in names}
        except KeyError as error:
            raise P4daskError(f"{store}: has no observation named {error}.") from None
    manifests = {}
    for name, manifest in read_manifests(folders).items():
        if isinstance(manifest, P4daskError):
            raise manifest
        if IMAGE in manifest.layers:
            manifests[name] = manifest
    if not manifests:
        raise P4daskError(f"{store}: holds no observation. `p4dask run --out` makes a store.")
    return Survey(folders, manifests, block_rows)


def as_survey(survey: Survey | Where | Location) -> Survey:
    return survey if isinstance(survey, Survey) else open_survey(survey)


def observation_folders(store: Location) -> dict[str, Location]:
    """The `<name>.zarr` folders of a store, or the store itself if it is one observation's."""
    if not store.is_folder():
        raise P4daskError(f"{store}: is a file, and a store is a folder.")
    found = [folder for folder in store.children()[1] if folder.name.endswith(SUFFIX)]
    if not found and store.name.endswith(SUFFIX):
        found = [store]
    return {folder.name.removesuffix(SUFFIX): folder for folder in found}


def read_manifests(folders: dict[str, Location]) -> dict[str, Manifest | P4daskError]:
    """Each folder's manifest, or what is wrong with it. Other people's folders are left out."""

    def read(folder: Location) -> Manifest | P4daskError | None:
        try:
            return read_manifest(folder)
        except P4daskError as error:
            return error

    remote = any(not folder.is_local for folder in folders.values())
    with ThreadPoolExecutor(32 if remote else 1) as pool:
        results = zip(folders, pool.map(read, folders.values()), strict=True)
        return {name: result for name, result in results if result is not None}


def open_observation(folder: Location, manifest: Manifest, block_rows: int) -> xr.Dataset:
    """The committed layers of one observation, in blocks of `block_rows`."""
    rows = tuple(len(span) for span in blocks(manifest.shape[1], block_rows))
    paths = [path for layer in manifest.layers for path in arrays_of(layer) if "/" not in path]
    arrays, attrs = {}, {}
    for path in filter(manifest.nodes.__contains__, paths):
        node, array = manifest.nodes[path], _lazy(folder, manifest, path, rows)
        arrays[path] = as_probability(array) if path.endswith(PROBABILITY) else array
        hidden = ("scale_factor", "_FillValue")
        attrs[path] = {key: value for key, value in node["attributes"].items() if key not in hidden}
        if "seen" in manifest.layers.get(path, {}):
            attrs[path]["trained_on"] = int(manifest.layers[path]["seen"])
    observation = as_observation(arrays, attrs, manifest.attrs)
    observation["image"].encoding["preferred_chunks"] = {"y": rows[0]}
    if TRUTH not in manifest.layers:
        return observation
    markings = read_table(folder, manifest, "truth/markings")
    return with_tables(observation, markings, read_tiles(folder, manifest))


def open_red(folder: Location, manifest: Manifest, block_rows: int, *layers: str) -> xr.Dataset:
    """Open an observation as if red were its only band, which takes a third of the time to read."""
    rows = tuple(len(span) for span in blocks(manifest.shape[1], block_rows))
    red = manifest.nodes[IMAGE]["attributes"]["bands"].index("red")
    arrays = {path: _lazy(folder, manifest, path, rows) for path in ("valid", *layers)}
    arrays |= {IMAGE: _lazy(folder, manifest, IMAGE, rows, red), "colour": arrays["valid"]}
    return as_observation(arrays, {IMAGE: {"bands": ["red"]}}, manifest.attrs)


def _lazy(
    folder: Location, manifest: Manifest, path: str, rows: tuple[int, ...], band: int | None = None
) -> da.Array:
    """Make a stored array, or one `band` of it, lazy in blocks of these `rows`."""
    source = StoredArray.at(folder / path, manifest.nodes[path])
    *bands, _, width = manifest.nodes[path]["shape"]
    return da.map_blocks(
        _read_block,
        source,
        band or 0,
        chunks=(*((n if band is None else 1,) for n in bands), rows, (width,)),
        meta=np.empty((0,) * (len(bands) + 2), np.uint8),
        name=f"{READ}{tokenize(source.location.url, source.node, rows, band)}",
    )


def read_table(folder: Location, manifest: Manifest, path: str) -> np.ndarray:
    return StoredArray.at(folder / path, manifest.nodes[path])[...]


def read_tiles(folder: Location, manifest: Manifest) -> Tiles:
    if TRUTH not in manifest.layers:
        return tile_grid(manifest.obsid, *manifest.shape[1:], manifest.reduced_by)
    ids = read_table(folder, manifest, "truth/tile_id").tolist()
    return Tiles(ids, read_table(folder, manifest, "truth/tile_centres"))


def _read_block(source: StoredArray, first_band: int, block_info: dict[Any, Any]) -> np.ndarray:
    *bands, rows, columns = block_info[None]["array-location"]
    bounds = *((first_band + start, first_band + stop) for start, stop in bands), rows, columns
    return source[tuple(slice(*each) for each in bounds)]
