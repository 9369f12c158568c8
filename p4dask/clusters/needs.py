"""What a job asks of its workers, and what an allocation has to give."""

import os
from dataclasses import dataclass

from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed.system import MEMORY_LIMIT

from p4dask.errors import P4daskError

_NANNY_KILLS_AT = 0.95


@dataclass(frozen=True)
class Needs:
    """Bytes for a worker process and for each of its running tasks; and how many tasks there are.

    `largest` names what needs the most.
    """

    process_bytes: int = 0
    task_bytes: int = 1
    tasks: int = 10**6
    largest: str = "the job"

    def per_worker(self, threads: int = 1) -> int:
        busy = self.process_bytes + min(threads, self.tasks) * self.task_bytes
        return round(busy / _NANNY_KILLS_AT)

    def threads(self) -> int:
        """How many tasks this one process can run at once."""
        cores, memory = allocation()
        return max(min(cores, (memory - self.process_bytes) // max(self.task_bytes, 1)), 1)

    def check(self, limit: int, remedy: str, threads: int = 1) -> None:
        if limit < (need := self.per_worker(threads)):
            raise P4daskError(
                f"{self.largest} needs about {format_bytes(need)} of memory per worker, and the "
                f"limit is {format_bytes(limit)}. {remedy}"
            )


def allocation() -> tuple[int, int]:
    """The cores and bytes that this process may use: its batch job's, and not the whole node's.

    Dask knows of affinity and of a container's limits. A batch system need not enforce its own.
    """

    def given(*names: str) -> list[int]:
        values = [os.environ.get(name, "") for name in names]
        return [int(value) for value in values if value.isdecimal() and int(value)]

    granted = given("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")
    granted += given("NCPUS", "PBS_NUM_PPN") if "PBS_JOBID" in os.environ else []
    cores = min([CPU_COUNT, *granted])
    megabytes = given("SLURM_MEM_PER_NODE") + [cores * n for n in given("SLURM_MEM_PER_CPU")]
    return cores, min([MEMORY_LIMIT, *(n * 2**20 for n in megabytes)])
