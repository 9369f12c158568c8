"""Tables as text, in which users' own text stays text."""

import pandas as pd

from p4dask.errors import printable
from p4dask.sources.locations import Location, Where
from p4dask.store import files

_IN_TENTHS = ("angle", "azimuth", "spread", "median_error", "_m", "_m2", "length_px", "per_km2")


def as_csv(table: pd.DataFrame) -> str:
    """CSV, with a quote mark before any text that a spreadsheet would run as a formula."""

    def defuse(cell: str) -> str:
        return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    texts = [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]
    safe = {name: table[name].map(lambda c: defuse(printable(str(c))), "ignore") for name in texts}
    return table.assign(**safe).to_csv(index=False, lineterminator="\n")


def save_csv(table: pd.DataFrame, path: Where) -> None:
    """Save a table as the commands print it with `--format csv`: safe to open in a spreadsheet."""
    files.put(Location.of(path), as_csv(table).encode())


def as_table(table: pd.DataFrame) -> str:
    """Aligned columns, never cut to a terminal's width. What is missing is blank."""
    columns = []
    for name, values in table.items():
        numeric = pd.api.types.is_numeric_dtype(values)
        style = "{:.4f}" if values.dtype.kind == "f" else "{}"
        style = "{:.4g}" if name in ("reduced_by", "ls", "binning") else style
        style = "{:.1f}" if numeric and str(name).endswith(_IN_TENTHS) else style
        cells = [str(name), *("" if pd.isna(v) else printable(style.format(v)) for v in values)]
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if numeric else cell.ljust(width) for cell in cells])
    return "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))
