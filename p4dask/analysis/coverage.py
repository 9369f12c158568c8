"""Coverage, deposits and wind by image or by season, on whole strips or on chosen ground."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from p4dask.analysis import intervals, wind
from p4dask.analysis.deposits import CATALOG, with_layer
from p4dask.analysis.quality import read_exclusions
from p4dask.analysis.strips import Sample, Strip, strips_of
from p4dask.clusters.placement import Placement
from p4dask.errors import P4daskError, some_of
from p4dask.ground.overlap import common_ground, seen_every_year
from p4dask.ground.polygons import read_polygon
from p4dask.lazy.methods import ISODATA
from p4dask.sources.locations import Where
from p4dask.sources.products import MAP_SCALES, map_scale_of
from p4dask.store.survey import Survey, as_survey

log = logging.getLogger(__name__)

WHOLE = "whole strips"
_SEASON = ["region", "mars_year", "ls", "method", "reduced_by", "model"]
_UNMEASURED = {"no_common_ground": "share no ground", "outside_polygon": "lie outside the polygon"}
_MEASURES = [
    *("area_km2", "coverage", "coverage_low", "coverage_high", "deposits_per_km2"),
    *("median_size_m2", "smallest_m2", "wind_azimuth", "wind_confidence"),
]
_COLUMNS = {
    "image": [
        *("obsid", "method", "region", "mars_year", "ls", "north_azimuth", "binning", *_MEASURES),
        *("shared_ground", "reduced_by", "model", "north_source", "north_error", "flags"),
    ],
    "season": [*_SEASON[:4], "observations", *_MEASURES, "shared_ground", *_SEASON[4:], "flags"],
}


@dataclass(frozen=True)
class Question:
    """The fields are `coverage`'s arguments."""

    by: str = "season"
    method: str | None = None
    regions: str | Sequence[str] = ()
    mars_years: int | Sequence[int] = ()
    common_ground: bool = False
    within: Where | None = None
    exclude: Where | None = None
    bin: float = 10

    def __post_init__(self) -> None:
        if self.by not in _COLUMNS:
            raise P4daskError(f"Coverage goes by {' or '.join(_COLUMNS)}, not by {self.by!r}.")
        if not 0.1 <= self.bin <= 360:
            raise P4daskError(f"The bin is {self.bin:g} degrees of Ls, and must be 0.1 to 360.")

    @property
    def ground(self) -> str:
        names = ["common ground"] * self.common_ground + ["in the polygon"] * bool(self.within)
        return " ".join(names) or WHOLE


def coverage(
    survey: Survey | Where,
    by: str = "season",
    method: str | None = None,
    *,
    regions: str | Sequence[str] = (),
    mars_years: int | Sequence[int] = (),
    common_ground: bool = False,
    within: Where | None = None,
    exclude: Where | None = None,
    bin: float = 10,
    cluster: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """What `p4dask coverage` prints, `by` "season" or "image", as a Dataset.

    Its dimensions are `region`, `mars_year` and `ls` (the middles of bins that are `bin` degrees
    wide), or else `obsid`; and `layer`, the method and the catalog. Reductions or models that
    differ get a dimension too. `common_ground` measures only where a region's observations overlap,
    `within` only inside a file's polygon, and `exclude` names a table of observations to drop.
    """
    question = Question(by, method, regions, mars_years, common_ground, within, exclude, bin)
    tables = answer(as_survey(survey), question, Placement.of(cluster, workers), progress)
    table = tables[-1].rename(columns={"method": "layer"})
    table = table.astype({"mars_year": float if table["mars_year"].hasnans else int})
    table = table.astype(dict.fromkeys(table.select_dtypes("str"), object))
    keys = ["obsid", "layer"]
    if by == "season":
        mixed = [key for key in _SEASON[4:] if table.groupby("layer")[key].nunique().max() > 1]
        keys = [*_SEASON[:3], "layer", *mixed]
    result = table.set_index(keys).to_xarray().assign_attrs(table.attrs)
    if by == "image":
        own = ["region", "mars_year", "ls", "north_azimuth", "binning", "reduced_by"]
        result = result.drop_vars(own).assign_coords(
            table.groupby("obsid")[own].first().to_xarray()
        )
    return result


def answer(
    survey: Survey, question: Question, placement: Placement, progress: bool
) -> list[pd.DataFrame]:
    """The table for whole strips, and after it that for the chosen ground, if any was chosen."""
    tables = tabulate(survey, choose(survey, question), question, placement, progress)
    if not tables[-1]["coverage"].notna().any():
        flags = set(" ".join(tables[-1]["flags"]).split())
        cause = next((text for flag, text in _UNMEASURED.items() if flag in flags), "have no data")
        raise P4daskError(f"Nothing could be measured: the observations {cause}.")
    return tables


def tabulate(
    survey: Survey,
    choice: tuple[Survey, str, dict[str, str]],
    question: Question,
    placement: Placement,
    progress: bool,
) -> list[pd.DataFrame]:
    """As `answer`, for what `choose` gave, even if nothing can be measured."""
    polygon = read_polygon(question.within) if question.within else None
    chosen, method, excluded = choice
    errors: dict[str, intervals.MethodError | None] = {CATALOG: intervals.NO_ERROR}
    if method != CATALOG:
        errors[method] = intervals.method_error(survey, method)
    regions, grounds = chosen.regions, list(dict.fromkeys([WHOLE, question.ground]))
    strips = strips_of(
        chosen.select(sorted(chosen, key=regions.__getitem__)), method, placement, progress
    )
    rows: dict[str, list[dict[str, Any]]] = {ground: [] for ground in grounds}
    for name, group in groupby(strips, lambda strip: regions[strip.name]):
        region = _Region(name, list(group), method, errors)
        for ground in grounds:
            limits = None if ground == WHOLE else region.limits(polygon, question.common_ground)
            rows[ground] += region.rows(limits, question)

    tables, columns = [], _COLUMNS[question.by]
    order = [key for key in ("region", "mars_year", "ls", "obsid") if key in columns]
    for ground in grounds:
        table = pd.DataFrame(rows[ground], columns=columns).astype({"mars_year": "Int64"})
        tables.append(table.sort_values(order, kind="stable", ignore_index=True))
        reasons = "; ".join(map(": ".join, excluded.items()))
        tables[-1].attrs = {"ground": ground, "excluded": reasons}
    return tables


def choose(survey: Survey, question: Question) -> tuple[Survey, str, dict[str, str]]:
    """The observations that are asked about, the method, and the reasons for each exclusion."""
    excluded = read_exclusions(question.exclude, survey) if question.exclude else {}
    chosen = survey.select(regions=question.regions, mars_years=question.mars_years)
    excluded = {name: reason for name, reason in excluded.items() if name in chosen}
    for name, reason in excluded.items():
        log.info("%s: excluded: %s", name, reason)
    names = [name for name in chosen if name not in excluded]
    if not names:
        raise P4daskError(f"{question.exclude}: excludes every observation.")
    if question.by == "season":
        needed = {"roi_name", "mars_year", "ls"}
        undated = [name for name in names if not needed <= survey.manifests[name].attrs.keys()]
        cause = "no region, Mars year or Ls. Give them with `run --metadata`, or use --by image."
        if undated == names:
            raise P4daskError(f"{some_of(undated)}: {cause}")
        if undated:
            log.warning("%s: left out, with %s", some_of(undated), cause)
        names = sorted(set(names) - set(undated))
    chosen, method = with_layer(survey.select(names), question.method)
    lacks = {name: chosen.georeference(name) for name in chosen if question.ground != WHOLE}
    if lacks and not any(ground.to_map for ground in lacks.values()):
        name, ground = next(iter(lacks.items()))
        raise P4daskError(
            f"No observation has the geometry to be put on a map. {name}: {ground.lack}."
        )
    return chosen, method, excluded


class _Region:
    """One region's observations, which are all that is ever compared or pooled."""

    def __init__(
        self,
        name: str,
        strips: list[Strip],
        method: str,
        errors: dict[str, intervals.MethodError | None],
    ) -> None:
        self.name, self.strips, self.method, self.errors = name, strips, method, errors
        self.title = name or "With no region"
        self.seen = {strip.name: strip.seen for strip in strips if strip.ground.to_map}
        self.years = {strip.name: strip.manifest.attrs.get("mars_year") for strip in strips}
        self.shared = self._shared_by_years() if name else None
        # A finer image shows smaller deposits, so all count only what the coarsest could.
        scales = (map_scale_of(each.manifest.attrs, each.manifest.shape[2]) for each in strips)
        self.smallest_m2 = ISODATA["smallest_px"] * max(scales)[0] ** 2
        models = {_model(strip, method) for strip in strips}
        if len(models) > 1:
            log.warning("%s: %s is from %d different models", self.title, method, len(models))

    def _shared_by_years(self) -> shapely.Geometry | None:
        years = sorted({year for year in self.years.values() if year})
        if len(years) < 2:
            return None
        placed = {name: seen for name, seen in self.seen.items() if self.years[name]}
        subject = f"{self.title}: Mars years {', '.join(map(str, years))}"
        if len({self.years[name] for name in placed}) < len(years):
            log.warning("%s may not share any ground: a year has no geometry", subject)
            return None
        shared, total = seen_every_year(placed, self.years), shapely.union_all([*placed.values()])
        if shared.area:
            share = f"{shared.area / 1e6:.1f} km2, {shared.area / total.area:.0%} of all they saw"
            log.info("%s share %s", subject, share)
        else:
            log.warning("%s share no ground, so a change may be one of place", subject)
        return shared

    def limits(self, polygon: shapely.Geometry | None, common: bool) -> dict[str, Any]:
        """For each observation the ground to measure, or the flag that says why there is none."""
        limits: dict[str, Any] = dict.fromkeys(self.years, "no_geometry")
        for strip in self.strips:
            if strip.name not in self.seen:
                log.warning("%s: not measured, with no geometry: %s", strip.name, strip.ground.lack)
        seen = self.seen
        if polygon is not None:
            seen = {name: shape & polygon for name, shape in seen.items()}
            limits |= {k: polygon if v.area else "outside_polygon" for k, v in seen.items()}
            if outside := [name for name, shape in seen.items() if not shape.area]:
                log.warning("%s: not measured, since outside the polygon", some_of(outside))
            seen = {name: shape for name, shape in seen.items() if shape.area}
        if common and seen:
            names, ground = common_ground(seen, self.years)
            limits |= dict.fromkeys(seen, "no_common_ground") | dict.fromkeys(names, ground)
            if not names:
                log.warning("%s: the observations share no ground, or too little", self.title)
            else:
                tally = f"{len(names)} of {len(self.strips)} observations"
                log.info("%s: %s have %.2f km2 in common", self.title, tally, ground.area / 1e6)
            if names and (apart := sorted(seen.keys() - set(names))):
                log.warning("%s: not measured, since they do not share that ground", some_of(apart))
        return limits

    def rows(self, limits: dict[str, Any] | None, question: Question) -> list[dict[str, Any]]:
        entries: list[tuple[dict[str, Any], Sample | None]] = []
        for strip in self.strips:
            limit = limits[strip.name] if limits else None
            for method in dict.fromkeys([self.method, *[CATALOG] * strip.has_catalog]):
                sample = None if isinstance(limit, str) else strip.sample(method, limit)
                if sample or method == self.method:
                    flags = strip.flags(method) + [limit] * isinstance(limit, str)
                    entries.append((self._identify(strip, method) | {"flags": flags}, sample))
        if question.by == "image":
            return [row | self._measures([row], [sample]) for row, sample in entries]
        bins: dict[tuple[Any, ...], list[tuple[dict[str, Any], Sample | None]]] = {}
        for row, sample in entries:
            row["ls"] = round((row["ls"] % 360 // question.bin + 0.5) * question.bin, 3)
            bins.setdefault(tuple(row[key] for key in _SEASON), []).append((row, sample))
        pooled = []
        for group in bins.values():
            rows, samples = zip(*([each for each in group if each[1]] or group), strict=True)
            pooled.append(rows[0] | self._measures(rows, samples))
        return pooled

    def _identify(self, strip: Strip, method: str) -> dict[str, Any]:
        attrs, north = strip.manifest.attrs, strip.ground.north_azimuth
        scale, scale_is = map_scale_of(attrs, strip.manifest.shape[2])
        seen, known = self.seen.get(strip.name), self.shared is not None
        return {
            "obsid": strip.name,
            "method": method,
            "region": self.name,
            "mars_year": attrs.get("mars_year"),
            "ls": attrs.get("ls", np.nan),
            "north_azimuth": round(north.value, 3),
            "north_source": north.source,
            "north_error": round(north.error, 1),
            "binning": np.nan if scale_is == "assumed" else scale / MAP_SCALES[0],
            "shared_ground": (seen & self.shared).area / seen.area if seen and known else np.nan,
            "reduced_by": strip.manifest.reduced_by,
            "model": _model(strip, method),
        }

    def _measures(
        self, rows: Sequence[dict[str, Any]], samples: Iterable[Sample | None]
    ) -> dict[str, Any]:
        """Of one or more observations, each weighed by the ground that it saw."""
        found, error = [each for each in samples if each], self.errors[rows[0]["method"]]
        flags = [flag for row in rows for flag in row["flags"]] + ["error_unknown"] * (not error)
        result: dict[str, Any] = {
            "observations": len(found),
            "flags": " ".join(dict.fromkeys(flags)),
        }
        if not found:
            return result
        areas = np.array([each.area_km2 for each in found])
        weights = areas if np.isfinite(areas).all() else [each.weight for each in found]

        def mean(values: list[Any]) -> Any:
            return np.average(values, axis=0, weights=weights)

        result |= {"area_km2": areas.sum(), "coverage": mean([each.coverage for each in found])}
        result["shared_ground"] = mean([row["shared_ground"] for row in rows])
        if all(each.draws is not None for each in found):
            draws = mean([each.draws for each in found])
            low, high = intervals.interval(draws, error or intervals.NO_ERROR)
            result |= {"coverage_low": low, "coverage_high": high}
        if len(tables := [e.deposits for e in found if e.deposits is not None]) == len(found):
            deposits = pd.concat(tables)
            blown = wind.summarize(deposits)
            sizes = deposits["area_m2"][deposits["area_m2"] >= self.smallest_m2]
            result |= {
                "deposits_per_km2": len(sizes) / areas.sum(),
                "median_size_m2": sizes.median(),
                "smallest_m2": self.smallest_m2,
                "wind_azimuth": blown["azimuth"],
                "wind_confidence": blown["confidence"],
            }
        return result


def _model(strip: Strip, method: str) -> str:
    return strip.manifest.layers.get(method, {}).get("model_fingerprint", "")
