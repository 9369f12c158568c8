"""Layers as GeoTIFF, deposits and footprints as GeoPackage, and coverage as p4tools has it."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd
import shapely
from dask.delayed import Delayed
from dask.utils import format_bytes

from p4dask.analysis import deposits, gis
from p4dask.analysis.metrics import metrics
from p4dask.analysis.saving import file_stem, local_folder
from p4dask.analysis.text import save_csv
from p4dask.clusters.placement import Placement
from p4dask.errors import P4daskError, some_of
from p4dask.geometry import cut
from p4dask.ground.georeference import MAP_CRS
from p4dask.jobs.derived import needs_of
from p4dask.jobs.progress import Progress
from p4dask.jobs.runner import Runner, as_task
from p4dask.lazy.names import PROBABILITY
from p4dask.sources.locations import Where
from p4dask.store.arrays import StoredArray
from p4dask.store.outputs import OutputFolder, check_room
from p4dask.store.survey import Survey, as_survey

log = logging.getLogger(__name__)

_FOOTPRINTS, _TILES, _DEPOSITS = "footprints.gpkg", "tile_coverage.csv", "deposits.gpkg"
_FILES_AT_ONCE = 64
# Bytes per value, with the overviews.
_IMAGE_BYTES, _PROBABILITY_BYTES, _MASK_BYTES = 1.0, 0.25, 0.03


def export(
    survey: Survey | Where,
    out: Where,
    method: str | None = None,
    *,
    layers: str | Iterable[str] = (),
    cluster: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> None:
    """Write the files of `p4dask export` into the folder `out`, over an earlier export's.

    `method`, by default `cnn`, gives the deposits and the coverage by tile. `layers` names the
    rasters, by default the image and every mask.
    """
    layers = [layers] if isinstance(layers, str) else list(layers)
    write_all(as_survey(survey), out, method, layers, Placement.of(cluster, workers), progress)


def write_all(
    survey: Survey,
    out: Where,
    method: str | None,
    layers: Sequence[str],
    placement: Placement,
    progress: bool,
) -> None:
    output = OutputFolder(local_folder(out), "export")
    survey, method = deposits.with_layer(survey, method)
    rasters = _rasters(survey, layers)
    sizes = {path: _size(survey, *pair) for path, pair in rasters.items()}
    total = round(sum(sizes.values()))
    check_room(output.path, total)
    log.info("%s: about %s of rasters", output.path, format_bytes(total))
    if unplaced := [name for name in survey if not survey.georeference(name).to_map]:
        lack = survey.georeference(unplaced[0]).lack
        log.warning("%s: in pixel coordinates. For the first, %s", some_of(unplaced), lack)
    tables = {name: f"{file_stem(name)}/{_DEPOSITS}" for name in survey}
    with placement.start(needs_of(survey)) as cluster:
        tiles = tile_coverage(survey, method)
        output.reserve([_FOOTPRINTS, _TILES, *rasters, *tables.values()])
        save_csv(tiles, output.path / _TILES)
        _footprints(survey, output.path / _FOOTPRINTS)
        for name, table in deposits.deposit_tables(survey, method, Placement(), progress):
            frame = gis.Frame(survey.georeference(name), survey.manifests[name].reduced_by)
            outlines = frame.place(shapely.from_wkb(table.pop("outline").to_numpy()))
            with gis.whole(output.path / tables[name]) as path:
                gis.write_features(path, "deposits", table, outlines, frame.crs, frame.tags)

        output.seal([_FOOTPRINTS, _TILES, *tables.values()])

        paths, runner = list(rasters), Runner.on(cluster)
        with Progress({path: {"": sizes[path]} for path in paths}, progress, "rasters") as shown:
            for some in cut(len(paths), _FILES_AT_ONCE):
                batch = paths[some.slice]
                runner.compute([_task(survey, *rasters[p], output.path / p) for p in batch])
                for name in batch:
                    if not (output.path / name).exists():
                        raise P4daskError(f"{out}: the workers and this machine must all see it.")
                    shown.finish(name)


def tile_coverage(survey: Survey, method: str) -> pd.DataFrame:
    """p4tools' columns. A tile with no deposit has a row, and one with no data has none."""
    if method == deposits.CATALOG:  # scored against itself, so that only labelled pixels count
        scored = {"method": method}
        own = (o.assign(truth=o[method].assign_attrs(scored)) for o in survey.values())
        tiles = pd.concat(
            metrics(o[["valid", method, "labelled", "truth", "tile_centres"]], "tile") for o in own
        )
        tiles["coverage"] = (tiles["tp"] / (tiles["tp"] + tiles["tn"])).astype(float)
    else:
        tiles = metrics(survey, "tile").query("method == @method")
    tiles = tiles.dropna(subset="coverage")
    return tiles[["obsid", "tile_id", "coverage"]].rename(columns={"coverage": "Coverage"})


def _rasters(survey: Survey, layers: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The observation and the layer for each file."""
    stored = {k: [p for p in v.nodes if "/" not in p] for k, v in survey.manifests.items()}
    known = {layer for own in stored.values() for layer in own}
    for layer in set(layers) - known:
        raise P4daskError(f"No observation has the layer {layer}. Try {', '.join(sorted(known))}.")
    return {
        f"{file_stem(name)}/{layer}.tif": (name, layer)
        for name, manifest in survey.manifests.items()
        for layer in layers or ["image", "catalog", *manifest.methods]
        if layer in stored[name]
    }


def _size(survey: Survey, name: str, layer: str) -> float:
    bands, height, width = survey.manifests[name].shape
    if layer == "image":
        return _IMAGE_BYTES * bands * height * width
    return (_PROBABILITY_BYTES if layer.endswith(PROBABILITY) else _MASK_BYTES) * height * width


def _task(survey: Survey, name: str, layer: str, path: Path) -> Delayed:
    folder, manifest = survey.folders[name], survey.manifests[name]
    source, valid = (StoredArray.at(folder / k, manifest.nodes[k]) for k in (layer, "valid"))
    # Where volunteers never looked, the catalog says nothing.
    looked = ["labelled"] * (layer == "catalog")
    masks = [valid, *(StoredArray.at(folder / k, manifest.nodes[k]) for k in looked)]
    frame = gis.Frame(survey.georeference(name), manifest.reduced_by)
    return as_task(gis.write_raster, path, layer, source, masks, frame)


def _footprints(survey: Survey, path: Path) -> None:
    known = survey.observations.reindex(columns=["mars_year", "ls", "time", "reduced_by"])
    table = known.assign(region=survey.regions).join(survey.geometry).reset_index()
    outlines, placed = table.pop("footprint").to_numpy(), table["position_source"] != ""
    with gis.whole(path) as partial:
        if placed.any():
            tags = {"note": "Each footprint's position_error_m is its standard error."}
            gis.write_features(
                partial, "footprints", table[placed], outlines[placed], MAP_CRS, tags
            )
        if not placed.all():
            sizes = [survey.georeference(name).size for name in table["obsid"][~placed]]
            boxes = [shapely.box(0, -height, width, 0) for width, height in sizes]
            gis.write_features(partial, "in_pixels", table[~placed], boxes, None, gis.IN_PIXELS)
