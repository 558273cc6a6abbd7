"""The docs' examples and both studies run as written."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from helpers import blocks, write_colours

import brittle

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_ELSEWHERE = ("functions.md", "hardening.md")  # by test_recipes.py and test_hardening.py


def pages_with(language):
    pages = (page for page in PAGES if page.name not in RUN_ELSEWHERE)
    return [pytest.param(page, id=page.name) for page in pages if blocks(page, language)]


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples(page, tmp_path, monkeypatch, digits):
    monkeypatch.chdir(tmp_path)
    Path("demo-run").mkdir()
    Path("demo-run/model").symlink_to(digits.folder)
    Path("demo-run/digits.npz").symlink_to(digits.folder.parent / "digits.npz")
    names = {"__name__": "example"}
    for block in blocks(page, "python"):
        exec(block, names)
    assert "brittle" in names


@pytest.mark.parametrize("page", pages_with("console"))
def test_command_examples(page, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_colours(Path("photos"), ["blue", "green", "red"], 16)
    for line in "".join(blocks(page, "console")).splitlines():
        done = cli(*shlex.split(line.removeprefix("$ brittle ")))
        assert done.code == 0, (line, done.out, done.err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def run_example(name, *arguments, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_the_transfer_learning_study(resnet, tmp_path, monkeypatch, capsys):
    data = write_colours(tmp_path / "data", ["blue", "green"], 8)
    options = ["--model", resnet, "--size", 32, "--target", "blue", "--out", tmp_path / "out"]
    run_example("transfer_learning.py", data, *options, monkeypatch=monkeypatch)
    table = capsys.readouterr().out
    columns = [{}, {"attack": "noise"}, {"target": "blue"}, {"target": "least-likely"}]
    for eps in (0, 4 / 255, 0.3):
        printed = re.search(rf"^\| {eps:.3g} \|(.*)", table, re.MULTILINE)[1].split("|")
        for cell, column in zip(printed, columns, strict=False):
            settings = {"attack": "fgsm", "eps": eps, "pointwise": True} | column
            (point,) = brittle.evaluate(tmp_path / "out/model", data, **settings).curve
            hits = "" if point.hits is None else f" ({point.hits}/{point.eligible} hit)"
            assert cell.strip() == f"{point.correct}{hits}"
    assert "| 0 | 4 | 4 |" in table and "| 0.0157 | 0 | 4 |" in table and "| blue |" in table
    assert (tmp_path / "out/accuracy.png").exists()


def test_the_greedy_gradients_study(digits_file, tmp_path, monkeypatch, capsys):
    run_example(
        "greedy_gradients.py",
        digits_file,
        "--limit",
        10,
        "--out",
        tmp_path,
        monkeypatch=monkeypatch,
    )
    rows = re.findall(r"\| ([^|]+) \| 100% \| ([0-9.]+) \|", capsys.readouterr().out)
    distances = {name: float(distance) for name, distance in rows}
    assert distances["auto"] <= distances["deepfool"] and distances["auto"] < distances["Repeated"]
    assert len(list(tmp_path.glob("*.png"))) == 4
