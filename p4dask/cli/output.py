"""Results on standard output; progress and faults on standard error."""

import logging
import sys
from typing import TYPE_CHECKING

import click

from p4dask.errors import printable, without_credentials

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("p4dask")

_GLANCE = ["coverage", "dice", "precision", "recall", "log_area_ratio", "center_overlap"]


def print_table(table: "pd.DataFrame", form: str = "table") -> None:
    from p4dask.analysis.text import as_csv, as_table

    click.echo(as_csv(table) if form == "csv" else as_table(table), nl=False)


def print_scores(tables: dict[str, "pd.DataFrame"]) -> None:
    """Tables of scores one after another, cut down to the columns that a glance needs."""
    for by, table in tables.items():
        if "method" in table:
            key = {"image": ["obsid"], "region": ["region"]}.get(by, [])
            mixed = ["reduced_by"] * (table["reduced_by"].nunique() > 1)
            seen = ["trained_on"] * bool(table["trained_on"].any())
            table = table[[*key, "method", *mixed, *_GLANCE, *seen]].dropna(axis=1, how="all")
        print_table(table)
        click.echo()


def exit_if_failed(failed: dict[str, str]) -> None:
    for message in dict.fromkeys(failed.values()):
        log.error("%s", message)
    if failed:
        sys.exit(1)


class StderrHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is now, which keeps lines above the progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        print(level + printable(without_credentials(record.getMessage())), file=sys.stderr)
