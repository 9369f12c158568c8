"""What SLURM and PBS say of jobs and of time, which dask-jobqueue does not ask."""

import math
import re
import subprocess
from dataclasses import dataclass

from p4dask.errors import P4daskError

# Why SLURM holds back a job that it took, and will never start as it is.
_HOPELESS = re.compile(
    r"Partition(TimeLimit|NodeLimit|Config|Inactive)|BadConstraints|Invalid(Account|QOS)"
    r"|(QOS|Assoc)(Max|Min)\w*Per(Job|Node)|MaxMemPerLimit|(QOS|Account)NotAllowed|launch failed"
)


@dataclass(frozen=True)
class State:
    """A job that is running, or waiting for a `reason`."""

    running: bool
    reason: str = ""

    @property
    def is_hopeless(self) -> bool:
        return not self.running and bool(_HOPELESS.search(self.reason))


def states(kind: str, job_ids: list[str]) -> dict[str, State] | None:
    """The jobs that have not ended; None if the batch system gave no answer this time."""
    if kind == "slurm":
        command = ["squeue", "--noheader", "--format=%i %t %r", f"--jobs={','.join(job_ids)}"]
    else:
        command = ["qstat", *job_ids]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    except subprocess.TimeoutExpired:
        return None
    if result.returncode and not re.search("(?i)(invalid|unknown) job|finished", result.stderr):
        return None
    found = {}
    if kind == "slurm":
        for job_id, code, reason in re.findall(r"(?m)^(\d+) (\w+) (.*)$", result.stdout):
            if code not in ("CG", "CD", "CA", "F", "TO", "NF", "OOM", "PR"):
                found[job_id] = State(code == "R", reason)
    else:  # the number and server, the name, the user, the time used, the state and the queue
        for job_id, code in re.findall(r"(?m)^(\d+)\S* .* ([A-Z]) +\S+ *$", result.stdout):
            if code not in "CEFX":
                found[job_id] = State(code == "R", "held" if code == "H" else "queued")
    return found


def walltime_seconds(kind: str, walltime: object) -> float:
    """A walltime as the batch system reads it.

    >>> [walltime_seconds("slurm", text) for text in ("5", "5:30", "2:00:00", "1-6", "1-0:30")]
    [300, 330, 7200, 108000, 88200]
    >>> walltime_seconds("pbs", 90)
    90
    """
    if walltime is None or str(walltime).upper() in ("0", "INFINITE", "UNLIMITED"):
        return math.inf
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(walltime))):
        raise P4daskError(f"jobqueue.{kind}.walltime is {walltime!r}. Write it as '02:00:00'.")
    parts = [int(part) for part in match[2].split(":")]
    if match[1]:
        parts += [0] * (3 - len(parts))
    elif kind == "slurm" and len(parts) == 1:
        parts.append(0)
    return 86400 * int(match[1] or 0) + sum(n * 60**i for i, n in enumerate(reversed(parts)))
