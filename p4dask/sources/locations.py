"""Where a file is: a path, or a URL of anything that fsspec opens."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import dask
import fsspec

from p4dask.errors import NotFound, P4daskError, Stopped, describe, secrets_in, without_credentials
from p4dask.sources import web

Where = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Location:
    """An absolute path or a URL. Printed, it never shows the credentials that a URL may hold."""

    url: str

    @classmethod
    def of(cls, where: "Where | Location") -> "Location":
        if isinstance(where, Location):
            return where
        text = os.fspath(where)
        if text.startswith("file://"):
            text = unquote(text.removeprefix("file://"))
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().absolute()))

    def __repr__(self) -> str:
        return without_credentials(self.url)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def is_web(self) -> bool:
        return self.url.lower().startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        return Path(self.url if self.is_local else unquote(str(self))).name

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0] or "/")

    @property
    def canonical(self) -> str:
        """The same for any spelling of one place, and free of credentials."""
        return os.path.realpath(self.url) if self.is_local else str(self)

    def filesystem(self) -> tuple[Any, str]:
        """The fsspec filesystem, and the path within it."""
        if self.is_local:
            return fsspec.filesystem("file"), self.url
        with self.errors("cannot be opened: "):
            # Other processes write to the same places, so a cached listing would be wrong.
            return fsspec.core.url_to_fs(self.url, use_listings_cache=False)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        if self.is_web:  # a server need not honour ranges
            with self.on_disk() as copy, copy.open() as file:
                yield file
            return
        filesystem, path = self.filesystem()
        with self.errors():
            file = filesystem.open(path, "rb")
        with file:
            yield file

    @contextmanager
    def on_disk(self, scratch: str | None = None) -> Iterator["Location"]:
        """This file if it is local, else a copy under `scratch` that lasts for the context."""
        if self.is_local:
            yield self
            return
        scratch = scratch or dask.config.get("temporary-directory", None)
        with tempfile.TemporaryDirectory(prefix="p4dask-", dir=scratch) as folder:
            target = Path(folder, "download")
            yield LocalCopy(str(target), self, tuple(self.download(target)))

    def download(self, target: Path, report: web.Report = lambda done, total: None) -> list[Any]:
        """Copy the file to `target`, which appears only when whole, and return its stamp."""
        with self.errors(f"cannot be downloaded to {target.parent}: "):
            if self.is_web:
                found = web.download(self.url, target, report)
                return [found.size, found.version]
            (filesystem, path), stamp = self.filesystem(), self.stamp()
            partial = target.with_name(f".{target.name}.partial")
            try:
                filesystem.get_file(path, str(partial))
                if (size := partial.stat().st_size) != stamp[0]:
                    raise P4daskError(f"{self}: {size:,} of its {stamp[0]:,} bytes arrived.")
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            return stamp

    def stamp(self) -> list[Any]:
        """The size in bytes and a version, which changes when the file does. No content is read."""
        with self.errors():
            if self.is_web:
                found = web.head(self.url)
                if found.is_page:
                    raise web.WebError("the server sent a web page in place of the file")
                return [found.size, found.version]
            filesystem, path = self.filesystem()
            info = filesystem.info(path)
        versions = [info[key] for key in ("ETag", "etag", "mtime", "LastModified") if key in info]
        return [info["size"], str(versions[0]) if versions else None]

    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file:
            while piece := file.read(2**22):
                digest.update(piece)
        return digest.hexdigest()

    def is_folder(self) -> bool:
        with self.errors():
            if self.is_web:
                return web.head(self.url).is_page
            filesystem, path = self.filesystem()
            return filesystem.info(path)["type"] == "directory"

    def children(self) -> tuple[list["Location"], list["Location"]]:
        """The files and the folders in this folder, each in order; none if it is absent."""
        with self.errors():
            try:
                names = sorted(web.listing(self.url) if self.is_web else self._names())
            except FileNotFoundError:
                return [], []
        files = [self / name for name in names if not name.endswith("/")]
        return files, [self / name[:-1] for name in names if name.endswith("/")]

    @contextmanager
    def errors(self, what: str = "") -> Iterator[None]:
        """Turn any error, such as a full disk, into a message that names this place."""
        try:
            yield
        except (P4daskError, Stopped, MemoryError):
            raise
        except Exception as error:  # each filesystem has errors of its own
            if isinstance(error, FileNotFoundError) and (self.is_web or not what):
                cause = str(error) if self.is_web else "no such file or folder"
                raise NotFound(f"{self}: {cause}.") from None
            if isinstance(error, web.WebError):
                what, cause = "", str(error)
            else:
                cause = getattr(error, "strerror", None) or describe(error)
            for secret in secrets_in(self.url):  # some filesystems quote parts of the address
                cause = cause.replace(secret, "***")
            raise P4daskError(f"{self}: {what}{cause.rstrip('.')}.") from None

    def _names(self) -> list[str]:
        if self.is_local:
            with os.scandir(self.url) as entries:
                return [entry.name + "/" * entry.is_dir() for entry in entries]
        filesystem, path = self.filesystem()
        return [
            entry["name"].rstrip("/").rpartition("/")[2] + "/" * (entry["type"] != "file")
            for entry in filesystem.ls(path, detail=True)
            if entry["name"].rstrip("/") != path.rstrip("/")
        ]


@dataclass(frozen=True, repr=False)
class LocalCopy(Location):
    """A download, which goes by its original's name and stamp in messages and records."""

    original: Location
    original_stamp: tuple[Any, ...]

    def __repr__(self) -> str:
        return repr(self.original)

    @property
    def name(self) -> str:
        return self.original.name

    @property
    def canonical(self) -> str:
        return self.original.canonical

    def stamp(self) -> list[Any]:
        return list(self.original_stamp)
