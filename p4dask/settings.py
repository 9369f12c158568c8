"""p4dask's own keys in Dask's configuration, and their defaults."""

from typing import Any

import dask
from dask.utils import parse_timedelta

from p4dask.errors import P4daskError

DEFAULTS: dict[str, Any] = {
    "archive": "https://hirise-pds.lpl.arizona.edu/PDS",
    "catalog-records": "https://zenodo.org/records",
    "download.concurrency": 4,
    "download.attempts": 6,
    "download.backoff": "1 second",
    "download.timeout": "1 minute",
    "claim-lapse": "30 seconds",
    "worker-timeout": "2 minutes",
    "queue-timeout": "12 hours",
    "tls": True,
    "one-gpu-each": False,
    "checkpoint-interval": "1 minute",
}


def setting(key: str) -> Any:
    return dask.config.get(f"p4dask.{key}", DEFAULTS[key])


def count_setting(key: str) -> int:
    value = setting(key)
    if not isinstance(value, int) or value < 1:
        raise P4daskError(f"The setting p4dask.{key} is {value!r}, and must be 1 or more.")
    return value


def seconds_setting(key: str) -> float:
    value = setting(key)
    try:
        if (seconds := parse_timedelta(value)) > 0:
            return float(seconds)
    except (ValueError, KeyError, TypeError, IndexError):
        pass
    raise P4daskError(f"The setting p4dask.{key} is {value!r}, and must be a time such as 90s.")
