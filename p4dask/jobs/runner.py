"""Where a step's tasks run: on a Dask client, or in this process."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import dask
from dask.delayed import Delayed

from p4dask.errors import Stopped

if TYPE_CHECKING:
    from distributed import Client, Future

    from p4dask.clusters.watch import Cluster

_GATHER_SECONDS = 10


@dataclass(frozen=True)
class Runner:
    """Computes tasks, and tells `report` what share of a step, named by its layer, has just ended.

    Without a client it uses Dask's `scheduler`; None is Dask's own default. With one, it calls
    `meanwhile` again and again until the tasks end.
    """

    client: "Client | None" = None
    scheduler: str | None = None
    stop: threading.Event = field(default_factory=threading.Event)
    report: Callable[[str, float], None] = lambda layer, share: None
    meanwhile: Callable[[], Any] = lambda: None

    @classmethod
    def on(cls, cluster: "Cluster | None") -> "Runner":
        """For the main thread, which looks after the cluster while it waits."""
        if cluster is None:
            return cls()
        ended = [0.0]

        def report(layer: str, share: float) -> None:
            ended[0] += share

        return cls(cluster.client, report=report, meanwhile=lambda: cluster.tend(ended[0]))

    def compute(self, tasks: Sequence[Delayed], layer: str = "") -> list[Any]:
        if self.stop.is_set():
            raise Stopped
        if self.client is None:
            results = list(dask.compute(*tasks, scheduler=self.scheduler))
            self.report(layer, 1)
            return results
        waiting, pause = dict(enumerate(self.client.compute(list(tasks)))), 0.002
        results = [None] * len(tasks)
        try:
            while waiting:
                if self.stop.wait(pause := min(2 * pause, 0.05)):
                    raise Stopped
                self.meanwhile()
                ended = {index: future for index, future in waiting.items() if future.done()}
                # Taken at once: left on a worker that then dies, they would be computed again.
                for index, result in self._gather(ended).items():
                    results[index] = result
                    waiting.pop(index).release()
                    self.report(layer, 1 / len(tasks))
            return results
        finally:
            # Whatever is still queued for a failed step is dropped with its futures.
            for future in waiting.values():
                future.release()

    def _gather(self, futures: dict[int, "Future"]) -> dict[int, Any]:
        """The results, or a task's own error; nothing if they were lost in the meantime."""
        client = self.client

        async def gather() -> dict[int, Any]:
            assert client is not None
            return await client.gather(futures, asynchronous=True)

        if not futures or client is None:
            return {}
        try:
            return client.sync(gather, callback_timeout=_GATHER_SECONDS)
        except TimeoutError:
            if any(future.status == "error" for future in futures.values()):
                raise
            return {}

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)` as one task."""
        return self.compute([as_task(function, *args)])[0]


def as_task(function: Callable[..., Any], *args: Any) -> Delayed:
    return dask.delayed(_Call(function, args), name=function.__name__)()


@dataclass(frozen=True, eq=False)
class _Call:
    """Keeps arguments whole: Dask would take dataclasses apart in search of collections."""

    function: Callable[..., Any]
    args: tuple[Any, ...]

    def __call__(self) -> Any:
        return self.function(*self.args)
