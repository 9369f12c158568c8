"""A folder of results that a later run may replace, without touching what others put in it."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

from dask.utils import format_bytes

from p4dask.errors import P4daskError
from p4dask.sources.inputs import OUTPUT_MARKER
from p4dask.sources.locations import Location
from p4dask.store import files


def check_room(place: Path, need: float) -> int:
    """The bytes that are free where this path is, or will be. Fewer than `need` are refused."""
    free = shutil.disk_usage(next(filter(Path.exists, [place, *place.parents]))).free
    if need > free:
        raise P4daskError(
            f"{place}: needs about {format_bytes(round(need))} of disk space, and "
            f"{format_bytes(free)} is free. Make room, or choose fewer observations."
        )
    return free


class OutputFolder:
    """A new or empty folder, or one that the same `command` wrote. Its marker lists our files."""

    def __init__(self, path: Path, command: str) -> None:
        self.path, self.command, self._marker = path, command, Location.of(path / OUTPUT_MARKER)
        try:
            # Each file's digest, if it has been sealed.
            self._ours: dict[str, str] = dict(json.loads(files.get(self._marker) or "")[command])
        except (ValueError, KeyError, TypeError):
            self._ours = {}
            if path.is_file() or any(path.glob("*")):
                raise P4daskError(
                    f"{path}: exists and was not written by `p4dask {command}`, so it is left "
                    "alone. Choose another folder."
                ) from None

    def reserve(self, names: Iterable[str] = ()) -> None:
        """Put the folder, and these relative paths, on record as this command's."""
        names = list(names)
        for name in filter(lambda name: (self.path / name).exists(), names):
            if name not in self._ours:
                raise P4daskError(f"{self.path / name}: was not written by p4dask. Move it.")
            if self._ours[name] and self._ours[name] != Location.of(self.path / name).sha256():
                raise P4daskError(
                    f"{self.path / name}: has changed since p4dask wrote it. Move it."
                )
        self._ours |= dict.fromkeys(names, "")
        files.put(self._marker, json.dumps({self.command: self._ours}).encode())

    def seal(self, names: Iterable[str]) -> None:
        """For files that people edit: a later run will refuse to replace one that has changed."""
        self._ours |= {name: Location.of(self.path / name).sha256() for name in names}
        self.reserve()

    def replace_with(self, names: Iterable[str]) -> None:
        """Remove the last run's files, and put these relative paths on record as this run's."""
        self.reserve(names := sorted(names))
        # Tables first, so that no list names a file that is gone.
        old = sorted((self.path / name for name in self._ours), key=lambda p: p.suffix != ".csv")
        inside = [path for path in old if path.resolve().is_relative_to(self.path.resolve())]
        files.remove(*map(Location.of, inside))
        self._ours = {}
        self.reserve(names)
