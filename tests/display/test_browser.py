"""The report in headless Chromium."""

import importlib.util
import os
import shutil

import pytest

from sklearn_treestab.display import change_report, stability_report, validation_report
from tests.display.common import LABELS, NAMES, loans
from tests.display.test_validation import awkward
from tests.inspection.common import evaluate, tree
from tests.skipping import require

pytestmark = pytest.mark.slow

# Playwright itself passes --no-sandbox unless the sandbox is asked for.
IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

MEASURE = """() => {
    const all = [...document.querySelectorAll("main *")];
    const nodes = [...document.querySelectorAll(".node")];
    const shown = nodes.filter(node => node.checkVisibility()).length;
    document.querySelectorAll("details").forEach(one => { one.open = true; });
    const boxes = nodes.map(node => node.getBoundingClientRect());
    return {
        shown,
        right: Math.max(
            document.documentElement.scrollWidth,
            ...all.map(one => one.getBoundingClientRect().right)),
        font: Math.min(...all.map(one => parseFloat(getComputedStyle(one).fontSize))),
        narrowest: Math.min(...boxes.map(box => box.width)),
        overlaps: boxes.filter((box, k) => k && box.top < boxes[k - 1].bottom).length,
        foreign: document.querySelectorAll("script, img, i i").length,
    };
}"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    found = path and importlib.util.find_spec("playwright")
    require(found, "needs chromium on PATH, and the Python package playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=path, args=FLAGS, chromium_sandbox=not IS_ROOT
        )
        yield chromium
        chromium.close()


@pytest.mark.parametrize("size", ["small", "large", "multiway"])
def test_report_in_a_browser(browser, evaluations, size, tmp_path):
    path = tmp_path / "report.html"
    stability_report(evaluations[size], title=NAMES[0]).save(path)
    page, problems, requests = browser.new_page(), [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda problem: problems.append(problem))
    page.on("request", lambda request: requests.append(request.url))
    for width in (320, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        found = page.evaluate(MEASURE)
        assert found["right"] <= width
        assert found["font"] >= 13
        assert found["narrowest"] >= 100
        assert 3 <= found["shown"] <= 40
        assert found["overlaps"] == found["foreign"] == 0
    assert problems == []
    assert set(requests) == {path.as_uri()}
    assert page.title() == NAMES[0]
    if size == "small":
        text = page.inner_text("main")
        assert all(name in text for name in (NAMES[0], NAMES[2], *LABELS))
        page.click(".tree summary")
        assert not page.is_visible(".node.leaf")
    page.close()


def test_folded_parts_print_and_seven_leaves_are_compact(browser):
    evaluation = evaluate(tree(max_leaf_nodes=7), *loans(0), n_repeats=3, measures=None)
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_content(stability_report(evaluation).to_html())
    assert page.evaluate("document.documentElement.scrollHeight") < 2000
    folded = page.get_by_text("Trees that use it")
    assert not folded.evaluate("cell => cell.checkVisibility()")
    page.emulate_media(media="print")
    assert folded.evaluate("cell => cell.checkVisibility()")
    page.close()


def test_change_report_fits_a_phone(browser, evaluations):
    before, after = evaluations["small"].estimators_[:2]
    page = browser.new_page(viewport={"width": 320, "height": 800})
    page.set_content(change_report(before, after, names=NAMES[::2]).to_html())
    found = page.evaluate(MEASURE)
    assert found["right"] <= 320
    assert found["overlaps"] == found["foreign"] == 0
    page.close()


def test_validation_report_fits_a_phone(browser):
    page = browser.new_page(viewport={"width": 320, "height": 800})
    page.set_content(validation_report(**awkward()).to_html())
    found = page.evaluate(MEASURE)
    assert found["right"] <= 320
    assert found["font"] >= 13
    assert found["foreign"] == 0
    page.close()
