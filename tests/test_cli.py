import io
import re
import resource
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import p4dask
from tests.helpers import cli, plain, save, snapshot


def test_the_demo(tmp_path):
    result = cli("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Demo_Plain" in result.stdout
    assert "left" in result.stderr
    assert len(result.stderr.splitlines()) < 12, result.stderr
    store = tmp_path / "p4dask-demo"
    assert Image.open(store / "demo/demo.png").width > 1000

    result = cli("metrics", store, "--by", "image", "--format", "csv")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert list(table["method"]) == ["isodata", "cnn"] * 3
    assert (table["dice"] > 0.5).all()
    assert cli("status", store).stdout.count(" done ") == 3
    assert p4dask.run(store, store).current == sorted(set(table["obsid"]))


def test_the_demo_leaves_a_users_folder_alone(tmp_path):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/demo.png").write_text("mine")
    assert cli("demo", "--out", tmp_path).returncode == 1
    assert list(snapshot(tmp_path)) == ["demo/demo.png"]


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "p4dask", "run", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--reduced-by" in result.stdout
    assert not re.search(r"tensorflow|numba|dask\.array|pandas", result.stderr)


def test_a_failure_is_one_line_and_the_rest_finish(survey, tmp_path):
    (survey[0] / "bad.JP2").write_text("<html>")
    result = cli("run", survey[0], "--out", tmp_path / "store", "--method", "isodata")
    assert result.returncode == 1
    assert [line for line in result.stderr.splitlines() if "bad.JP2" in line] == [
        f"error: {survey[0]}/bad.JP2: is not a JPEG 2000 image, but a web page."
    ]
    assert "Traceback" not in result.stderr
    assert list(p4dask.open_survey(tmp_path / "store")) == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["metrics", "absent"], "no such file or folder"),
        (["status", "images"], "holds no observation"),
        (["run", "catalog", "--out", "store"], "no JPEG 2000, PNG, JPEG or TIFF image"),
        (["run", "images", "--out", "images/a.png"], "is a file"),
        (["run", "images", "--out", "store", "--method", "hrnet"], "or a model folder"),
        (["run", "images", "--out", "store", "--reduced-by", "nan"], "must be from 1"),
    ],
)
def test_a_bad_request_is_refused_in_one_line(survey, tmp_path, arguments, cause):
    result = cli(*arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"error: .*{cause}.*\n", result.stderr)
    assert not (tmp_path / "store").exists()


def test_a_write_that_fails_leaves_nothing_and_stops_no_other(tmp_path):
    noise = np.random.default_rng(0).integers(20, 255, (1500, 3000, 3), dtype=np.uint8)
    save(tmp_path / "images/large.png", noise, compress_level=0)
    save(tmp_path / "images/small.png", noise[:100, :100])

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    arguments = ["run", "images", "--out", "store", "--method", "isodata"]
    result = cli(*arguments, cwd=tmp_path, preexec_fn=limit_files)
    assert result.returncode == 1
    assert re.search(r"error: .*large.zarr/image: cannot write: File too large", result.stderr)
    assert not (tmp_path / "store/large.zarr").exists()
    assert "isodata" in plain(tmp_path / "store", "small")
