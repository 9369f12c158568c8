"""One writer per observation, on storage that offers nothing but exclusive create.

A claim is a file `<name>.<generation>`, which its holder rewrites every few seconds. One that has
not changed for a while, by the waiter's own clock, has lapsed, and whoever creates the next
generation takes over. No two machines' clocks are compared.
"""

import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import dask

from p4dask.errors import P4daskError
from p4dask.sources.locations import Location
from p4dask.store import files

log = logging.getLogger(__name__)


class Stopped(Exception):
    """The run was told to stop."""


@dataclass(frozen=True)
class Claim:
    """The right to write one observation. It travels to the workers that write its shards."""

    folder: Location
    name: str
    generation: int
    token: str

    @property
    def file(self) -> Location:
        return self.folder / f"{self.name}.{self.generation}"

    def check(self) -> None:
        """Raise unless the claim is still held, so that a stalled writer cannot write late."""
        successor = self.folder / f"{self.name}.{self.generation + 1}"
        content = files.get(self.file) or b""
        if not content.startswith(self.token.encode()) or files.get(successor) is not None:
            raise P4daskError(f"{self.name}: this run stalled, and another took it over.")


def claims_folder(store: Location) -> Location:
    return store / ".p4dask" / "claims"


def claimed_names(store: Location) -> set[str]:
    return {name for name, _, _ in _listed(claims_folder(store))}


@contextmanager
def claim(store: Location, name: str, stop: threading.Event) -> Iterator[Claim]:
    """Hold the claim on an observation, first waiting for any other holder or until `stop`."""
    lapse = float(dask.config.get("p4dask.claim-lapse-seconds", 30))
    held = _acquire(claims_folder(store), name, lapse, stop)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(lapse / 10):
            with suppress(P4daskError):  # a lost claim shows at the next write
                held.check()
                files.put(held.file, f"{held.token} {time.monotonic()}".encode())

    heartbeat = threading.Thread(target=renew, daemon=True)
    heartbeat.start()
    try:
        yield held
    finally:
        released.set()
        heartbeat.join()
        with suppress(P4daskError):  # left in place, it lapses
            held.check()
            files.remove(held.file)


def _acquire(folder: Location, name: str, lapse: float, stop: threading.Event) -> Claim:
    watched: dict[int, bytes | None] = {}
    since, announced = time.monotonic(), False
    while True:
        current = _contents(folder, name)
        if current != watched:
            watched, since = current, time.monotonic()
        if not current or time.monotonic() - since >= lapse:
            held = Claim(folder, name, max(current, default=-1) + 1, uuid.uuid4().hex)
            if _take(held, current):
                return held
        elif not announced:
            announced = True
            log.info("%s: waiting for another run; a killed one lapses in %g s", name, lapse)
        if stop.wait(random.uniform(0.01, 0.03) * lapse):
            raise Stopped


def _take(held: Claim, lapsed: dict[int, bytes | None]) -> bool:
    if not files.create(held.file):
        return False
    won = False
    try:
        files.put(held.file, held.token.encode())
        # Since we looked, a slow holder may have woken, or a newcomer begun again from zero.
        others = _contents(held.folder, held.name)
        others.pop(held.generation, None)
        won = others.items() <= lapsed.items()
        if won:
            files.remove(*(held.folder / f"{held.name}.{generation}" for generation in others))
    finally:
        if not won:
            files.remove(held.file)
    return won


def _listed(folder: Location) -> Iterator[tuple[str, int, Location]]:
    for file in folder.children()[0]:
        name, _, generation = file.name.rpartition(".")
        if generation.isdecimal():
            yield name, int(generation), file


def _contents(folder: Location, name: str) -> dict[int, bytes | None]:
    return {number: files.get(file) for other, number, file in _listed(folder) if other == name}
