"""Keeping a number of batch jobs at work: each that ends is replaced, until that proves useless.

dask-jobqueue writes, submits and cancels the jobs. Its own `scale` and `adapt` never notice a job
that was refused, or that died before it connected.
"""

import asyncio
import itertools
import logging
import math
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distributed import Client

from p4dask.clusters import queues
from p4dask.clusters.needs import Needs
from p4dask.clusters.watch import Cluster, Workers
from p4dask.errors import P4daskError, describe
from p4dask.settings import seconds_setting

log = logging.getLogger(__name__)

_QUICKEST_POLL, _SLOWEST_POLL = 2, 30
_ROUNDS_IN_VAIN = 3


@dataclass(eq=False)
class _Job:
    handle: Any
    submission: "asyncio.Future[None]"
    running_since: float = math.inf  # with no worker here
    connected: bool = False
    submitted: float = field(default_factory=time.monotonic)


class Crew(Cluster):
    def __init__(self, client: Client, needs: Needs, kind: str, wanted: int, logs: Path) -> None:
        super().__init__(client, needs)
        self.kind, self.wanted, self.logs = kind, wanted, logs
        self._connect_seconds = seconds_setting("worker-timeout")
        self._queue_seconds = seconds_setting("queue-timeout")
        self._jobs: list[_Job] = []
        self._numbers = itertools.count()
        self._next_poll = self._next_submit = 0.0
        self._failures, self._cause, self._ever_connected = 0, "", False
        self._done, self._ended_in_vain = 0.0, 0
        self._said: set[str] = set()

    def dismiss(self) -> None:
        while self._jobs:
            self._cancel(self._jobs[-1])

    def _keep_staffed(self, workers: Workers, done: float) -> None:
        now = time.monotonic()
        present = {str(worker["name"]).partition("-")[0] for worker in workers.values()}
        for job in self._jobs:
            if job.handle.name in present:
                if not job.connected:
                    self._failures = 0
                job.connected = self._ever_connected = True
                job.running_since = math.inf
        if done > self._done:
            self._done, self._ended_in_vain = done, 0
        if present:
            self._had_workers = now
        # A batch system is shared, so it is asked only about jobs that have no worker here.
        absent = [job for job in self._jobs if job.handle.name not in present]
        if absent and now >= self._next_poll:
            waited = now - self._had_workers
            self._next_poll = now + min(max(waited / 10, _QUICKEST_POLL), _SLOWEST_POLL)
            self._look_into(absent, now)
        self._give_up_if_useless(now, bool(present))
        if now >= self._next_submit:
            while len(self._jobs) < self.wanted and self._submit():
                pass

    def _look_into(self, jobs: list[_Job], now: float) -> None:
        states = queues.states(self.kind, [job.handle.job_id for job in jobs])
        if states is None:
            return
        for job in jobs:
            name, state = f"job {job.handle.job_id}", states.get(job.handle.job_id)
            if state is not None and state.running:
                job.running_since = min(job.running_since, now)
            if state is None and job.connected:
                self._ended_in_vain += 1
                self._jobs.remove(job)
            elif state is None:
                self._fail(f"{name} ended before its worker connected. {self._last_words(job)}")
                self._jobs.remove(job)
            elif state.is_hopeless:
                self._fail(f"{name} can never start: {state.reason}.")
                self._cancel(job)
            elif now - job.running_since > self._connect_seconds:
                self._cancel(job)
                if not job.connected:
                    self._fail(
                        f"{name} ran for {self._connect_seconds:g} seconds, and no worker reached "
                        f"{self.address}: check jobqueue.{self.kind}.interface. "
                        f"{self._last_words(job)}"
                    )
            elif not state.running:
                self._cause = self._cause if self._failures else f"{name} waits: {state.reason}."
                if now - job.submitted > 10:
                    self._say_once(logging.INFO, f"jobs wait in the queue: {state.reason}")

    def _give_up_if_useless(self, now: float, has_workers: bool) -> None:
        if self._ended_in_vain > _ROUNDS_IN_VAIN * self.wanted:
            raise P4daskError(
                f"{self._ended_in_vain} {self.kind} jobs in a row ended with no task finished. "
                f"Raise jobqueue.{self.kind}.walltime, or its memory."
            )
        if has_workers:
            return
        # Jobs that once worked get more chances: one node may be bad, or the controller busy.
        allowed = self.wanted * _ROUNDS_IN_VAIN if self._ever_connected else self.wanted
        if self._failures >= allowed:
            raise P4daskError(f"No {self.kind} worker started: {self._cause}")
        if now - self._had_workers > self._queue_seconds:
            raise P4daskError(
                f"No {self.kind} worker started in {self._queue_seconds:g} seconds (the setting "
                f"p4dask.queue-timeout): {self._cause}"
            )

    def _submit(self) -> bool:
        spec = self.client.cluster.new_spec
        address = self.client.cluster.scheduler.contact_address or self.address

        async def start() -> None:
            # Noted before it is submitted, so that an interruption cannot leave it queued.
            handle = spec["cls"](address, name=f"job{next(self._numbers)}", **spec["options"])
            self._jobs.append(_Job(handle, asyncio.ensure_future(handle.start())))
            await self._jobs[-1].submission

        try:
            self.client.sync(start)
        except (RuntimeError, ValueError, OSError) as error:
            job = self._jobs.pop()
            answer = str(error).rpartition("stderr:")[2].strip() or describe(error)
            self._fail(f"{job.handle.submit_command} refused the job: {' '.join(answer.split())}")
            if not (self._jobs or self._ever_connected):
                raise P4daskError(self._cause) from None
            return False
        return True

    def _cancel(self, job: _Job) -> None:
        async def close() -> None:
            await asyncio.wait([job.submission])
            await job.handle.close()

        self.client.sync(close)
        self._jobs.remove(job)

    def _fail(self, cause: str) -> None:
        self._failures, self._cause = self._failures + 1, cause.strip()
        self._next_submit = time.monotonic() + min(5 * 2 ** min(self._failures, 9), 300)
        if self._threads:
            self._say_once(logging.WARNING, self._cause)

    def _say_once(self, level: int, text: str) -> None:
        if (kind := "".join(filter(str.isalpha, text))) not in self._said:
            self._said.add(kind)
            log.log(level, "%s", text)

    def _last_words(self, job: _Job) -> str:
        job_id = job.handle.job_id
        for path in (*self.logs.glob(f"*-{job_id}.err"), *self.logs.glob(f"{job_id}.*.ER")):
            lines = path.read_text(errors="replace").strip().splitlines()
            faults = [line for line in lines if re.search("(?i)error|fail|denied|not ", line)]
            return f"Its log says: {(faults or lines)[-1][:400]}" if lines else "Its log is empty."
        return (
            f"It left no log in {self.logs}. If the nodes do not see that folder, set "
            f"jobqueue.{self.kind}.shared-temp-directory."
        )
