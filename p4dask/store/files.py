"""The few operations that a store needs, each the same on a disk and on an object store."""

import uuid
from contextlib import suppress
from pathlib import Path

from p4dask.sources.locations import Location

PARTIAL = ".partial"


def get(location: Location) -> bytes | None:
    filesystem, path = location.filesystem()
    with location.errors("cannot read: "):
        try:
            return filesystem.cat_file(path)
        except FileNotFoundError:
            return None


def put(location: Location, data: bytes) -> None:
    """Write a file so that a reader sees all of the old one or all of the new."""
    filesystem, path = location.filesystem()
    with location.errors("cannot write: "):
        if not location.is_local:
            filesystem.pipe_file(path, data)
            return
        partial = Path(f"{path}.{uuid.uuid4().hex}{PARTIAL}")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def create(location: Location) -> bool:
    """Make an empty file unless there is one. Of several callers at once, only one gets True."""
    filesystem, path = location.filesystem()
    with location.errors("cannot write: "):
        try:
            if location.is_local:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).touch(exist_ok=False)
            else:
                filesystem.pipe_file(path, b"", mode="create")
        except FileExistsError:
            if location.is_local and not Path(path).parent.is_dir():
                raise
            return False
    return True


def remove(*locations: Location) -> None:
    """Remove files of one store. Those that are gone already are no error."""
    if not locations:
        return
    with locations[0].errors("cannot remove: "):
        if locations[0].is_local:
            for location in locations:
                Path(location.url).unlink(missing_ok=True)
        else:
            filesystem = locations[0].filesystem()[0]
            for location in locations:
                with suppress(FileNotFoundError):
                    filesystem.rm_file(location.filesystem()[1])


def remove_if_empty(folder: Location) -> None:
    if folder.is_local:
        with suppress(OSError):
            Path(folder.url).rmdir()
