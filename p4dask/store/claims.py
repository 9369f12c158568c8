"""One writer per observation, on storage that offers nothing but exclusive create.

A claim is a file `<name>.<generation>`, whose holder rewrites `<name>.beat` every few seconds. When
neither has changed for a while, by the waiter's own clock, it has lapsed, and whoever creates the
next generation takes over. No two machines' clocks are compared. The beat has a file of its own,
since a late one would otherwise bring a lost claim back.
"""

import logging
import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from p4dask.errors import P4daskError, Stopped
from p4dask.settings import seconds_setting
from p4dask.sources.locations import Location
from p4dask.store import files

log = logging.getLogger(__name__)


class ClaimLost(P4daskError):
    """This run may no longer write the observation, nor say anything of it in the store."""


@dataclass(frozen=True)
class Claim:
    """The right to write one observation. It travels to the workers that write its shards."""

    folder: Location
    name: str
    generation: int
    token: str
    turn: str = ""

    @property
    def file(self) -> Location:
        return self.folder / f"{self.name}.{self.generation}"

    @property
    def turn_file(self) -> Location:
        return self.folder / f"{self.name}.turn"

    def check(self) -> None:
        """Raise unless the claim is still held, so that a stalled writer cannot write late."""
        successor = self.folder / f"{self.name}.{self.generation + 1}"
        content = files.get(self.file) or b""
        held = content.startswith(self.token.encode()) and files.get(successor) is None
        if not held or (self.turn and files.get(self.turn_file) != self.turn.encode()):
            raise ClaimLost(
                f"{self.file}: is not this run's claim. Either the run stalled and another took "
                "over, or the workers do not see the same store as the machine that started it."
            )

    def take_turn(self) -> "Claim":
        """The claim for one attempt at a task that commits, which voids any earlier attempt's.

        Dask restarts the task of a worker that retires or falls silent, while it may still run.
        """
        self.check()
        mine = replace(self, turn=uuid.uuid4().hex)
        files.put(self.turn_file, mine.turn.encode())
        return mine


def claims_folder(store: Location) -> Location:
    return store / ".p4dask" / "claims"


def claimed_names(store: Location) -> set[str]:
    return {name for name, _, _ in _listed(claims_folder(store))}


@contextmanager
def claim(store: Location, name: str, stop: threading.Event) -> Iterator[Claim]:
    """Hold the claim on an observation, first waiting for any other holder or until `stop`."""
    lapse = seconds_setting("claim-lapse")
    held = _acquire(claims_folder(store), name, lapse, stop)
    released = threading.Event()

    def renew() -> None:
        while not released.wait(lapse / 10):
            with suppress(P4daskError):  # a lost claim shows at the next write
                held.check()
                files.put(_beat(held.folder, name), uuid.uuid4().hex.encode())

    heartbeat = threading.Thread(target=renew, daemon=True)
    heartbeat.start()
    try:
        yield held
    finally:
        released.set()
        heartbeat.join()
        with suppress(P4daskError):  # left in place, it lapses
            files.remove(_beat(held.folder, name))
            held.check()
            files.remove(held.turn_file, held.file)


def _acquire(folder: Location, name: str, lapse: float, stop: threading.Event) -> Claim:
    watched: object = None
    since, announced = time.monotonic(), False
    while True:
        current = _contents(folder, name)
        if (signs := (current, files.get(_beat(folder, name)))) != watched:
            watched, since = signs, time.monotonic()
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
        # Since we looked, a newcomer may have begun again from zero.
        others = _contents(held.folder, held.name)
        others.pop(held.generation, None)
        won = others.items() <= lapsed.items()
        if won:
            files.remove(*(held.folder / f"{held.name}.{generation}" for generation in others))
    finally:
        if not won:
            files.remove(held.file)
    return won


def _beat(folder: Location, name: str) -> Location:
    return folder / f"{name}.beat"


def _listed(folder: Location) -> Iterator[tuple[str, int, Location]]:
    for file in folder.children()[0]:
        name, _, generation = file.name.rpartition(".")
        if generation.isdecimal():
            yield name, int(generation), file


def _contents(folder: Location, name: str) -> dict[int, bytes | None]:
    return {number: files.get(file) for other, number, file in _listed(folder) if other == name}
