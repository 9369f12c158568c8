"""The paper's metrics, reduced from counts per tile, image, region or survey."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from p4dask.errors import P4daskError
from p4dask.geometry import cut
from p4dask.kernels.counts import COUNTS, ratios
from p4dask.lazy.counts import count, methods_of
from p4dask.lazy.names import in_order
from p4dask.lazy.truth import tiles_of
from p4dask.mars import spelt_alike
from p4dask.sources.locations import Location, Where
from p4dask.store.manifest import COUNTS_OF, TRUTH
from p4dask.store.survey import Survey, open_survey, read_table, read_tiles

KEYS = {"all": None, "region": "region", "image": "obsid", "tile": "tile_id"}
SCORES = (
    *("recall", "precision", "specificity", "balanced_accuracy"),
    *("dice", "jaccard", "log_area_ratio", "center_overlap"),
)
_CONFUSION = ("tp", "fp", "fn", "tn")
_TALLIES = ("observations", "scored", "trained_on", *COUNTS)
_RECORDS_AT_ONCE, _MOST_IMAGES_SHOWN = 200, 20

Observations = Survey | xr.Dataset | Mapping[str, xr.Dataset] | Iterable[xr.Dataset]


@dataclass(frozen=True, eq=False)
class Counted:
    """One observation's `counts`, (method, row, count): one row for the image, or one per tile."""

    obsid: str
    region: str
    reduced_by: float
    has_truth: bool
    methods: dict[str, bool]  # and whether each was trained on this observation
    counts: Any
    tile_ids: list[str]


def score(observations: Observations, by: str = "image") -> xr.Dataset:
    """Lazy counts and metrics `by` "tile", "image", "region" or "all".

    `observations` is a survey, whose stored counts are used, or one or more Datasets, whose pixels
    are counted. The result's dimensions are the key (`tile_id`, `obsid`, `region` or none) and
    `layer`, the method: xarray keeps `sel(method=...)` for itself. The variable `observations`
    counts those that have the layer, `scored` those with truth too, and `trained_on` those that
    its model learnt from, whose scores flatter it. Metrics are NaN where they are undefined.
    Different reductions cannot be pooled.
    """
    return reduce_counts(_count_all(observations, by), by)


def metrics(observations: Observations | Where, by: str = "all") -> pd.DataFrame:
    """The table that `p4dask metrics` prints, computed, for a store or for what `score` takes.

    Each reduction has rows of its own. Counts against truth are missing where there is none.
    """
    if isinstance(observations, str | Location) or hasattr(observations, "__fspath__"):
        observations = open_survey(observations)  # type: ignore[arg-type]
    return _tabulate(_count_all(observations, by), by)


def summaries(store: Location, names: list[str]) -> dict[str, pd.DataFrame]:
    """The tables that a glance at a run needs. Few of its records are in memory at once."""
    counted = []
    for some in cut(len(names), _RECORDS_AT_ONCE):
        survey = open_survey(store, names=names[some.slice])
        counted += [_from_store(survey, name, "image") for name in survey]
    counted = _scorable(counted)
    levels = {
        "image": len(counted) <= _MOST_IMAGES_SHOWN,
        "region": any(each.region for each in counted),
        "all": len(counted) > 1,
    }
    return {by: _tabulate(counted, by) for by, wanted in levels.items() if wanted}


def _tabulate(counted: list[Counted], by: str) -> pd.DataFrame:
    key = [name for name in [KEYS[by]] if name]
    tables = []
    for reduced_by in sorted({each.reduced_by for each in counted}):
        scores = reduce_counts([each for each in counted if each.reduced_by == reduced_by], by)
        table = scores.compute().to_dataframe(dim_order=[*key, "layer"]).reset_index()
        tables.append(table[table["observations"] > 0].assign(reduced_by=reduced_by))
    table = pd.concat(tables, ignore_index=True).rename(columns={"layer": "method"})
    for name in _CONFUSION:
        table[name] = table[name].astype("Int64").where(table["scored"] > 0)
    if by in ("image", "region"):
        table = table.sort_values(key, kind="stable", ignore_index=True)
    more = {"tile": ["obsid"], "image": ["region"]}.get(by, ["observations", "scored"])
    area = ["valid_px", "predicted_px", "coverage"]
    return table[[*key, "method", *area, *_CONFUSION, *SCORES, "reduced_by", *more, "trained_on"]]


def reduce_counts(counted: list[Counted], by: str) -> xr.Dataset:
    """Pool counts by summing them, and only then divide."""
    reductions = sorted({each.reduced_by for each in counted})
    if by in ("region", "all") and len(reductions) > 1:
        raise P4daskError(
            f"Reductions of {' and '.join(f'{n:g}' for n in reductions)} cannot be pooled. "
            "Score each on its own, or use `metrics`, which does."
        )
    methods = in_order(name for each in counted for name in each.methods)
    key = KEYS[by] or "all"
    rows = [len(each.tile_ids) if by == "tile" else 1 for each in counted]

    def per_row(field: str) -> np.ndarray:
        return np.repeat([getattr(each, field) for each in counted], rows)

    coords: dict[str, Any] = {"layer": methods}
    if by in ("region", "all"):
        labels = per_row("region") if by == "region" else np.zeros(len(counted))
        coords[key], groups = np.unique(labels, return_inverse=True)
        coords["reduced_by"] = reductions[0]
    else:
        groups = np.arange(sum(rows))
        coords |= {name: (key, per_row(name)) for name in ("obsid", "region", "reduced_by")}
        if by == "tile":
            coords[key] = np.array([name for each in counted for name in each.tile_ids], str)

    shape = (int(groups.max(initial=-1)) + 1, len(methods), len(_TALLIES))
    layout = [
        (each.has_truth, {methods.index(name): seen for name, seen in each.methods.items()})
        for each in counted
    ]
    lazy = {
        i: each.counts for i, each in enumerate(counted) if dask.is_dask_collection(each.counts)
    }
    known = [None if i in lazy else each.counts for i, each in enumerate(counted)]
    pooled = dask.delayed(_Pool(known, layout, groups, shape), name="pool")(lazy)
    tallies = da.from_delayed(pooled, shape, np.int64)
    variables = {name: tallies[..., i] for i, name in enumerate(_TALLIES)}
    variables |= ratios(variables)
    scores = xr.Dataset({name: ((key, "layer"), v) for name, v in variables.items()}, coords)
    return scores.isel(all=0, drop=True) if by == "all" else scores


@dataclass(frozen=True, eq=False)
class _Pool:
    """Sums each row of counts into its group. One task, however many observations there are."""

    known: list[Any]
    layout: list[tuple[bool, dict[int, bool]]]
    groups: np.ndarray
    shape: tuple[int, int, int]

    def __call__(self, computed: dict[int, np.ndarray]) -> np.ndarray:
        tallies, first = np.zeros(self.shape, np.int64), 0
        for index, (has_truth, methods) in enumerate(self.layout):
            counts = computed.get(index, self.known[index])
            groups = self.groups[first : first + counts.shape[1]]
            for method, rows in zip(methods, counts, strict=True):
                tallies[groups, method, :3] += 1, has_truth, methods[method]
                tallies[groups, method, 3:] += rows
            first += counts.shape[1]
        return tallies


def _count_all(observations: Observations, by: str) -> list[Counted]:
    if by not in KEYS:
        raise P4daskError(f"Scores go by {', '.join(KEYS)}, not by {by!r}.")
    if isinstance(observations, Survey):
        counted = [_from_store(observations, name, by) for name in observations]
    elif isinstance(observations, xr.Dataset):
        counted = [_from_pixels(observations, by)]
    else:
        datasets: Any = observations.values() if isinstance(observations, Mapping) else observations
        counted = [_from_pixels(observation, by) for observation in datasets]
    return _scorable(counted)


def _scorable(counted: list[Counted]) -> list[Counted]:
    counted = [each for each in counted if each.methods]
    if not counted:
        raise P4daskError("There is nothing to score: no observation has a method's layer yet.")
    regions = spelt_alike(each.region for each in counted)
    return [replace(each, region=region) for each, region in zip(counted, regions, strict=True)]


def _from_pixels(observation: xr.Dataset, by: str) -> Counted:
    methods, attrs = methods_of(observation), observation.attrs
    counts = count(observation, methods)[:, np.s_[1:] if by == "tile" else np.s_[:1]]
    tile_ids = tiles_of(observation).ids if by == "tile" else []
    seen = {name: bool(observation[name].attrs.get("trained_on")) for name in methods}
    identity = attrs["obsid"], str(attrs.get("roi_name", "")), attrs["reduced_by"]
    return Counted(*identity, "catalog" in observation, seen, counts, tile_ids)


def _from_store(survey: Survey, name: str, by: str) -> Counted:
    folder, manifest = survey.folders[name], survey.manifests[name]
    layers = [COUNTS_OF + method for method in manifest.methods]
    if not all(layer in manifest.layers for layer in layers):  # its run was cut short
        return _from_pixels(survey[name], by)
    tile_ids = []
    if by == "tile":
        tile_ids = read_tiles(folder, manifest).ids
        counts = np.array([read_table(folder, manifest, layer) for layer in layers])
    else:
        totals = [manifest.layers[layer]["totals"] for layer in layers]
        counts = np.array([[[total[column] for column in COUNTS]] for total in totals], np.int64)
    seen = {method: manifest.layers[method].get("seen", False) for method in manifest.methods}
    identity = name, str(manifest.attrs.get("roi_name", "")), manifest.reduced_by
    return Counted(*identity, TRUTH in manifest.layers, seen, counts, tile_ids)
