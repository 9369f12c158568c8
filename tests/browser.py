"""Chromium on a page from disk. Any error, dialog or request for the network fails the test."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
_SETTLED = """() => !document.querySelector('.leaflet-zoom-anim, .leaflet-pan-anim') &&
    [...document.querySelectorAll('.leaflet-tile')].every(t => t.style.opacity == 1)"""


@contextmanager
def opened(path):
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on the PATH")
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_OFFLINE)
        page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("requestfailed", lambda r: "ABORTED" in r.failure or faults.append(r.url))
        page.goto(path.as_uri())
        yield page
        browser.close()
    assert not faults


def seen(page):
    """The viewer's pixels, once it has come to rest."""
    page.wait_for_timeout(400)
    while not page.evaluate(_SETTLED):
        page.wait_for_timeout(100)
    return np.int16(Image.open(io.BytesIO(page.locator("#viewer").screenshot())).convert("RGB"))
