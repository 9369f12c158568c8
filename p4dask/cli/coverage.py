"""The command that compares seasons and Mars years."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p4dask.cli import options
from p4dask.cli.output import print_table

if TYPE_CHECKING:
    from p4dask.clusters.placement import Placement


@click.command()
@click.argument("store")
@click.option("--by", type=click.Choice(["season", "image"]), default="season", show_default=True)
@options.selection
@options.method
@click.option("--common-ground", is_flag=True, help="Only where a region's observations overlap.")
@click.option("--within", metavar="FILE", help="Only inside a GeoJSON, GeoPackage or WKT polygon.")
@options.exclude
@click.option(
    "--bin", default=10.0, metavar="DEGREES", show_default=True, help="A bin's span of Ls."
)
@options.table_format
@click.option(
    "--plot", type=options.LocalPath(), metavar="FILE", help="Save curves as .png, .pdf or .svg."
)
@options.placement
def coverage(
    store: str, form: str, plot: Path | None, placement: "Placement", **asked: Any
) -> None:
    """Print coverage, deposits and wind against Ls, for each region and Mars year."""
    from p4dask.analysis.coverage import Question, answer
    from p4dask.analysis.curves import plot_curves
    from p4dask.analysis.saving import figure_format, save_figure
    from p4dask.store.survey import open_survey

    if plot:
        figure_format(plot)
    tables = answer(open_survey(store), Question(**asked), placement, progress=True)
    print_table(tables[-1], form)
    if plot:
        save_figure(plot_curves(*tables), plot)
