"""What a run writes says the same everywhere, can be repeated, and is safe to share."""

import csv
import getpass
import re
import shutil
from pathlib import Path

import pytest
import torch
from helpers import Sign, Wrapped, colour_picture, linear_problem
from PIL import Image

import brittle
from brittle.attacks import APGD, FMN, SigmaZero


def rows_of(result):
    with (result.folder / "images.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_one_attacks_error_does_not_hide_anothers_hit(tmp_path):
    problem = linear_problem(classes=10, count=60)
    options = {"attack": "fgsm,pgd", "target": 3, "pointwise": True, "eps": 0.07}
    result = brittle.evaluate(problem.model, problem.data, out=tmp_path, **options)
    hits, (fgsm, _) = result.curve[0].hits, result.run.series
    assert hits > fgsm.curve[0].hits
    assert sum(row["at 0.07"] == "3" != row["label"] for row in rows_of(result)) == hits
    assert re.search(rf">3</bdi></td><td>.*? {hits}/", (tmp_path / "report.html").read_text())


@pytest.mark.parametrize("attack", ["fmn", "deepfool"])
def test_the_visibility_table_follows_the_budget(tmp_path, attack):
    problem = linear_problem(shape=(3, 8, 8))
    brittle.evaluate(problem.model, problem.data, eps=[0.1, 0.2], attack=attack, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    first, second = map(float, re.findall(r"([\d.]+) dB", page))
    assert first == pytest.approx(20, abs=0.5) and second == pytest.approx(14.3, abs=0.7)


def test_nan_is_not_shown_as_the_right_class(linear, tmp_path):
    def poison(x):
        off_grid = ((x * 255).round() - x * 255).abs().flatten(1).amax(1) > 0.001
        return x + torch.where(off_grid, torch.nan, 0).view(-1, 1, 1, 1)

    model, options = Wrapped(linear.model, poison), {"effort": "quick"}
    whole = brittle.evaluate(model, linear.data, out=tmp_path / "whole", **options)
    silent = [row["became"] for row in rows_of(whole) if row["distance"] == "nan"]
    assert whole.accuracy(0.001) == 0 and len(silent) > 3 and set(silent) == {"no answer"}
    headline = (whole.folder / "report.html").read_text().split('id="summary"')[1][:900]
    assert "of the attacked images the model gave no finite answer" in headline
    assert "Every one" not in headline and "Held" not in headline
    options |= {"eps": [0, 0.001], "attack": "fgsm", "pointwise": True}
    each = rows_of(brittle.evaluate(model, linear.data, out=tmp_path / "each", **options))
    assert all((row["at 0"], row["at 0.001"]) == (row["label"], "no answer") for row in each)


def test_the_recorded_call_repeats_the_run(colours, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(colours.model, "model"), shutil.copytree(colours.data, "data")
    swapped = {"red": "green", "green": "red"}
    first = brittle.evaluate(
        "model", Path("data"), eps=0.05, label_map=swapped, mixed_precision=True, attack="pgd"
    )
    again = eval(first.run.provenance.command)
    assert again.run.settings == first.run.settings and again.run.images == first.run.images


def test_the_seed_does_not_change_which_images_a_limit_takes(linear):
    first, second = (
        brittle.evaluate(linear.model, linear.data, eps=0, limit=5, seed=seed) for seed in (0, 1)
    )
    assert first.run.data.digest == second.run.data.digest


def test_apgd_keeps_its_loss_when_it_has_rivals(digits):
    ce, dlr = (
        brittle.attack(digits.model, *digits.data, eps=0.05, attack=APGD(5, loss, rivals=3))
        for loss in ("ce", "dlr")
    )
    assert not torch.equal(ce, dlr)


@pytest.mark.parametrize(("attack", "norm"), [(FMN(steps=2), "l2"), (SigmaZero(steps=1), "l0")])
def test_the_last_step_of_a_search_counts(attack, norm):
    problem = linear_problem(classes=2)
    result = brittle.evaluate(problem.model, problem.data, norm=norm, attack=attack)
    assert result.distances.isfinite().all()


def test_nothing_that_is_written_says_where_it_was_made(colours, cli, tmp_path):
    home = tmp_path / "private"
    model, data = shutil.copytree(colours.model, home / "m"), home / "d"
    for part in ("train", "val"):
        shutil.copytree(colours.data, data / part)
    (exif := Image.Exif())[0x013B] = "private"  # the artist
    colour_picture(0, 1).save(photo := home / "photo.jpg", exif=exif)
    out, weights = home / "out", ["--weights", model / "model.safetensors"]
    options = ["--eps", 0.3, "--save-images", "--source", model]
    for words in (
        ["evaluate", model, data, *weights, *options, f"--out={out / 'a'}"],
        ["attack", model, photo, "--out", out / "b"],
        ["patch", model, data, "--target", "red", "--steps", 1, "--out", out / "c"],
        ["compare", out / "a", out / "a", "--out", out / "d"],
        ["train", data, "--model", "mlp", "--epochs", 1, "--out", out / "e"],
    ):
        assert cli(*words).code == 0
    brittle.evaluate(model, [photo, data / "val/red/0.png"], eps=0, out=out / "f")
    (attack := Sign()).pattern = str(home / "pattern.pt")
    brittle.evaluate(model, data, eps=0.1, attack=attack, out=out / "g")
    for file in filter(Path.is_file, out.rglob("*")):
        content = file.read_bytes()
        assert b"private" not in content and f"of-{getpass.getuser()}".encode() not in content, file
    assert cli("verify", out / "a").code == cli("verify", out / "b").code == 0
