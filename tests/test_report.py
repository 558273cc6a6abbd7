"""The report in a real browser."""

import csv
import os
import shutil

import pytest
import torch
from helpers import linear_problem
from playwright.sync_api import sync_playwright

import brittle

NAMES = ['<b>&"猫"', "</script><script>alert(1)</script>", "=1+1", "$\\frac$ [red]\x1b[2J", "../up"]
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    path = (
        os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    )
    if not path and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    problem = linear_problem(count=40, shape=(3, 12, 12))
    options = {
        "eps": [0, "1/255", "8/255", 0.2],
        "attack": "fgsm",
        "classes": NAMES,
        "save_images": True,
    }
    return brittle.evaluate(
        problem.model, problem.data, out=tmp_path_factory.mktemp("run"), **options
    )


def visit(browser, path, width=1200, height=800):
    page, trouble = browser.new_page(viewport={"width": width, "height": height}), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog.dismiss()))
    page.on(
        "request",
        lambda r: r.url.startswith("data:") or r.url == path.as_uri() or trouble.append(r.url),
    )
    page.goto(path.as_uri())
    assert not trouble and page.evaluate("[...document.images].every((i) => i.naturalWidth > 0)")
    return page


def test_the_first_screen_tells_the_story(browser, result, tmp_path):
    page = visit(browser, shutil.copy(result.folder / "report.html", tmp_path / "alone.html"))
    summary = page.inner_text("#summary")
    half = next(point.eps for point in result.curve if point.correct <= 20)
    assert "100.0%" in summary and f"({half * 255:.0f}/255)" in summary and "Fooled" in summary
    box = page.locator("#findings .finding").first.bounding_box()
    assert box["y"] + box["height"] < 800
    for words in ("PSNR", "SSIM", "noise", "What was not tested", "forward and", "torch "):
        assert words in page.inner_text("main")


def test_the_slider_changes_the_pictures(browser, result):
    page = visit(browser, result.folder / "report.html")
    for position, budget, badge in ((0, "0", "Unchanged"), (3, "0.2 (51/255)", "Fooled")):
        page.locator("input[type=range]").fill(str(position))
        assert page.inner_text(".slider output") == budget
        badges = page.locator(".step:visible .badge").all_inner_texts()
        assert len(badges) == 6 and all(badge in text for text in badges)


def test_it_fits_a_phone_and_prints(browser, result):
    page = visit(browser, result.folder / "report.html", 360, 740)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.emulate_media(media="print")
    assert page.locator(".slider").is_hidden() and page.locator(".step:visible").count() == 1
    assert page.pdf().startswith(b"%PDF")


def test_names_stay_text_everywhere(browser, result, tmp_path):
    page = visit(browser, result.folder / "report.html")
    assert NAMES[0] in page.inner_text("#classes") and NAMES[1] in page.inner_text("#classes")
    assert page.locator("script").count() == 1
    with (result.folder / "images.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert "'=1+1" in {row["label"] for row in rows}
    assert torch.equal(torch.tensor([float(row["distance"]) for row in rows]), result.distances)
    assert {path.name for path in (result.folder / "images").iterdir()} <= {
        "0",
        "1",
        "=1+1",
        "3",
        "4",
    }
    result.panels(0.2, tmp_path / "panels.png")
    problem = linear_problem()
    text = repr(brittle.evaluate(problem.model, problem.data, eps=0, classes=NAMES, target=3))
    assert "[red]\\x1b[2J" in text and "\x1b" not in text


def test_a_thousand_classes_stay_readable(browser, tmp_path):
    problem = linear_problem(classes=1000, count=3000, shape=(3, 8, 8))
    brittle.evaluate(problem.model, problem.data, eps=0.002, attack="fgsm", out=tmp_path)
    page = visit(browser, tmp_path / "report.html")
    assert (
        page.locator("#classes tr:visible").count() < 25 < 200 < page.locator("#classes tr").count()
    )
    assert (tmp_path / "report.html").stat().st_size < 1e6


def test_the_largest_gallery_stays_under_ten_megabytes(tmp_path):
    problem = linear_problem(count=6, shape=(3, 256, 256))  # pure noise, which compresses worst
    brittle.evaluate(
        problem.model, problem.data, eps=torch.linspace(0, 0.5, 40), attack="fgsm", out=tmp_path
    )
    assert (tmp_path / "report.html").stat().st_size < 9e6


def test_a_result_shows_itself_in_a_notebook(browser, linear, tmp_path):
    (tmp_path / "cell.html").write_text(brittle.evaluate(linear.model, linear.data)._repr_html_())
    frame = visit(browser, tmp_path / "cell.html").frames[1]
    assert "Median distance" in frame.inner_text("main") and frame.locator(".hero img").count() == 3


def test_the_comparison_page(browser, result, tmp_path):
    page = visit(browser, brittle.compare(result, result, names=NAMES[:2]).report(tmp_path), 360)
    assert (
        NAMES[0] in page.inner_text("h1")
        and page.evaluate("document.documentElement.scrollWidth") <= 360
    )
