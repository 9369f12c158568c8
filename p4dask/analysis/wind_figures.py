"""Rose diagrams, and arrows over an image."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from p4dask.analysis.deposits import countable
from p4dask.analysis.saving import file_stem, save_figure
from p4dask.analysis.wind import FOR_WIND, Tables, pointing, summarize
from p4dask.geometry import Span, cut
from p4dask.lazy.images import origin, require
from p4dask.store.outputs import OutputFolder
from p4dask.store.survey import Survey

_PETALS, _ARROW_COLOUR, _WIND_COLOUR = 24, "#19e3ff", "#d1382b"
_WIDEST, _MOST_PIXELS, _MOST_ARROWS = 1000, 4e6, 3000


def plot_rose(deposits: pd.DataFrame, title: str = "") -> Figure:
    """The directions of the fans in a table of `deposits`, with the prevailing wind in red.

    North is up. For one image whose north is not known, the rose lies as the image does.
    """
    return rose(countable(deposits), title, deposits["obsid"].nunique() > 1)


def rose(deposits: pd.DataFrame, title: str, pooled: bool) -> Figure:
    fans = pointing(deposits)
    by_north = pooled or fans["azimuth"].notna().any()
    column = "azimuth" if by_north else "angle"
    found: Mapping[str, Any] = summarize(deposits, None if by_north else np.nan)
    figure = Figure((3.3, 3.7), dpi=110, layout="constrained")
    axis: Any = figure.add_subplot(projection="polar")
    axis.set(theta_direction=-1, theta_offset=np.pi / 2 * by_north)
    counts, edges = np.histogram(np.radians(fans[column].dropna()), _PETALS, (0, 2 * np.pi))
    # A petal's area, and not its length, shows its count.
    axis.bar(edges[:-1], np.sqrt(counts), np.diff(edges), align="edge", edgecolor="white")
    reach, said = np.sqrt(max(counts.max(), 1)) * 1.05, []
    for key, style in ((column, "-"), (f"second_{column}", "--")):
        if not np.isnan(found[key]):
            axis.plot(np.radians([found[key]] * 2), [0, reach], style, color=_WIND_COLOUR)
            said.append(f"{found[key]:.0f}°")
    axis.set_thetagrids([0, 90, 180, 270], "NESW" if by_north else ["+x", "+y", "-x", "-y"])
    axis.set(ylim=(0, reach), yticklabels=[])
    verdict = f"towards {' and '.join(said)}" if said else "no direction"
    axis.set_title(f"{title}\n{found['fans']} fans, {verdict}", fontsize=10, parse_math=False)
    return figure


def plot_arrows(observation: xr.Dataset, deposits: pd.DataFrame, title: str = "") -> Figure:
    """An arrow from each fan's source to its tip. A tall strip is cut into columns, side by side.

    Crop the observation first to see detail. Of very many fans, the surest 3,000 are drawn.
    """
    require(observation, "image", "valid")
    height, width = observation["valid"].shape
    step = int(np.ceil(max(width / _WIDEST, np.sqrt(height * width / _MOST_PIXELS))))
    thinned = (
        da.asarray(observation[name].data)[..., ::step, ::step] for name in ("image", "valid")
    )
    image, valid = da.compute(*thinned)
    white = max(np.percentile(image[:, valid == 1], 99.5), 1) if valid.any() else 255
    picture = np.moveaxis(
        np.where(valid == 1, np.minimum(image / np.float32(white), 1), 0.85), 0, -1
    )

    fans = pointing(countable(deposits[deposits["obsid"] == observation.attrs["obsid"]]))
    fans = fans.nlargest(_MOST_ARROWS, "direction_confidence")
    x, y, length = (
        fans[["image_x", "image_y", "distance"]] / observation.attrs["reduced_by"]
    ).T.values
    arrows = np.maximum(length, 9 * step) * np.exp(1j * np.radians(fans["angle"].to_numpy()))

    count = max(round(np.sqrt(1.5 * height / width)), 1) if height > 2 * width else 1
    panels: list[Span] = cut(len(picture), -(-len(picture) // count))
    size = len(panels) * (picture.shape[1] / 100 + 0.55) + 0.2, len(panels[0]) / 100 + 0.8
    figure = Figure((max(size[0], 3), max(size[1], 3)), dpi=100, layout="constrained")
    left, top = origin(observation)
    for rows, axis in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        extent = (
            left,
            left + picture.shape[1] * step,
            top + rows.stop * step,
            top + rows.start * step,
        )
        axis.imshow(picture[rows.slice], "gray", vmin=0, vmax=1, extent=extent)
        axis.autoscale(False)
        if len(fans):
            style = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "dots", "width": 1.3}
            axis.quiver(x, y, arrows.real, arrows.imag, color=_ARROW_COLOUR, headwidth=4, **style)
        axis.tick_params(labelsize=7)
    figure.suptitle(title or observation.attrs["obsid"], parse_math=False)
    return figure


def pools(survey: Survey) -> dict[str, str]:
    """The title under which each observation of a region is pooled. Reductions are kept apart."""
    sizes = {name: each.reduced_by for name, each in survey.manifests.items()}
    suffix = ", reduced by {:g}" if len(set(sizes.values())) > 1 else ""
    return {k: region + suffix.format(sizes[k]) for k, region in survey.regions.items() if region}


def saving_figures(
    survey: Survey, tables: Tables, folder: Path
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Pass each observation's deposits on, and save their figures in a folder on the way."""
    output = OutputFolder(folder, "wind")
    own = {
        name: [f"{kind}/{file_stem(name)}.png" for kind in ("roses", "arrows")] for name in survey
    }
    pooled: dict[str, list[pd.DataFrame]] = {}
    titles = pools(survey)
    paths = {title: f"regions/{file_stem(title)}.png" for title in titles.values()}
    output.replace_with([*paths.values(), *(path for pair in own.values() for path in pair)])
    for name, table in tables:
        save_figure(plot_rose(table, name), folder / own[name][0])
        save_figure(plot_arrows(survey[name], table), folder / own[name][1])
        if name in titles:
            pooled.setdefault(titles[name], []).append(countable(table)[FOR_WIND])
        yield name, table
    for title, group in pooled.items():
        save_figure(rose(pd.concat(group), title, len(group) > 1), folder / paths[title])
