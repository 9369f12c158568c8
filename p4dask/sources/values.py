"""Numbers and dates as spreadsheets spell them. What could mean two things is never guessed."""

import pandas as pd

_POINT = r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?"
_COMMA = r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?"
_DAY_OR_MONTH_FIRST = r"^(\d{1,2})([-/.])(\d{1,2})[-/.](\d{2,4})"
_DAY_OF_YEAR = r"\d{4}-\d{3}T.*"


def parse_numbers(cells: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Floats (NaN where there is none), and which cells are ambiguous.

    The cells that can be read only one way decide between decimal point and decimal comma.
    """
    text = pd.Series(cells.to_numpy().ravel(), dtype="str")
    text = text.str.replace("[ \u00a0\u202f'\u2019]", "", regex=True).str.replace("\u2212", "-")
    ambiguous = text.str.contains(",", regex=False)
    if ambiguous.any() or text.str.contains(r"\.\d{3}\.").any():
        point, comma = text.str.fullmatch(_POINT), text.str.fullmatch(_COMMA)
        for_point, for_comma = (point & ~comma).sum(), (comma & ~point).sum()
        if for_comma > for_point:
            ambiguous &= False
            text = text.where(comma).str.replace(".", "").str.replace(",", ".")
        else:
            ambiguous &= point & comma & (for_point == 0)
            text = text.where(point).str.replace(",", "")
    numeric = text.str.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
    numbers = text.where(numeric).astype(float)

    def shaped(flat: pd.Series) -> pd.DataFrame:
        return pd.DataFrame(flat.to_numpy().reshape(cells.shape), cells.index, cells.columns)

    return shaped(numbers), shaped(ambiguous)


def parse_times(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """UTC times (NaT where there is none), and which cells are ambiguous.

    One day above 12 in the column decides between 22/02/2009 and 02/22/2009; dots mean day first.
    """
    parts = text.str.extract(_DAY_OR_MONTH_FIRST)
    first, second = parts[0].astype(float), parts[2].astype(float)
    day_first = bool(((first > 12) | (parts[1] == ".")).any())
    undecided = day_first == bool((second > 12).any())
    ambiguous = first.notna() & (first != second) & undecided

    def parse(cell: str, year_last: bool) -> pd.Timestamp:
        return pd.to_datetime(cell, dayfirst=day_first and year_last, errors="coerce", utc=True)

    ordinal = text.str.fullmatch(_DAY_OF_YEAR)
    text = text.mask(ordinal, _from_day_of_year(text[ordinal]))
    text = text.mask(text.str.fullmatch(r"\d{1,5}([.,]\d*)?"))  # a bare number is no date
    times = [parse(cell, known) for cell, known in zip(text, first.notna(), strict=True)]
    return pd.Series(pd.to_datetime(times, utc=True), text.index), ambiguous


def _from_day_of_year(text: pd.Series) -> pd.Series:
    days = pd.to_datetime(text.str[:8], format="%Y-%j", errors="coerce")
    return days.dt.strftime("%Y-%m-%d").astype("str") + text.str[8:]
