"""Progress on standard error: bars on a terminal, a line now and then in a log."""

import logging
import threading
import time
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """Work done against work planned, in estimated core-seconds, for all and per observation."""

    def __init__(
        self, costs: dict[str, dict[str, float]], show: bool, unit: str = "observations"
    ) -> None:
        console = Console(stderr=True)
        self._costs, self._unit = costs, unit
        self._left = {name: sum(steps.values()) for name, steps in costs.items()}
        self._total, self.done, self._ended = sum(self._left.values()) or 1, 0.0, 0
        self._lines = show and not console.is_terminal
        self._last_line = time.monotonic()
        self._first: tuple[float, float] | None = None
        self._lock = threading.Lock()
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[note]}"),
            console=console,
            disable=not (show and console.is_terminal),
            redirect_stdout=False,
        )
        self._overall = self._bars.add_task("all", total=self._total, note="starting")
        self._own: dict[str, progress.TaskID] = {}

    def __enter__(self) -> Self:
        if not self._bars.disable:
            self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def advance(self, name: str, layer: str, share: float) -> None:
        if layer not in self._costs[name]:
            return
        with self._lock:
            if name not in self._own:
                self._own[name] = self._bars.add_task(name, total=self._left[name], note="")
            amount = min(self._costs[name][layer] * share, self._left[name])
            self._bars.update(self._own[name], advance=amount, note=layer.partition("/")[0])
            self._add(name, amount)

    def reach(self, name: str, share: float) -> None:
        """For something with a single step, of which this share is now done."""
        ((step, cost),) = self._costs[name].items()
        if (gain := share - 1 + self._left[name] / cost) > 1e-9:
            self.advance(name, step, gain)

    def finish(self, name: str) -> None:
        with self._lock:
            if name in self._own:
                self._bars.remove_task(self._own.pop(name))
            self._ended += 1
            self._add(name, self._left[name])

    def _add(self, name: str, amount: float) -> None:
        self._left[name] -= amount
        self.done += amount
        now, share = time.monotonic(), min(self.done / self._total, 1)
        note = f"{self._ended} of {len(self._costs)} {self._unit}"
        # The pace counts from the first result: before it come the queue and the workers' start.
        since, before = self._first = self._first or (now, share)
        if share > before + 0.02 or self._ended == len(self._costs):
            seconds = (now - since) * (1 - share) / max(share - before, 0.02)
            note += f", {timedelta(seconds=round(seconds))} left"
        self._bars.update(self._overall, completed=self.done, note=note)
        last = self._ended == len(self._costs)
        if self._lines and (last or now - self._last_line >= _SECONDS_BETWEEN_LINES):
            self._last_line = now
            log.info("%.0f%%: %s", 100 * share, note)
