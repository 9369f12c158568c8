import os
from pathlib import Path

import dask
import pytest
from hypothesis import settings

from tests import helpers

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference():
    """The folder of real images and published results, which is not part of this repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("P4DASK_REFERENCE_DATA", default))
    if not folder.is_dir():
        pytest.skip("no reference data: set P4DASK_REFERENCE_DATA to its folder")
    return folder


@pytest.fixture
def no_compute():
    def refuse(*args, **kwargs):
        raise AssertionError("something was computed")

    with dask.config.set(scheduler=refuse):
        yield


@pytest.fixture
def survey(tmp_path):
    """The folder of two small PNGs, `a` and `b`, and the folder of their catalog."""
    return helpers.write_survey(tmp_path, {"a": (700, 900), "b": (1300, 900)})
