"""The report as a browser shows it, from a local file."""

import shutil
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

from condflow.evaluation import LinearBaseline
from condflow.report import render_report

BROWSERS = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
CHROMIUM = next(filter(None, BROWSERS), None)
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
SCRIPT = "<script>f()</script>"
NAMES = [SCRIPT, "$x^$", "=1+1"]
TARGET = '"><img src=x> 価格'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """The open page, the addresses that it asked for, and what it logged."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(NAMES, 400) for name in NAMES})
    y = ((X == SCRIPT) @ np.array([9, 4, 2]) + rng.normal(size=400)).rename(TARGET)
    model = LinearBaseline().fit(X[200:], y[200:])
    labels = X[SCRIPT][:200]
    report = render_report(
        model,
        X[:200],
        y[:200],
        title=SCRIPT,
        note=SCRIPT,
        baselines={SCRIPT: model},
        row_labels=labels,
    )
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(report, encoding="utf-8")

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        page, asked, logged = browser.new_page(offline=True), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("console", logged.append)
        page.goto(path.as_uri())
        yield page, asked, logged
        browser.close()


def test_it_is_one_file_whose_charts_all_show(visit):
    page, asked, logged = visit
    assert [url for url in asked if not url.startswith("data:")] == [page.url]
    assert not logged
    widths = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(widths) == 2 + 2 * 3 + 6
    assert min(widths) > 200


def test_the_control_shows_one_feature_at_a_time(visit):
    page, shown = visit[0], visit[0].locator(".panel:visible h3")
    assert shown.all_inner_texts() == [f"{TARGET} by {SCRIPT}"]
    page.locator("label", has_text="=1+1").click()
    assert shown.all_inner_texts() == [f"{TARGET} by =1+1"]
    page.keyboard.press("ArrowLeft")
    assert shown.all_inner_texts() == [f"{TARGET} by $x^$"]


def test_names_stay_text(visit):
    page = visit[0]
    assert page.locator("script, img:not([src^='data:'])").count() == 0
    assert page.title() == page.inner_text("h1") == SCRIPT
    assert page.locator("#importance td:first-child").all_inner_texts() == NAMES
    assert set(page.locator("#panel-1 td:first-child").all_text_contents()) == set(NAMES)
    for image in page.locator("#panel-2 img").all():
        svg = ElementTree.fromstring(b64decode(image.get_attribute("src").partition(",")[2]))
        assert {text.text for text in svg.findall(".//{*}text")} >= {*NAMES, TARGET}


def test_it_fits_a_phone(visit):
    page = visit[0]
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
