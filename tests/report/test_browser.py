"""The report as a browser shows it, from a local file."""

import re
import shutil
import subprocess
from base64 import b64decode
from collections import Counter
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
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def visit(browser, tmp_path_factory):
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

    page, asked, logged = browser.new_page(offline=True), [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", logged.append)
    page.goto(path.as_uri())
    return page, asked, logged


@pytest.fixture(scope="module")
def crowded(browser):
    """A page with wide tables: two targets, long names, large numbers, a mass and faults."""
    rng, long = np.random.default_rng(0), "_of_the_trip_as_the_meter_recorded_it"
    X = pd.DataFrame(1e6 * rng.normal(size=(700, 3)), columns=[f"{c}{long}" for c in "abc"])
    X[f"zone{long}"] = rng.choice([f"W{long}".upper(), f"E{long}".upper()], 700)
    y = (X.iloc[:, :2] + 1e6 * rng.normal(size=(700, 2))).add_prefix("y").clip(lower=0)
    model = LinearBaseline().fit(X[200:], y[200:])
    y.iloc[:, 0] += 5e6 * X[f"zone{long}"].str.startswith("W")
    page = browser.new_page(offline=True)
    page.set_content(render_report(model, X[:200], y[:200], baselines={"itself": model}))
    return page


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


# Text and pictures that reach beyond their section, and text that spills from its cell.
CUT_OFF = """() => [...document.querySelectorAll("section :is(td, th, img, li, dd, h3)")]
  .filter(each => {
    const own = each.getBoundingClientRect();
    const room = each.closest("section").getBoundingClientRect();
    const right = Math.min(room.right, innerWidth) + 1;
    return own.width && (own.left < 0 || own.right > right || each.scrollWidth > own.width + 1);
  }).map(each => each.outerHTML.slice(0, 100))"""


@pytest.mark.parametrize(
    ("media", "width"), [("screen", 390), ("screen", 830), ("screen", 1280), ("print", 703)]
)
def test_nothing_is_cut_off(crowded, media, width):
    """703 px is A4 less the margins."""
    crowded.emulate_media(media=media)
    crowded.set_viewport_size({"width": width, "height": 800})
    for label in crowded.locator("label:visible").all() or [None]:
        if label:
            label.click()
        assert crowded.evaluate(CUT_OFF) == []
    assert crowded.locator("#faults .status:visible").count() > 0
    assert crowded.locator(".panel:visible").count() == (4 if media == "print" else 1)


def test_on_a_phone_every_figure_has_its_heading(crowded):
    crowded.emulate_media(media="screen")
    crowded.set_viewport_size({"width": 390, "height": 800})
    headings = crowded.locator("#overall tr:last-child td[data-label]").evaluate_all(
        "cells => cells.map(cell => getComputedStyle(cell, '::before').content)"
    )
    assert headings == ['"predicted mean"', '"observed mean"']


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not on the PATH")
def test_every_number_of_every_table_is_printed_on_a4(crowded):
    crowded.emulate_media(media="print")
    pdf = crowded.pdf(format="A4")
    printed = subprocess.run(
        ["pdftotext", "-raw", "-", "-"], input=pdf, capture_output=True, check=True
    )
    number = re.compile(r"\d[\d,.]*\d")
    cells = " ".join(crowded.locator("td[data-label]").all_inner_texts())
    assert len(wanted := Counter(number.findall(cells))) > 100
    assert not wanted - Counter(number.findall(printed.stdout.decode()))


def test_each_score_is_explained_once(crowded):
    terms = crowded.locator("dt").all_inner_texts()
    headings = crowded.locator("#scores th").all_text_contents()[1:]
    assert sorted(terms) == sorted(["±", *(text.removeprefix("90% ") for text in headings)])
