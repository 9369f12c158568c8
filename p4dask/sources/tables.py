"""Tables with rows per observation, as people save them: CSV, zipped CSV or Parquet."""

import csv
import io
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4.dammit import UnicodeDammit

from p4dask.errors import P4daskError, describe
from p4dask.sources import values
from p4dask.sources.locations import Location
from p4dask.sources.products import observation_key

TEXT_SUFFIXES, PARQUET_SUFFIXES = (".csv", ".tsv", ".txt"), (".parquet", ".parq")
SUFFIXES = (*TEXT_SUFFIXES, *PARQUET_SUFFIXES, ".zip")
MAX_BYTES = 2**30

_KEYS = ("obsid", "observation_id")
_LINES_ABOVE_HEADER = 50
_BLANKS = ("", "nan", "na", "n/a", "#n/a", "null", "<na>", "nat")


@dataclass
class Table:
    """Cells as text, blank ones missing, under lower-case column names; indexed by line.

    A fault in a row is recorded in `problems` under the row's observation, so that it stops only
    that observation.
    """

    location: Location
    cells: pd.DataFrame
    obsids: pd.Series
    problems: dict[str, str] = field(default_factory=dict)

    def has(self, *columns: str) -> bool:
        return set(columns) <= set(self.cells.columns)

    def require(self, *columns: str) -> bool:
        """Whether these columns are all there. If not, every observation named has a problem."""
        if absent := [column for column in columns if not self.has(column)]:
            message = (
                f"{self.location}: the column {absent[0]} is missing. "
                f"The table needs {', '.join(columns)}."
            )
            if self.obsids.empty:
                raise P4daskError(message)
            self.problems = dict.fromkeys(self.obsids.unique(), message) | self.problems
        return not absent

    def complain(self, bad: pd.Series, column: str, cause: str) -> None:
        """Record `cause` for each observation's first row where `bad` is true."""
        for line, obsid in self.obsids[bad].drop_duplicates().items():
            cell = self.cells.at[line, column]
            shown = "blank" if pd.isna(cell) else repr(cell[:60])
            message = f"{self.location}, line {line}: {column} is {shown}, {cause}."
            self.problems.setdefault(obsid, message)

    def numbers(self, limits: dict[str, tuple[float, float]], required: bool) -> pd.DataFrame:
        """Columns as floats, each within its (lowest, highest). All share one decimal mark."""
        parsed, ambiguous = values.parse_numbers(self.cells[list(limits)])
        for column, (low, high) in limits.items():
            given = self.cells[column].notna() | required
            unclear = "where the comma may mark decimals or thousands; use a decimal point"
            self.complain(ambiguous[column], column, unclear)
            self.complain(given & ~np.isfinite(parsed[column]), column, "not a number")
            outside = (parsed[column] < low) | (parsed[column] > high)
            self.complain(outside, column, f"outside {low:g} to {high:g}")
        return parsed

    def numbers_or_text(self, column: str) -> pd.Series:
        """A column of unknown meaning: floats if every cell is plainly a number, else its text."""
        cells = self.cells[column]
        parsed, ambiguous = values.parse_numbers(cells.to_frame())
        plain = np.isfinite(parsed[column]) & ~ambiguous[column] & ~cells.str.match(r"0\d|\d{16}")
        return parsed[column] if (plain | cells.isna()).all() else cells

    def times(self, column: str) -> pd.Series:
        """A column as ISO 8601 text, in UTC."""
        parsed, ambiguous = values.parse_times(self.cells[column])
        unclear = "where day and month could be either way round; write dates as 2009-02-22"
        self.complain(ambiguous, column, unclear)
        self.complain(self.cells[column].notna() & parsed.isna(), column, "not a date")
        return parsed.dt.strftime("%Y-%m-%dT%H:%M:%S")


def read_table(location: Location) -> Table:
    """Read a table that has an `obsid` or `OBSERVATION_ID` column."""
    try:
        name, data = _read_bytes(location)
        cells = _parquet(data) if name.lower().endswith(PARQUET_SUFFIXES) else _csv(data)
    except P4daskError:
        raise
    except Exception as error:  # each parser has errors of its own
        detail = describe(error).partition(": ")[2]
        raise P4daskError(f"{location}: cannot be read as a table: {detail}") from None

    cells.columns = pd.Index([column_name(column) for column in cells.columns])
    cells = cells.loc[:, [name not in ("", "index_level_0") for name in cells.columns]]
    if len(twice := cells.columns[cells.columns.duplicated()]):
        raise P4daskError(f"{location}: has two columns named {twice[0]}.")
    key = next((key for key in _KEYS if key in cells), None)
    if key is None:
        raise P4daskError(f"{location}: the column obsid (or OBSERVATION_ID) is missing.")

    cells = pd.DataFrame({name: _tidy(column) for name, column in cells.items()}).dropna(how="all")
    cells = cells[~cells[key].str.lower().isin(_KEYS)]  # headers of tables joined end to end
    if (unnamed := cells[key].isna()).any():
        raise P4daskError(f"{location}, line {unnamed.idxmax()}: {key} is blank.")
    names = cells[key].str.replace(r"^'([-=+@])", r"\1", regex=True)  # as our own CSV guards them
    obsids = names.map({text: observation_key(text) for text in names.unique()})
    return Table(location, cells.drop(columns=list(_KEYS), errors="ignore"), obsids)


def _read_bytes(location: Location) -> tuple[str, bytes]:
    def within_limit(read: Callable[[int], bytes]) -> bytes:
        if len(data := read(MAX_BYTES + 1)) > MAX_BYTES:
            raise P4daskError(f"{location}: is over the limit of {MAX_BYTES:,} bytes for a table.")
        return data

    with location.open() as file:
        if not location.name.lower().endswith(".zip"):
            return location.name, within_limit(file.read)
        with zipfile.ZipFile(file) as archive:
            names = [
                name
                for name in archive.namelist()
                if name.lower().endswith((".csv", ".tsv", *PARQUET_SUFFIXES))
                and not PurePath(name).name.startswith(".")
            ]
            if len(names) != 1:
                raise P4daskError(f"{location}: holds {len(names)} tables, and must hold one.")
            with archive.open(names[0]) as member:
                return names[0], within_limit(member.read)


def _parquet(data: bytes) -> pd.DataFrame:
    schema = pq.read_schema(io.BytesIO(data))
    binary = (pa.binary(), pa.large_binary())  # such as outlines
    frame = pd.read_parquet(
        io.BytesIO(data), columns=[f.name for f in schema if f.type not in binary]
    )
    frame = frame.reset_index(drop=not set(frame.index.names) - {None, *frame.columns})
    return frame.astype("str").set_axis(frame.index + 1)


def _csv(data: bytes) -> pd.DataFrame:
    if not data:
        raise ValueError("it is empty")
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    if decoded.contains_replacement_characters:
        raise ValueError("it is not text; save it as CSV in UTF-8")
    stream = io.StringIO(decoded.unicode_markup, newline=None)
    for number in range(1, _LINES_ABOVE_HEADER + 1):
        start, line = stream.tell(), stream.readline(100_000)
        splits = {mark: next(csv.reader([line], delimiter=mark), []) for mark in ",;\t|"}
        separator = max(splits, key=lambda mark: len(splits[mark]))
        if any(column_name(name) in _KEYS for name in splits[separator]):
            stream.seek(start)
            rows = pd.read_csv(
                stream,
                sep=separator,
                header=None,
                dtype="str",
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
            return rows.set_axis(rows.iloc[0], axis=1).set_axis(rows.index + number).iloc[1:]
    return pd.DataFrame()


def column_name(header: object) -> str:
    name = re.sub(r"\W+", "_", str(header).lower()).strip("_")
    return "" if re.fullmatch(r"unnamed_\d+", name) else name


def _tidy(column: pd.Series) -> pd.Series:
    column = column.str.strip()
    return column.mask(column.str.lower().isin(_BLANKS))
