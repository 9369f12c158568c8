"""The commands that list deposits, and read the wind from them."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from p4dask.cli import options
from p4dask.cli.output import log, print_table

if TYPE_CHECKING:
    import pandas as pd

    from p4dask.clusters.placement import Placement


@click.command()
@click.argument("store")
@options.method
@click.option(
    "--out",
    type=options.LocalPath(),
    metavar="PATH",
    help="A .csv or .parquet file, or a folder for one.  [default: standard output]",
)
@click.option("--format", "form", type=click.Choice(["csv", "parquet"]), help="[default: csv]")
@options.placement
def deposits(
    store: str, method: str | None, out: Path | None, form: str | None, placement: "Placement"
) -> None:
    """List each deposit: outline, area, fan or blotch, and its Planet Four shape."""
    import pandas as pd

    from p4dask.analysis import deposits, saving
    from p4dask.analysis.text import as_table
    from p4dask.store.survey import open_survey

    if out and (out.is_dir() or not out.suffix):
        out /= f"deposits.{form or 'csv'}"
    named = out.suffix[1:].lower() if out else "csv"
    if named not in ("csv", "parquet") or form not in (None, named):
        raise click.UsageError(f"Give an --out that ends in .{form or 'csv or .parquet'}.")
    if out:
        saving.check_replaceable(out)
    survey, method = deposits.with_layer(open_survey(store), method)
    matches = []

    def tables() -> Iterator["pd.DataFrame"]:
        for name, table in deposits.deposit_tables(survey, method, placement, progress=True):
            if method != deposits.CATALOG:
                matches.append(deposits.matched(table, survey, name))
            yield table

    if out:
        saving.save_deposits(tables(), out, named)
        log.info("%s: written", out)
    else:
        for text in saving.deposits_as_csv(tables()):
            click.echo(text, nl=False)
    if any(map(len, matches)):
        click.echo(as_table(deposits.match_summary(pd.concat(matches))), nl=False, err=not out)


@click.command()
@click.argument("store")
@click.option(
    "--by", type=click.Choice(["image", "tile", "region"]), default="image", show_default=True
)
@options.method
@options.table_format
@click.option(
    "--figures",
    type=options.LocalPath(),
    metavar="FOLDER",
    help="Save a rose for each observation and region, and arrows over each image.",
)
@options.placement
def wind(
    store: str, by: str, method: str | None, form: str, figures: Path | None, placement: "Placement"
) -> None:
    """Print the direction in which the fans point. It is blank where they show none."""
    from p4dask.analysis.deposits import deposit_tables, with_layer
    from p4dask.analysis.wind import wind_table
    from p4dask.store.survey import open_survey

    survey, method = with_layer(open_survey(store), method)
    tables = deposit_tables(survey, method, placement, progress=True)
    if figures:
        from p4dask.analysis.wind_figures import saving_figures

        tables = saving_figures(survey, tables, figures)
    print_table(wind_table(survey, method, by, tables), form)
