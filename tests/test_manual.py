"""The manual says what the code does."""

import re
import runpy
import shlex
from pathlib import Path

import click
import pandas as pd
import pytest

from p4dask.cli import commands
from tests.helpers import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "deploy/README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands_in(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    lines = re.findall(r"^p4dask ([^>\n]*)", blocks, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_the_reference_is_current():
    made = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert made.split() == (ROOT / "docs/reference.md").read_text().split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_parse_and_links_lead_somewhere(page):
    for name, *arguments in commands_in(page):
        context = commands.commands[name].make_context(name, arguments)
        assert isinstance(context, click.Context)
    for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_tutorial_goes_from_a_regions_name_to_a_report(archive, tmp_path):
    archive.ithaca(tmp_path / "scratch")
    steps = commands_in(ROOT / "docs/tutorial.md")
    assert [step[0] for step in steps[:3]] == ["fetch", "run", "report"]
    assert steps[:3] == commands_in(ROOT / "README.md")[:3]
    for step in steps:
        done = cli(*step, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    table = pd.read_csv(tmp_path / "report/coverage.csv")
    assert table["mars_year"].tolist() == [36, 36, 37, 37]
    assert (abs((40 - table["north_azimuth"]) % 360 - table["wind_azimuth"]) < 10).all()
    assert len(list(tmp_path.glob("gis/*/cnn.tif"))) == 4
