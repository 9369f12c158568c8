import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import dask
import fsspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import p4dask
from p4dask.demo import make_survey
from p4dask.models import classifier
from tests import helpers
from tests.archive import Archive
from tests.processes import Stage, until

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# No test may reach the real archive, Zenodo or a cloud's metadata service, even by mistake.
os.environ |= {
    "DASK_P4DASK__ARCHIVE": "file:///no-archive",
    "DASK_P4DASK__CATALOG_RECORDS": "file:///no-records",
    "DASK_P4DASK__DOWNLOAD__BACKOFF": "20ms",
    "AWS_EC2_METADATA_DISABLED": "true",
}
dask.config.refresh()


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


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's images and catalog, and their store from a run that nothing disturbed."""
    folder = tmp_path_factory.mktemp("demo")
    images, catalog = make_survey(folder / "survey")
    p4dask.run(images, folder / "store", catalog=catalog)
    return SimpleNamespace(images=images, catalog=catalog, store=folder / "store")


@pytest.fixture
def stage(tmp_path_factory):
    stage = Stage(tmp_path_factory.mktemp("stage"))
    yield stage
    stage.clear()


@pytest.fixture
def archive(tmp_path_factory, monkeypatch):
    server = Archive(tmp_path_factory.mktemp("archive"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("DASK_P4DASK__ARCHIVE", server.url)
    with dask.config.set({"p4dask.archive": server.url, "p4dask.catalog-records": server.url}):
        yield server
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def s3_server():
    pytest.importorskip("moto.server", reason="no S3 server: pip install 'moto[server]'")
    port = helpers.free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    until(answers)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "key-of-the-test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2-of-s3")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        yield
    server.kill()


@pytest.fixture
def bucket(s3_server):
    name = f"bucket-{os.urandom(4).hex()}"
    fsspec.filesystem("s3").mkdir(name)
    return f"s3://{name}"


@pytest.fixture(scope="session")
def imagenet():
    try:
        return classifier.pretrained_weights()
    except p4dask.P4daskError:
        pytest.skip(f"{classifier.PRETRAINED} cannot be downloaded from Hugging Face")


@pytest.fixture(scope="session")
def mosaics(reference, tmp_path_factory):
    """The real observations at a tenth of full size, stitched by the tool that comes with them."""
    folder, tool = tmp_path_factory.mktemp("tenth"), reference.parent / "tools/build_tenth.py"
    if not tool.exists():
        pytest.skip(f"no {tool}")
    subprocess.run([sys.executable, tool, folder], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """A store whose regions would be code or a path anywhere careless."""
    folder, regions = tmp_path_factory.mktemp("awkward"), helpers.AWKWARD_NAMES
    pixels, markings = helpers.scene((1300, 1012), radius=24)
    dead = pixels * (np.arange(1012) < 506)[:, None].astype(np.uint8)
    for name, image in {"a": pixels, "b": dead, "=c": pixels[..., 0]}.items():
        helpers.save(folder / f"images/{name}.png", image, compress_level=1)
    place = {"latitude": [-85.13, -85.2, None], "longitude": [180.7, 181, None]}
    rows = {"obsid": ["a", "b", "=c"], "roi_name": regions, "ls": [200, 95.5, 1e2]} | place
    pd.DataFrame(rows).assign(mars_year=29, north_azimuth=120).to_csv(folder / "rows.csv")
    catalog = helpers.write_catalog(folder / "catalog", {"a": markings})
    p4dask.run(folder / "images", folder / "store", catalog=catalog, metadata=folder / "rows.csv")
    return folder / "store"
