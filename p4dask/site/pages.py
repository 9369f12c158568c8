"""The report's HTML. Jinja escapes all text, and data reaches the scripts only as JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import shapely

from p4dask.analysis.saving import file_stem
from p4dask.analysis.text import as_csv
from p4dask.ground.georeference import projection
from p4dask.site import pyramids
from p4dask.site.pictures import FIGURE, Pictures
from p4dask.sources.locations import Location
from p4dask.store import files
from p4dask.store.outputs import OutputFolder
from p4dask.store.survey import Survey

INDEX, _TABLE = "index.html", "coverage.csv"
_STATIC = Path(__file__).with_name("static")
# Each column's heading and format.
_COLUMNS = {
    "region": ("Region", "{}"),
    "mars_year": ("Mars year", "{:.0f}"),
    "ls": ("Ls", "{:.1f}"),
    "reduced_by": ("Reduced by", "{:.3g}"),
    "area_km2": ("Area, km²", "{:.1f}"),
    "coverage": ("Coverage", "{:.1%}"),
    "coverage_low": ("Coverage from", "{:.1%}"),
    "coverage_high": ("Coverage to", "{:.1%}"),
    "catalog": ("Catalog", "{:.1%}"),
    "deposits_per_km2": ("Deposits per km²", "{:.0f}"),
    "wind_azimuth": ("Wind towards", "{:.0f}°"),
    "shared_ground": ("Seen every year", "{:.0%}"),
    "north_azimuth": ("North in image", "{:.0f}°"),
    "flags": ("Flags", "{}"),
}


@dataclass(frozen=True)
class View:
    """What an observation's page shows."""

    layers: list[pyramids.Layer]
    rose: Pictures
    arrows: np.ndarray


def write(
    output: OutputFolder,
    survey: Survey,
    method: str,
    table: pd.DataFrame,
    views: dict[str, View],
    regions: dict[str, list[Pictures]],
    excluded: dict[str, str],
) -> None:
    """`table` is that of `coverage --by image`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    catalog = table[table["method"] == "catalog"].set_index("obsid")["coverage"]
    ours = table[table["method"] == method].set_index("obsid").assign(catalog=catalog)
    ours = ours[list(_COLUMNS)].replace("", None).dropna(axis=1, how="all")
    rows = {name: [_cell(*pair) for pair in row.items()] for name, row in ours.iterrows()}
    links = {name: f"observations/{file_stem(name)}.html" for name in rows}
    common = {"method": method, "headings": [_COLUMNS[key][0] for key in ours], "figure": FIGURE}

    assets = (path for path in _STATIC.rglob("*") if path.is_file())
    content = {f"static/{path.relative_to(_STATIC).as_posix()}": path for path in assets}
    output.replace_with([INDEX, _TABLE, *content, *links.values()])

    def save(name: str, text: str) -> None:
        files.put(Location.of(output.path / name), text.encode())

    for name, path in content.items():
        save(name, path.read_text(encoding="utf-8"))
    save(_TABLE, as_csv(table))
    order = list(rows)
    for before, name, after in zip([None, *order], order, [*order[1:], None], strict=False):
        around = {"Previous": links.get(before), "Next": links.get(after)}
        own = {"name": name, "cells": rows[name], "view": views[name], "around": around}
        data = _viewer(survey, name, views[name])
        save(
            links[name],
            environment.get_template("observation.html").render(own | common, data=data),
        )
    listed: dict[str, Any] = {
        "rows": rows,
        "links": links,
        "regions": regions,
        "excluded": excluded,
    }
    listed["sharing"] = {region: _sharing(own) for region, own in table.groupby("region")}
    page = environment.get_template(INDEX).render(listed | common, data=_map(survey, links))
    save(INDEX, page)


def _cell(column: Any, value: Any) -> dict[str, Any]:
    (heading, style), blank = _COLUMNS[column], pd.isna(value)
    number = None if blank or isinstance(value, str) else float(value)
    return {"heading": heading, "text": "" if blank else style.format(value), "number": number}


def _sharing(rows: pd.DataFrame) -> str:
    """How far a region's years can be compared on whole strips."""
    if rows["mars_year"].nunique() < 2:
        return ""
    if np.isnan(share := rows["shared_ground"].mean()):
        return (
            "It is not known whether the years share any ground, so a change may be one of place."
        )
    if not share:
        return "The years share no ground, so a change may be one of place."
    return f"On average, {share:.0%} of a strip's ground was seen in every year."


def _viewer(survey: Survey, name: str, view: View) -> dict[str, Any]:
    manifest, area = survey.manifests[name], survey.georeference(name).pixel_area_m2.value
    _, height, width = manifest.shape
    return {
        "size": [width, height],
        "tile": pyramids.TILE,
        "halvings": pyramids.halvings(height, width),
        "metres": None if np.isnan(area) else area**0.5 * manifest.reduced_by,
        "layers": [f"../{layer.pictures.url}" for layer in view.layers],
        "arrows": view.arrows.tolist(),
    }


def _map(survey: Survey, links: dict[str, str]) -> dict[str, Any]:
    """In kilometres on the polar map."""
    footprints, regions = [], survey.regions
    for name, link in links.items():
        if outline := survey.georeference(name).footprint:
            year = survey.manifests[name].attrs.get("mars_year")
            corners = (shapely.get_coordinates(outline) / 1000).round(3).tolist()
            footprints.append(
                {
                    "name": name,
                    "link": link,
                    "region": regions[name],
                    "year": year,
                    "corners": corners,
                }
            )
    latitudes = range(-85, -65, 5) if footprints else []
    parallels = {-latitude: projection()(0, latitude)[1] / 1000 for latitude in latitudes}
    return {"footprints": footprints, "parallels": parallels}
