"""The errors that users are meant to read, and keeping credentials out of them."""

import re

# A user and password, which may hold an unescaped slash, but not a host and port; and a query.
_USER = re.compile(r"(?<=://)(?:[^/\s:@]*:(?!\d+/)[^\s?]*|[^/\s]*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?([^\s'\")]*)")


class P4daskError(Exception):
    """Bad input or a refused request. The message names the file, the cause and the remedy."""


class NotFound(P4daskError):
    """Nothing is at that place."""


class Stopped(Exception):
    """The run was told to stop."""


def without_credentials(text: str) -> str:
    """`text` with every URL stripped of its user, password and query, where secrets travel.

    >>> without_credentials("no answer from https://me:p@s/s@host/a.JP2?token=1 today")
    'no answer from https://host/a.JP2 today'
    >>> without_credentials("http://host:80/a@b.png")
    'http://host:80/a@b.png'
    """
    return _QUERY.sub(r"\1", _USER.sub("", text))


def printable(text: str) -> str:
    """Without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def some_of(names: list[str]) -> str:
    """A list, cut short for a message.

    >>> some_of(list("abcde"))
    'a, b, c and 2 more'
    """
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def secrets_in(url: str) -> list[str]:
    """The pieces of a URL's password and query that are long enough to be a secret."""
    hidden = [match[0].partition(":")[2] for match in _USER.finditer(url)]
    hidden += re.findall(r"=([^&]*)", url.partition("?")[2]) if "://" in url else []
    return re.findall(r"[^/@\s]{4,}", " ".join(hidden))


def describe(error: BaseException) -> str:
    """Any error as one line that is safe to print and to store."""
    if isinstance(error, P4daskError):
        text = str(error)
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    else:
        text = f"{type(error).__name__}: {error}"
    return without_credentials(" ".join(text.split()))
