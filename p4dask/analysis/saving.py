"""Writing the catalog of deposits, and figures, to files."""

import hashlib
import io
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import matplotlib
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from matplotlib.figure import Figure

from p4dask.analysis.text import as_csv
from p4dask.errors import P4daskError
from p4dask.sources.locations import Location, Where
from p4dask.store import files

FIGURE_FORMATS = ("png", "pdf", "svg")


def file_stem(name: str) -> str:
    """Someone's text as part of a file's name. Two names never share one.

    >>> file_stem("ESP_011296_0975"), file_stem("../x")
    ('ESP_011296_0975', 'x-d6b96a97')
    """
    if re.fullmatch(r"[A-Za-z0-9]\w{0,79}", name, re.ASCII):
        return name
    kept = "_".join(re.findall("[A-Za-z0-9]+", name))[:60] or "unnamed"
    return f"{kept}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def local_folder(out: Where) -> Path:
    if not (folder := Location.of(out)).is_local:
        raise P4daskError(f"{folder}: must be a folder on disk, not a URL.")
    return Path(folder.url)


def figure_format(path: Where) -> str:
    if (form := Path(path).suffix[1:].lower()) not in FIGURE_FORMATS:
        raise P4daskError(f"{path}: a figure's name ends in .{', .'.join(FIGURE_FORMATS)}.")
    return form


def save_figure(figure: Figure, path: Where) -> None:
    """As PNG, or as a PDF or SVG whose text can be edited."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}):
        figure.savefig(buffer, format=figure_format(path))
    files.put(Location.of(path), buffer.getvalue())


def deposits_as_csv(tables: Iterable[pd.DataFrame]) -> Iterator[str]:
    for number, table in enumerate(tables):
        text = as_csv(table.assign(outline=shapely.to_wkt(shapely.from_wkb(table["outline"]))))
        yield text.partition("\n")[2] if number else text


def check_replaceable(path: Path) -> None:
    """Refuse a file that is not a table of our deposits: it might be the volunteers' catalog."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            ours = b"direction_confidence" in file.readline(1000)
        with suppress(pa.ArrowInvalid):
            ours = ours or "direction_confidence" in pq.read_schema(path).names
        if not ours:
            raise P4daskError(
                f"{path}: exists and was not written by `p4dask deposits`, so it is left alone. "
                "Choose another --out."
            )


def save_deposits(tables: Iterable[pd.DataFrame], path: Path, form: str) -> None:
    """One observation in memory at a time. The file appears, or is replaced, only when whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".p4dask-", dir=path.parent) as folder:
        with Path(folder, "table").open("wb") as file:
            if form == "csv":
                file.writelines(text.encode() for text in deposits_as_csv(tables))
            else:
                _write_parquet(tables, file)
        Path(file.name).replace(path)


def _write_parquet(tables: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    writer = None
    for table in tables:
        rows = pa.Table.from_pandas(table.drop(columns="outline"), preserve_index=False)
        rows = rows.append_column("outline", pa.array(table["outline"], pa.binary()))
        writer = writer or pq.ParquetWriter(file, rows.schema, compression="zstd")
        writer.write_table(rows.cast(writer.schema))
    if writer:
        writer.close()
