"""The report in a real browser."""

import csv
import os
import re
import shutil
from itertools import pairwise

import pytest
import torch
from helpers import Wrapped, linear_problem
from playwright.sync_api import sync_playwright

import brittle
from brittle.report import fonts, titles
from brittle.report.figures import curve_figure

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


def fits(page, width):
    """Nothing sticks out, and every table that scrolls says so."""
    page.wait_for_function(
        "[...document.querySelectorAll('.scroll')].every((box) => "
        "box.previousElementSibling.hidden === box.scrollWidth <= box.clientWidth + 1)"
    )
    return page.evaluate("document.documentElement.scrollWidth") <= width


def colour_of(page, selector):
    text = page.locator(selector).first.evaluate("(e) => getComputedStyle(e).backgroundColor")
    return [int(number) for number in re.findall(r"\d+", text)[:3]]


def test_the_first_screen_tells_the_story(browser, result, tmp_path):
    page = visit(browser, shutil.copy(result.folder / "report.html", tmp_path / "alone.html"))
    summary, point = page.inner_text("#summary"), next(p for p in result.curve if p.correct <= 20)
    assert f"{40 - point.correct} ({1 - point.correct / 40:.0%}) of the 40 images" in summary
    assert f"{point.eps * 255:.0f} levels in 255" in summary and "100.0%" in page.inner_text(
        "header"
    )
    for words in ("Who could do that?", "Is that usual?", "No gate was set", "brittle.evaluate("):
        assert words in summary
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
    page.set_viewport_size({"width": 390, "height": 800})
    assert fits(page, 390) and "worst 2,000 of the 3,000" in page.inner_text("#images")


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


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """Every image falls to less than one level, and five have a wrong label."""
    problem, out = linear_problem(count=30, shape=(3, 96, 96)), tmp_path_factory.mktemp("fragile")
    weight = problem.model[1].weight.data
    problem.model[1].bias.data = -weight.sum(1) / 2
    x = 0.5 + (problem.x - 0.5) / 4
    y = problem.model(x).argmax(1)
    y[:5] = (y[:5] + 1) % 5
    return brittle.evaluate(problem.model, (x, y), out=out)


def test_a_model_at_zero_gets_no_green_and_a_tiny_distance_is_explained(browser, fragile):
    page = visit(browser, fragile.folder / "report.html")
    assert fragile.accuracy("1/255") == 0 and not fragile.findings
    said = page.inner_text(".verdict")
    assert (
        "Every one of the 25 images" in said and "nobody can see" in said and "image file" in said
    )
    assert "look alike" in page.inner_text(".hero") and "✓" not in page.inner_text("main")
    red, green, _ = colour_of(page, ".verdict")
    assert red > green and max(colour_of(page, ".clear")) - min(colour_of(page, ".clear")) < 6
    median = f"{fragile.run.summary.median_distance * 255:.3g}/255"
    assert median in said and f"({median})" in page.inner_text("#curve")


def test_images_are_found_by_name_and_class_and_enlarged(browser, fragile):
    page, images = visit(browser, fragile.folder / "report.html"), fragile.run.images
    errors, weakest = (page.locator("#images > .portraits").nth(i) for i in (0, 1))
    assert set(errors.locator(".file").all_inner_texts()) == {image.name for image in images[:5]}
    first = images[5 + int(fragile.distances[5:].argmin())]
    assert weakest.locator(".file").first.inner_text() == first.name
    small = weakest.locator("img").first.bounding_box()["width"]
    weakest.locator("button").first.click()
    assert page.locator("dialog img").bounding_box()["width"] > 3 * small
    page.keyboard.press("Escape")
    page.get_by_label("Class").select_option(str(first.label))
    listed = page.locator("#images tr[data-class]:visible .file").all_inner_texts()
    assert sorted(listed) == sorted(image.name for image in images if image.label == first.label)
    page.get_by_label("Name").fill("no such name")
    assert page.locator("#images [data-class]:visible").count() == 0


def test_ties_are_named_with_the_way_to_rank_them(browser, linear, tmp_path):
    brittle.evaluate(linear.model, linear.data, eps=0.3, require="90%@0.3", out=tmp_path)
    page = visit(browser, tmp_path / "report.html", 390, 700)
    assert "12 images tie" in page.inner_text("#ranking") and "without --eps" in page.inner_text(
        "#ranking"
    )
    gate = page.locator(".gate.fail")
    assert "Gate failed" in gate.inner_text() and gate.bounding_box()["y"] < 300 and fits(page, 390)


def test_the_slider_has_a_name_and_agrees_after_back(browser, result, fragile):
    page = visit(browser, result.folder / "report.html")
    page.get_by_role("slider", name="ε (L∞)").fill("3")
    page.goto((fragile.folder / "report.html").as_uri())
    page.go_back()
    page.wait_for_function(
        "!document.querySelectorAll('.step')[document.querySelector('#budget').value].hidden"
    )
    assert (
        page.input_value("#budget") == "3" and page.inner_text(".slider output") == "0.2 (51/255)"
    )


def test_the_picture_that_a_reader_saves_is_the_verified_file(browser, colours, tmp_path):
    photo = colours.data / "red/0.png"
    result = brittle.attack_photos(colours.model, photo, out=tmp_path / "run")
    page = visit(browser, shutil.copy(result.folder / "report.html", tmp_path / "alone.html"))
    with page.expect_download() as download:
        page.get_by_text("Save the verified PNG").click()
    assert download.value.path().read_bytes() == (result.folder / "0.png").read_bytes()
    assert page.get_attribute(".attacked", "src").startswith("data:image/png")


def test_a_targeted_report_tells_hits_from_errors(browser, tmp_path):
    problem = linear_problem(count=40, classes=12)
    options = {"attack": "noise", "target": 3, "eps": [0.01, 0.5], "pointwise": True}
    result = brittle.evaluate(problem.model, problem.data, out=tmp_path, **options)
    page = visit(browser, tmp_path / "report.html")
    assert f"of the {result.curve[0].eligible} images" in page.inner_text(".loss")
    for card in page.locator(".step:visible .card").all():
        before, after = card.locator("bdi").all_inner_texts()[:2]
        badge = "Hit" if after == "3" else "Still right" if after == before else "Wrong, but not"
        assert badge in card.locator(".badge").inner_text()
    assert page.locator(".step:visible .stray").count() > 0


def test_the_noise_column_starts_at_the_clean_accuracy(tmp_path):
    problem = linear_problem(count=200)
    problem.y[::3] = (problem.y[::3] + 1) % 5
    options = {"eps": [1e-5, 0.1], "attack": "fgsm", "batch_size": 8}
    result = brittle.evaluate(problem.model, problem.data, out=tmp_path, **options)
    sample = result.run.control.curve[0]
    assert sample.total == 48 and sample.correct / 48 != result.accuracy(0)
    assert re.search(r"\n 0 +133/200 +66.5% .* 66.5%\n", repr(result))


@pytest.mark.parametrize("narrow", [False, True])
def test_axis_labels_leave_room_for_each_other(fragile, result, narrow):
    for run in (fragile.run, result.run):
        figure = curve_figure(run, narrow)
        figure.draw_without_rendering()
        boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
        assert len(boxes) > 2 and all(a.x1 + 3 < b.x0 for a, b in pairwise(boxes))


def test_a_name_that_no_font_has_is_replaced_and_explained(result):
    assert fonts.drawable("café", "1") == "café" and fonts.drawable("\U000f0000", "1") == "1"
    run = result.run.model_copy(deep=True)
    run.model.classes = [f"\U000f0000{number}" for number in range(5)]
    figure = brittle.Result(run, result.folder).panels(0.2)
    assert figure.get_supxlabel() == fonts.NO_FONT and figure.axes[0].get_title().startswith(
        "class "
    )


def test_titles_are_not_paths():
    names = ["runs/a/net.py:Tiny", "timm:resnet18.tv_in1k", "out/model", "x/v2.onnx"]
    assert [*map(titles.model_title, names)] == ["Tiny", "resnet18.tv_in1k", "this model", "v2"]
    assert titles.distinct(["~/runs/old/check", "~/runs/new/check"]) == ["old", "new"]


@pytest.mark.parametrize("width", [390, 1200])
def test_three_runs_get_a_sentence_each(browser, width, tmp_path):
    problem = linear_problem(count=60)
    options = {"eps": [0, 0.01, 0.03], "attack": "fgsm"}
    models = problem.model, problem.model, Wrapped(problem.model, before=lambda x: x.flip(3))
    runs = [brittle.evaluate(model, problem.data, **options) for model in models]
    compared = brittle.compare(*runs, names=["old", "same", "new"], no_regression=True)
    page = visit(browser, compared.report(tmp_path), width)
    same, new = page.locator("#conclusion .loss").all_inner_texts()
    assert "very same images" in same and new.startswith("new is worse than old on unchanged")
    assert "Gate failed" in page.locator(".gate").first.inner_text() and fits(page, width)


@pytest.mark.parametrize("width", [390, 1200])
def test_the_page_of_a_check(browser, checks, width, tmp_path):
    checked = brittle.load(checks.good)
    page = visit(browser, shutil.copy(checks.good / "report.html", tmp_path / "alone.html"), width)
    assert fits(page, width) and page.locator(".decision").bounding_box()["y"] < 250
    assert "brittle evaluate model new.npz --change" in page.inner_text("#summary")
    for name in checked.check.lines.keys() - {"unchanged"}:
        assert f"{checked.accuracy(name):.1%}" in page.inner_text(f"[data-line='{name}']")
    assert "Left out. The model takes grey" in page.inner_text("#row-colour-cast")
    page.locator("[data-line='blur:strong'] button").click()
    assert page.locator("dialog img:visible").count() == 2
    page = visit(browser, brittle.compare(checks.good, checks.labels).report(tmp_path / "c"), width)
    assert fits(page, width) and "labels is worse than good" in page.inner_text("#conclusion")


def test_in_print_a_heading_stays_with_its_pictures(browser, result):
    page = visit(browser, result.folder / "report.html")
    page.emulate_media(media="print")
    for heading in ("What it looks like", "as the change grows"):
        block = page.locator(".together", has_text=heading)
        assert block.evaluate("(e) => getComputedStyle(e).breakInside") == "avoid"
        assert block.locator("img:visible").count() > 0


def test_long_file_names_do_not_widen_the_page(browser, colours, tmp_path):
    data = shutil.copytree(colours.data, tmp_path / "data")
    for path in data.glob("*/*.png"):
        path.rename(path.with_stem("photograph" * 12 + path.stem))
    brittle.evaluate(colours.model, data, change="darker", eps=1, out=tmp_path / "run")
    for width in (390, 1200):
        page = visit(browser, tmp_path / "run/report.html", width)
        assert fits(page, width) and page.locator(".portrait img:visible").count() == 12


def test_a_patch_names_each_image_once_by_its_best_placement(browser, digits, tmp_path):
    result = brittle.patch(digits.model, digits.data, target=8, steps=15, area="15%", out=tmp_path)
    count, hits = len(result.run.images) // 8, result.distances.view(8, -1)
    assert (hits[0].isinf() & hits.isfinite().any(0)).any()  # only in a later placement
    page = visit(browser, tmp_path / "report.html")
    assert page.locator("#images tr[data-class]").count() == count
    assert f"of the {result.curve[0].eligible} placements on images" in page.inner_text(".loss")
