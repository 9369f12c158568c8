"""Starting ONNX Runtime, or Keras's backend, inside a Dask worker."""

import gc
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from p4dask.models.folder import Model
from p4dask.models.inference import network_of
from p4dask.settings import setting

_lock = threading.Lock()


def start_backend() -> None:
    """Import Keras, set up for the worker that this process may be."""
    with _lock:
        if "keras" not in sys.modules:
            _import_keras()


def load_on_worker(model: Model) -> None:
    """Load a network into this process, unless it is there already."""
    with _lock:
        if "onnxruntime" not in sys.modules:
            _take_one_gpu()
    network_of(model)


def _import_keras() -> None:
    import distributed

    # The backend reads these once, on import. Left alone, it takes every core of the node and
    # all of a GPU's memory, in every worker.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with suppress(ValueError):  # else it is the user's own process, which may use the whole machine
        worker = distributed.get_worker()
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(worker.state.nthreads))
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    _take_one_gpu()
    # No setting silences TensorFlow's banner, and every worker would print it.
    with _no_stderr(), _no_collection():
        import keras  # noqa: F401
    # Each network is traced for its first few shapes, which TensorFlow takes for a mistake.
    logging.getLogger("tensorflow").addFilter(lambda record: "retracing" not in str(record.msg))


def _take_one_gpu() -> None:
    """Deal out the GPUs by the number that ends a worker's name, since each would use the first."""
    import distributed

    try:
        worker = str(distributed.get_worker().name)
    except ValueError:
        return
    present = ",".join(str(n) for n, _ in enumerate(Path("/dev").glob("nvidia[0-9]*")))
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", present).split(",")
    if setting("one-gpu-each") and len(devices) > 1 and (number := re.search(r"\d+$", worker)):
        os.environ["CUDA_VISIBLE_DEVICES"] = devices[int(number[0]) % len(devices)]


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


@contextmanager
def _no_collection() -> Iterator[None]:
    """Looking for garbage among thousands of new modules takes a fifth of their import."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
