"""Starting Keras's backend inside a Dask worker."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from p4dask.models.folder import Model
from p4dask.models.inference import network_of

_lock = threading.Lock()


def start_backend() -> None:
    """Import Keras, set up for the worker that this process may be."""
    with _lock:
        if "keras" not in sys.modules:
            _import_keras()


def load_on_worker(model: Model) -> None:
    """Load a network into this process, unless it is there already."""
    start_backend()
    network_of(model)


def _import_keras() -> None:
    import distributed

    # The backend reads these once, on import. Left alone, it takes every core of the node and
    # all of a GPU's memory, in every worker.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with suppress(ValueError):  # else it is the user's own process, which may use the whole machine
        threads = distributed.get_worker().state.nthreads
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(threads))
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    with _no_stderr():  # no setting silences TensorFlow's banner, and every worker would print it
        import keras  # noqa: F401


@contextmanager
def _no_stderr() -> Iterator[None]:
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(null, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)
