"""Running the command as a real process, stopping it on cue, and judging the store it leaves."""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import xarray as xr

import p4dask
from tests.helpers import COMMAND, plain, snapshot


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def listening(process):
    """The addresses on which a process and its descendants listen."""
    family = [process, *process.children(recursive=True)]
    sockets = [each for member in family for each in member.net_connections()]
    return {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}


class Stage:
    """Starts commands whose workers follow the cues of `tests/hooks.py`."""

    def __init__(self, folder):
        self.folder, self.started = folder, []
        self.env = {
            "HOOKS": str(folder / "cues.json"),
            "DASK_DISTRIBUTED__WORKER__PRELOAD": repr([str(Path(__file__).with_name("hooks.py"))]),
            "DASK_P4DASK__CLAIM_LAPSE": "2s",
        }
        self.cue()

    def cue(self, **cues):
        (self.folder / "next.json").write_text(json.dumps(cues))
        (self.folder / "next.json").replace(self.env["HOOKS"])
        for path in self.folder.glob("paused.*"):
            path.unlink()

    def start(self, *args, **env):
        log = self.folder / f"stderr.{len(self.started)}"
        with log.open("w") as stderr:
            process = psutil.Popen(
                [*COMMAND, *map(str, args)],
                env=os.environ | self.env | env,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
            )
        process.log = log
        self.started.append(process)
        return process

    def paused_worker(self, process):
        def look():
            assert process.poll() is None, process.log.read_text()
            return next(self.folder.glob("paused.*"), None)

        return psutil.Process(int(until(look).suffix[1:]))

    def finish(self, process, status=0):
        """Its standard error, once it has ended with this status and without a traceback."""
        process.wait(400)
        text = process.log.read_text()
        assert process.returncode == status, (process.returncode, text)
        assert "Traceback" not in text, text
        return text

    def clear(self):
        for process in self.started:
            if process.poll() is None:
                process.terminate()
                with suppress(psutil.TimeoutExpired):
                    process.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def assert_whole(store, *references):
    """Every array that plain xarray can find equals that of one of the reference stores."""
    for document in Path(store).glob("*.zarr/zarr.json"):
        name, before = document.parent.stem, document.read_bytes()
        known = [plain(reference, name) for reference in references]
        for consolidated in (True, False):
            seen = xr.open_zarr(document.parent, consolidated=consolidated).load()
            for key in seen:
                whole = any(key in each and seen[key].equals(each[key]) for each in known)
                assert whole or document.read_bytes() != before, f"{name}: {key} is partial"


@contextmanager
def watched(store, *references):
    """Keep opening a store, which must only grow, while something else is done to it."""
    done, faults = threading.Event(), []

    def watch():
        while not done.wait(1):
            try:
                assert_whole(store, *references)
            except FileNotFoundError:  # an observation that failed is being removed
                continue
            except Exception as fault:
                faults.append(fault)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
    assert not faults


def assert_same(store, reference):
    """The same pixels and scores; and on a disk, the same files, with nothing left over."""
    assert p4dask.metrics(store, "tile").equals(p4dask.metrics(reference, "tile"))
    assert p4dask.metrics(store, "image").equals(p4dask.metrics(reference, "image"))
    assert set(p4dask.status(store)["state"]) == {"done"}
    for name in p4dask.open_survey(reference):
        xr.testing.assert_equal(plain(store, name), plain(reference, name))
    if "://" not in str(store):
        ours, theirs = ({n for n in snapshot(s) if ".zarr/" in n} for s in (store, reference))
        assert ours == theirs
