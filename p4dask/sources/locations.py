"""Where a file is: a path, or a URL of anything that fsspec opens."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import fsspec

from p4dask.errors import P4daskError, describe, without_credentials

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
    def name(self) -> str:
        return Path(self.url if self.is_local else unquote(str(self))).name

    @property
    def canonical(self) -> str:
        """The same for any spelling of one place, and free of credentials."""
        return os.path.realpath(self.url) if self.is_local else str(self)

    def filesystem(self) -> tuple[Any, str]:
        """The fsspec filesystem, and the path within it."""
        if self.is_local:
            return fsspec.filesystem("file"), self.url
        try:
            # Other processes write to the same places, so a cached listing would be wrong.
            return fsspec.core.url_to_fs(self.url, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise P4daskError(f"{self}: cannot be opened: {error}") from None

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        filesystem, path = self.filesystem()
        with self._errors():
            file = filesystem.open(path, "rb")
        with file:
            yield file

    def stamp(self) -> list[Any]:
        """The size in bytes and a version, which changes when the file does. No content is read."""
        filesystem, path = self.filesystem()
        with self._errors():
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
        filesystem, path = self.filesystem()
        with self._errors():
            return filesystem.info(path)["type"] == "directory"

    def children(self) -> tuple[list["Location"], list["Location"]]:
        """The files and the folders in this folder, each in order; none if it is absent."""
        filesystem, path = self.filesystem()
        with self._errors():
            try:
                entries = filesystem.ls(path, detail=True)
            except FileNotFoundError:
                return [], []
        files: list[Location] = []
        folders: list[Location] = []
        for entry in sorted(entries, key=lambda entry: entry["name"]):
            if entry["name"].rstrip("/") != path.rstrip("/"):
                child = self / entry["name"].rstrip("/").rpartition("/")[2]
                is_folder = Path(child.url).is_dir() if self.is_local else entry["type"] != "file"
                (folders if is_folder else files).append(child)
        return files, folders

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except P4daskError:
            raise
        except FileNotFoundError:
            raise P4daskError(f"{self}: no such file or folder.") from None
        except Exception as error:  # each filesystem has errors of its own
            cause = getattr(error, "strerror", None) or describe(error)
            raise P4daskError(f"{self}: {cause}.") from None
