"""Why an observation's last run failed, kept until a run of it succeeds."""

from contextlib import suppress

from p4dask.errors import P4daskError
from p4dask.sources.locations import Location
from p4dask.store import files


def record(store: Location, name: str, message: str) -> None:
    with suppress(P4daskError):  # on a full disk, the printed message has to do
        files.put(_folder(store) / f"{name}.txt", message.encode())


def clear(store: Location, name: str) -> None:
    files.remove(_folder(store) / f"{name}.txt")


def read(store: Location) -> dict[str, str]:
    """Messages by observation."""
    return {
        file.name.removesuffix(".txt"): (files.get(file) or b"").decode()
        for file in _folder(store).children()[0]
        if file.name.endswith(".txt")
    }


def _folder(store: Location) -> Location:
    return store / ".p4dask" / "failures"
