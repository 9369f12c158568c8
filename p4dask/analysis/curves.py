"""Coverage, deposits and wind against Ls, with a curve for each Mars year."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from p4dask.analysis.deposits import CATALOG
from p4dask.errors import P4daskError
from p4dask.kernels.directions import circular_mean, difference

_PANELS = {
    "coverage": "Coverage, %",
    "deposits_per_km2": "Deposits per km²",
    "wind_azimuth": "Wind towards, ° from north",
}
_DOUBTS = "low_contrast|noisy|dead_ccd|gaps"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#7f7f7f")


def plot_curves(*results: xr.Dataset | pd.DataFrame) -> Figure:
    """A row of panels for each region of each result of `coverage`. Bars are the 90% intervals.

    Give two, such as whole strips and common ground, to see them one above the other.
    """
    table = pd.concat(map(_as_table, results)).dropna(subset=["coverage", "mars_year", "ls"])
    table = table[table["region"] != ""]
    if table.empty:
        raise P4daskError("There is no curve to draw: it needs a region, a Mars year and Ls.")
    years = sorted(table["mars_year"].unique())
    colours = {year: _COLOURS[i % len(_COLOURS)] for i, year in enumerate(years)}
    grounds = table["ground"].unique().tolist()
    rows = sorted(
        table.groupby(["region", "reduced_by", "ground"]),
        key=lambda row: (*row[0][:2], grounds.index(row[0][2])),
    )
    figure = Figure((11, 2.7 * len(rows) + 0.5), dpi=110, layout="constrained")
    grid, firsts = figure.subplots(len(rows), len(_PANELS), squeeze=False), dict[Any, Any]()
    for ((region, reduced_by, ground), own), axes in zip(rows, grid, strict=True):
        middle = circular_mean(table.loc[table["region"] == region, "wind_azimuth"].dropna())
        for (column, label), axis in zip(_PANELS.items(), axes, strict=True):
            for (year, method, _), curve in own.groupby(["mars_year", "method", "model"]):
                _draw(axis, curve.sort_values("ls"), column, colours[year], method, middle)
            axis.set(xlabel="Ls, °", ylabel=label)
            axis.grid(alpha=0.25)
            if (first := firsts.setdefault((region, None), axis)) is not axis:
                axis.sharex(first)
            if (first := firsts.setdefault((region, column), axis)) is not axis:
                axis.sharey(first)
        axes[2].set_ylim(middle - 180, middle + 180)
        ticks = 90 * (np.ceil(middle / 90) + np.arange(-2, 2))
        axes[2].set_yticks(ticks, [f"{tick % 360:.0f}" for tick in ticks])
        size = f", reduced by {reduced_by:g}" * (reduced_by != 1)
        axes[0].set_title(f"{region}: {ground}{size}", loc="left", fontsize=11, parse_math=False)
    for axis in grid[:, :2].flat:
        axis.autoscale_view()
        axis.set_ylim(0, auto=None)
    _legend(figure, table, colours)
    return figure


def _as_table(result: xr.Dataset | pd.DataFrame) -> pd.DataFrame:
    table = result.to_dataframe().reset_index() if isinstance(result, xr.Dataset) else result
    table = table.rename(columns={"layer": "method"})
    return table.assign(ground=result.attrs.get("ground", ""), model=table["model"].fillna(""))


def _draw(
    axis: Any, curve: pd.DataFrame, column: str, colour: str, method: str, middle: float
) -> None:
    curve = curve.dropna(subset=column)
    values = curve[column] * (100 if column == "coverage" else 1)
    line, marker = (":", "s") if method == CATALOG else ("-", "o")
    if column == "wind_azimuth":
        values, line = middle + difference(values, middle), ""
    if column == "coverage" and method != CATALOG:
        ends = 100 * curve["coverage_low"], 100 * curve["coverage_high"]
        axis.vlines(curve["ls"], *ends, color=colour, alpha=0.3, linewidth=2.5)
    axis.plot(curve["ls"], values, linestyle=line, color=colour, linewidth=1.3)
    faces = np.where(curve["flags"].str.contains(_DOUBTS), "white", colour)
    size = 12 if method == CATALOG else 24
    axis.scatter(curve["ls"], values, size, faces, marker=marker, edgecolors=colour, zorder=3)


def _legend(figure: Figure, table: pd.DataFrame, colours: dict[int, str]) -> None:
    keys: dict[str, Any] = {
        f"Mars year {year:g}": {"color": colour} for year, colour in colours.items()
    }
    for method in table["method"].unique():
        line, marker = (":", "s") if method == CATALOG else ("-", "o")
        keys[method] = {"color": "grey", "linestyle": line, "marker": marker}
    if table["flags"].str.contains(_DOUBTS).any():
        keys["flagged image"] = {"color": "grey", "linestyle": "", "marker": "o", "mfc": "white"}
    lines = [Line2D([], [], **style) for style in keys.values()]
    figure.legend(lines, keys, loc="outside upper center", ncols=min(len(keys), 7), frameon=False)
