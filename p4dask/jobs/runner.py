"""Where a step's tasks run: on a Dask client, or in this process."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import dask
from dask.delayed import Delayed

from p4dask.store.claims import Stopped

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True)
class Runner:
    """Computes tasks, and tells `report` what share of a step, named by its layer, has just ended.

    Without a client it uses Dask's `scheduler`; None is Dask's own default.
    """

    client: "Client | None" = None
    scheduler: str | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    report: Callable[[str, float], None] = lambda layer, share: None

    def compute(self, tasks: Sequence[Delayed], layer: str = "") -> list[Any]:
        if self.stop.is_set():
            raise Stopped
        if self.client is None:
            results = list(dask.compute(*tasks, scheduler=self.scheduler))
            self.report(layer, 1)
            return results
        futures = self.client.compute(list(tasks))
        waiting, pause = futures, 0.002
        try:
            while waiting:
                if self.stop.wait(pause := min(2 * pause, 0.05)):
                    raise Stopped
                ended = {future for future in waiting if future.done()}
                for future in ended:
                    if future.status != "finished":
                        future.result()  # raises the task's own error
                waiting = [future for future in waiting if future not in ended]
                self.report(layer, len(ended) / len(futures))
            return self.client.gather(futures)
        finally:
            # Whatever is still queued for a failed step is dropped with its futures.
            for future in futures:
                future.release()

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)` as one task."""
        return self.compute([dask.delayed(_Call(function, args), name=function.__name__)()])[0]


@dataclass(frozen=True, eq=False)
class _Call:
    """Keeps arguments whole: Dask would take dataclasses apart in search of collections."""

    function: Callable[..., Any]
    args: tuple[Any, ...]

    def __call__(self) -> Any:
        return self.function(*self.args)
