"""The `p4dask` command: parsing and printing only. Heavy imports wait until a command runs."""

import logging
import signal
import sys
from types import FrameType

import click

from p4dask.cli import coverage, deposits, fetch, learn, share, survey
from p4dask.cli.output import StderrHandler, exit_if_failed, log
from p4dask.errors import P4daskError, describe


@click.group(
    commands=[
        *(survey.demo, fetch.fetch, survey.run, survey.metrics, survey.status),
        *(deposits.deposits, deposits.wind, coverage.coverage, share.report, share.export),
        *(learn.train, learn.crossval, learn.triage, learn.evaluate),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="p4dask")
def commands() -> None:
    """Map the dark fans and blotches of Mars's south pole in HiRISE images."""


class _Signalled(BaseException):
    """Unwinds the command, which stops its workers and cancels its jobs on the way."""


def _stop(number: int, frame: FrameType | None) -> None:
    # An impatient second Ctrl-C would otherwise leave the jobs in the queue.
    for each in _STOPPING:
        signal.signal(each, lambda *_: None)
    raise _Signalled(number)


_STOPPING = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def main() -> None:
    log.addHandler(StderrHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    for each in _STOPPING:
        if each.name != "SIGHUP" or signal.getsignal(each) != signal.SIG_IGN:  # as under nohup
            signal.signal(each, _stop)
    try:
        commands()
    except (P4daskError, OSError) as error:
        exit_if_failed({"": describe(error)})
    except _Signalled as signalled:
        log.error("stopped. What is finished is kept: run the same command again to go on.")
        sys.exit(128 + signalled.args[0])
