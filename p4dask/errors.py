"""The one error that users are meant to read."""

import re


class P4daskError(Exception):
    """Bad input or a refused request. The message names the file, the cause and the remedy."""


def without_credentials(text: str) -> str:
    """`text` with every URL stripped of its user, password and query, where secrets travel.

    >>> without_credentials("no answer from https://me:p@ss@host/a.JP2?token=1 today")
    'no answer from https://host/a.JP2 today'
    """
    text = re.sub(r"(?<=://)[^/\s]*@", "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\")]*", r"\1", text)


def describe(error: BaseException) -> str:
    """Any error as one line that is safe to print and to store."""
    if isinstance(error, P4daskError):
        text = str(error)
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        text = f"{type(error).__name__}: {error}"
    return without_credentials(" ".join(text.split()))
