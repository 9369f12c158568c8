"""The catalog of a method's deposits, and how well it matches the volunteers' markings."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd
import shapely
from dask.delayed import Delayed

from p4dask.clusters.placement import Placement
from p4dask.errors import P4daskError, some_of
from p4dask.geometry import MARKING_COLUMNS
from p4dask.jobs.derived import Derivation, derive
from p4dask.jobs.runner import as_task
from p4dask.kernels import ellipses, shapes
from p4dask.kernels.directions import difference
from p4dask.lazy.deposits import cell_of, find_deposits
from p4dask.lazy.methods import ISODATA, means_for, predicted
from p4dask.lazy.names import in_order
from p4dask.models.folder import BUILT_IN, Model, read_model
from p4dask.sources.locations import Where
from p4dask.store.manifest import MARKINGS_OF, TRUTH, fingerprint
from p4dask.store.survey import Survey, as_survey, open_red, read_table

log = logging.getLogger(__name__)

CATALOG = "catalog"
_REVISION = 2
_OUTLINE_PX = 0.05
_COLUMNS = [
    *("obsid", "method", "deposit", "kind", "fan_confidence", "direction_confidence"),
    *(*MARKING_COLUMNS, "azimuth", "area_px", "area_m2", "centre_x", "centre_y"),
    *("latitude", "longitude", "reduced_by", "contrast", "outline"),
]


def deposits(
    survey: Survey | Where,
    method: str | None = None,
    *,
    cluster: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """The table that `p4dask deposits` writes, with Shapely polygons in `outline`.

    `method` is a layer, by default `cnn`. Places and lengths are in full-size pixels.
    """
    survey, method = with_layer(as_survey(survey), method)
    found = deposit_tables(survey, method, Placement.of(cluster, workers), progress)
    table = pd.concat([table for _, table in found], ignore_index=True)
    return table.assign(outline=shapely.from_wkb(table["outline"]))


def with_layer(survey: Survey, method: str | None) -> tuple[Survey, str]:
    """The method, by default `cnn` or else the only one; and the observations that have it."""
    layers = in_order(name for each in survey.manifests.values() for name in each.methods)
    method = method or (layers[0] if len(layers) == 1 else BUILT_IN)
    wanted = TRUTH if method == CATALOG else method if method in layers else ""
    names = [name for name in survey if wanted in survey.manifests[name].layers]
    if not names:
        others = f"Choose --method {' or '.join(layers)}" if layers else "`p4dask run` adds one"
        raise P4daskError(f"No observation has the layer {method}. {others}.")
    if lacking := sorted(set(survey) - set(names)):
        log.warning("%s: left out, for lack of the layer %s", some_of(lacking), method)
    return survey.select(names), method


def derivation(survey: Survey, name: str, method: str) -> Derivation:
    """Describe the work of listing a layer's deposits. One that has no candidates gets `cnn`'s."""
    manifest, reader = survey.manifests[name], None
    inputs: list[Any] = [
        _REVISION,
        manifest.fingerprint_of(method),
        cell_of(manifest.attrs, manifest.shape[2]),
    ]
    if MARKINGS_OF + method not in manifest.nodes:
        reader = read_model(BUILT_IN)
        inputs += [reader.identity, reader.view(manifest.attrs, manifest.shape[2]).step]
    make = partial(_find, survey, name, method, reader)
    return Derivation(name, f"deposits.{method}", fingerprint(*inputs), make)


def deposit_tables(
    survey: Survey, method: str, placement: Placement, progress: bool
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each observation's deposits, with outlines as WKB. The catalog's are its markings."""
    if method == CATALOG:
        if masks := [k for k, v in survey.manifests.items() if "file" in v.layers[TRUTH]]:
            log.warning("%s: the truth is a mask, which has no markings to list", some_of(masks))
        found: Iterable[pd.DataFrame] = (from_markings(survey, name) for name in survey)
    else:
        wanted = [derivation(survey, name, method) for name in survey]
        found = derive(survey, wanted, placement, progress)
    for table, name in zip(found, survey, strict=True):
        yield name, placed(table, survey, name, method)


def placed(table: pd.DataFrame, survey: Survey, name: str, method: str) -> pd.DataFrame:
    """The table with what follows from the metadata, which may change while the pixels do not."""
    ground, reduced_by = survey.georeference(name), survey.manifests[name].reduced_by
    is_fan = table["distance"].notna()
    latitude, longitude = ground.latitude_longitude(table["centre_x"], table["centre_y"])
    return table.assign(
        obsid=name,
        method=method,
        deposit=np.arange(1, len(table) + 1),
        kind=pd.Series(np.where(is_fan, "fan", "blotch"), dtype="str"),
        azimuth=((table["angle"] - ground.north_azimuth.value) % 360).where(is_fan).round(3),
        area_m2=(table["area_px"] * reduced_by**2 * ground.pixel_area_m2.value).round(3),
        latitude=latitude.round(5),
        longitude=longitude.round(5),
        reduced_by=reduced_by,
    )[_COLUMNS]


def countable(table: pd.DataFrame) -> pd.DataFrame:
    """Without specks, by the paper's rule, so that numbers of deposits can be compared."""
    large = table["area_px"] * table["reduced_by"] ** 2 >= ISODATA["smallest_px"]
    return table[large | (table["method"] == CATALOG)].drop(columns="outline", errors="ignore")


def markings_of(survey: Survey, name: str) -> np.ndarray:
    """Those that are centred in the stored image, which may be a part of the strip."""
    manifest = survey.manifests[name]
    if TRUTH not in manifest.layers:
        return np.empty((0, len(MARKING_COLUMNS)))
    markings = read_table(survey.folders[name], manifest, "truth/markings")
    pixels = shapes.centres(markings) / manifest.reduced_by
    return markings[((pixels >= 0) & (pixels < manifest.shape[:0:-1])).all(axis=1)]


def from_markings(survey: Survey, name: str) -> pd.DataFrame:
    markings = markings_of(survey, name)
    outlines, centres = shapes.outlines(markings, _OUTLINE_PX), shapes.centres(markings)
    table = pd.DataFrame(markings, columns=MARKING_COLUMNS)
    return table.assign(
        angle=table["angle"] % 360,
        fan_confidence=table["distance"].notna().astype(float),
        direction_confidence=table["distance"].notna().astype(float),
        contrast=np.nan,
        centre_x=centres[:, 0],
        centre_y=centres[:, 1],
        area_px=np.rint(shapely.area(outlines) / survey.manifests[name].reduced_by ** 2).astype(
            int
        ),
        outline=pd.Series(shapely.to_wkb(outlines), dtype=object),
    )


def matched(table: pd.DataFrame, survey: Survey, name: str) -> pd.DataFrame:
    """Each marking, beside the deposit that holds its centre, if any.

    The columns are its `kind`, the deposit's `found_as`, and for a fan the `error` of its angle.
    """
    markings, reduced_by = markings_of(survey, name), survey.manifests[name].reduced_by
    points = shapely.points((np.floor(shapes.centres(markings) / reduced_by) + 0.5) * reduced_by)
    outlines = shapely.from_wkb(table["outline"].to_numpy())
    holder, held = shapely.STRtree(points).query(outlines, "contains")
    found = table[["kind", "angle"]].iloc[holder].groupby(held).first()
    found, is_fan = found.reindex(range(len(markings))), ~np.isnan(markings[:, 3])
    error = np.abs(difference(found["angle"], markings[:, 2]))
    kinds = {"kind": np.where(is_fan, "fan", "blotch"), "found_as": found["kind"]}
    return pd.DataFrame({"obsid": name, **kinds, "error": np.where(is_fan, error, np.nan)})


def match_summary(matches: pd.DataFrame) -> pd.DataFrame:
    """By observation, and for all: markings `matched`, and the error where both say fan."""

    def summary(rows: pd.DataFrame) -> dict[str, float]:
        errors = rows.loc[rows["found_as"] == "fan", "error"].dropna()
        return {
            "markings": len(rows),
            "matched": rows["found_as"].notna().sum(),
            "same_kind": (rows["kind"] == rows["found_as"]).sum(),
            "fans_compared": len(errors),
            "median_error": errors.median(),
            "reversed": (errors > 90).mean(),
        }

    groups = [*matches.groupby("obsid"), *[("(all)", matches)] * (matches["obsid"].nunique() > 1)]
    return pd.DataFrame([{"obsid": name} | summary(rows) for name, rows in groups])


def _find(survey: Survey, name: str, method: str, reader: Model | None) -> Delayed:
    folder, manifest = survey.folders[name], survey.manifests[name]
    observation = open_red(folder, manifest, survey.block_rows, method)
    if reader:
        candidates = predicted(observation, reader, means_for(reader, observation))[2]
    else:
        table = as_task(read_table, folder, manifest, MARKINGS_OF + method)
        candidates = dask.delayed(ellipses.from_table)(table)
    return find_deposits(observation, method, candidates)
