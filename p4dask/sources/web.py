"""HTTP that is patient with a busy archive: it backs off, resumes, and checks lengths.

Errors here give only the cause. The caller names the place, free of its credentials.
"""

import hashlib
import html
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from p4dask.settings import count_setting, seconds_setting

Result = TypeVar("Result")
Report = Callable[[int, int | None], None]

_TRY_AGAIN = (408, 425, 429, 500, 502, 503, 504)
_LONGEST_WAIT = 900
_SECONDS_LEFT_ALONE = 60
_PIECE = 2**18
_LONGEST_LISTING = 2**24


class WebError(Exception):
    """A request failed for good."""


class _Busy(Exception):
    """A request failed, and may succeed later."""

    def __init__(self, cause: str, wait: float = 0, unreachable: bool = False) -> None:
        super().__init__(cause)
        self.wait, self.unreachable = wait, unreachable


@dataclass(frozen=True)
class Resource:
    """What a server says of an address: its `size` and `version`, where it gives them."""

    size: int | None
    version: str | None
    is_page: bool

    @classmethod
    def of(cls, response: requests.Response) -> "Resource":
        headers = response.headers
        whole = "Content-Range" if response.status_code == 206 else "Content-Length"
        size = headers.get(whole, "").rpartition("/")[2]
        return cls(
            int(size) if size.isdecimal() and "Content-Encoding" not in headers else None,
            headers.get("Last-Modified") or headers.get("ETag"),  # mirrors' ETags differ
            "html" in headers.get("Content-Type", ""),
        )


@dataclass
class _Host:
    """What all of this process's requests to one server share."""

    slots: threading.Semaphore
    not_before: float = 0
    given_up: tuple[float, str] = field(default=(0, ""))


_hosts: dict[tuple[str, int], _Host] = {}


def head(url: str) -> Resource:
    """Raises FileNotFoundError if nothing is there."""

    def ask() -> Resource:
        with _request("HEAD", url, also=(400, 403, 405, 501)) as response:
            if response.ok:
                return Resource.of(response)
        with _request("GET", url) as response:  # a signed URL is signed for GET alone
            return Resource.of(response)

    return _patiently(url, ask)


def listing(url: str) -> list[str]:
    """The names that an index page links to within its folder. A folder's ends with a slash."""

    def ask() -> list[str]:
        with _request("GET", url + "/") as response:
            page = response.raw.read(_LONGEST_LISTING, decode_content=True).decode(errors="replace")
        links = re.findall(r"""href=["']([^"'?#]+)["']""", page, re.IGNORECASE)
        found = {urljoin(response.url, html.unescape(link)) for link in links}
        names = [link.removeprefix(response.url) for link in found]
        return sorted(name for name in names if re.fullmatch(r"[^/]+/?", name))

    return _patiently(url, ask)


def download(url: str, target: Path, report: Report = lambda done, total: None) -> Resource:
    """Bring a file to `target`, which appears only when whole.

    What has arrived is kept beside it, named for the file's size and version, so that a later call
    resumes it and never joins two versions of a file.
    """
    prefix = f".{target.name}."

    def partials() -> list[Path]:
        beside = target.parent.iterdir()
        return [p for p in beside if p.name.startswith(prefix) and p.suffix == ".partial"]

    def ask() -> Resource:
        kept = max(partials(), key=lambda path: path.stat().st_size, default=None)
        start = kept.stat().st_size if kept else 0
        headers = {"Range": f"bytes={start}-"} if start else {}
        with _request("GET", url, headers, also=(416,) if start else ()) as response:
            found = Resource.of(response)
            if found.is_page and response.ok:
                raise WebError("the server sent a web page in place of the file")
            digest = hashlib.sha256(repr(found).encode()).hexdigest()[:16]
            partial = target.with_name(f"{prefix}{digest}.partial")
            follows = response.headers.get("Content-Range", "").startswith(f"bytes {start}-")
            resumed = response.status_code == 206 and follows and partial == kept
            for other in partials():
                if not resumed or other != partial:
                    other.unlink()
            if not resumed and response.status_code != 200:
                raise _Busy("the file changed during the download")
            with partial.open("ab") as file:
                while piece := response.raw.read1(_PIECE, decode_content=True):
                    file.write(piece)
                    report(file.tell(), found.size)
                if found.size not in (None, file.tell()):
                    raise _Busy(f"the download stopped at {file.tell():,} of {found.size:,} bytes")
        partial.replace(target)
        return found

    return _patiently(url, ask, lambda: sum(path.stat().st_size for path in partials()))


def _patiently(url: str, ask: Callable[[], Result], gained: Callable[[], int] = int) -> Result:
    """Repeat a request, with growing pauses. Attempts that gain bytes do not count."""
    most, backoff = count_setting("download.attempts"), seconds_setting("download.backoff")
    at_once = count_setting("download.concurrency")
    key = urlsplit(url).netloc, at_once
    host = _hosts.setdefault(key, _Host(threading.Semaphore(at_once)))
    failures, best = 0, gained()
    while True:
        with host.slots:
            while (pause := host.not_before - time.monotonic()) > 0:
                time.sleep(pause)
            # Otherwise a machine with no network would wait out every file of a survey in turn.
            if time.monotonic() < host.given_up[0]:
                raise WebError(host.given_up[1])
            try:
                return ask()
            except _Busy as busy:
                failures = 1 if gained() > best else failures + 1
                best, cause = max(best, gained()), f"{busy} (tried {failures} times)"
                if busy.wait > _LONGEST_WAIT:
                    cause = f"{busy}, and asks for a wait of {busy.wait / 60:.0f} minutes"
                if busy.wait > _LONGEST_WAIT or failures >= most:
                    if busy.wait > _LONGEST_WAIT or busy.unreachable:
                        host.given_up = time.monotonic() + _SECONDS_LEFT_ALONE * backoff, cause
                    raise WebError(cause) from None
                host.not_before = max(host.not_before, time.monotonic() + busy.wait)
        time.sleep(backoff * 2 ** (failures - 1) * random.uniform(1, 1.25))


@contextmanager
def _request(
    method: str, url: str, headers: dict[str, str] | None = None, also: tuple[int, ...] = ()
) -> Iterator[requests.Response]:
    """A streamed answer whose status is a success, or one of `also`."""
    headers = {"Accept-Encoding": "identity", "User-Agent": "p4dask"} | (headers or {})
    timeout = seconds_setting("download.timeout")
    try:
        with requests.request(method, url, headers=headers, stream=True, timeout=timeout) as answer:
            status = answer.status_code
            cause = f"the server answered {status} {answer.reason}"
            if status in (404, 410):
                raise FileNotFoundError(cause)
            if status in _TRY_AGAIN:
                raise _Busy(cause, _retry_after(answer))
            if not answer.ok and status not in also:
                raise WebError(cause)
            yield answer
    # The libraries' own messages quote the address, with any token in it.
    except requests.exceptions.SSLError as error:
        raise WebError(f"no secure connection: {_root_cause(error)}") from None
    except (requests.ConnectionError, requests.Timeout) as error:
        unreachable = "NewConnectionError" in repr(error) or "NameResolutionError" in repr(error)
        unreachable |= isinstance(error, requests.ConnectTimeout)
        raise _Busy(f"no answer: {_root_cause(error)}", unreachable=unreachable) from None
    except urllib3.exceptions.HTTPError:
        raise _Busy("the download was cut short") from None
    except requests.RequestException as error:
        raise WebError(f"cannot be asked for ({type(error).__name__})") from None


def _retry_after(response: requests.Response) -> float:
    try:
        return urllib3.Retry().parse_retry_after(response.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0


def _root_cause(error: Any) -> str:
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__
    return getattr(error, "strerror", None) or type(error).__name__
