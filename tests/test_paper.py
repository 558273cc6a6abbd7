"""What a researcher needs for a table: the first images, many runs at once, several attacks."""

import csv
import io
from statistics import mean, stdev

import pytest
import torch
from helpers import Wrapped, codes, linear_problem

import brittle
from brittle import BrittleError


def test_first_takes_the_images_in_their_order(linear):
    result = brittle.evaluate(linear.model, linear.data, first=5, eps=0.01)
    assert [image.name for image in result.run.images] == list("01234")
    assert result.curve[0].correct == (linear.exact("linf")[:5] > 0.01).sum()
    with pytest.raises(BrittleError, match="--first is 0"):
        brittle.evaluate(linear.model, linear.data, first=0)


def test_the_first_of_sorted_data_pass_no_gate(digits, all_digits):
    assert "few-classes" in codes(brittle.evaluate(digits.model, all_digits, first=50, eps=0))
    order = torch.randperm(len(all_digits[0]))
    shuffled = tuple(part[order] for part in all_digits)
    assert not codes(brittle.evaluate(digits.model, shuffled, first=8, eps=0))


@pytest.fixture(scope="module")
def runs():
    linear = linear_problem(count=40)
    other = brittle.Model(linear_problem(seed=1).model, "=a_b|c & 50%")
    threats = [{"norm": "linf", "eps": 0.2}, {"norm": "l2", "eps": 1.5}]
    return [
        brittle.evaluate(model, linear.data, attack="noise", seed=seed, **threat)
        for model, seeds in ((linear.model, 3), (other, 1))
        for threat in threats
        for seed in range(seeds)
    ]


def test_a_table_has_the_mean_and_spread_over_seeds(runs, tmp_path):
    table = brittle.compare(*runs, runs[0], table="markdown", out=tmp_path)
    accuracies = [100 * run.accuracy(0.2) for run in runs[:3]]
    heading, _, first, second, *_ = str(table).splitlines()
    assert heading == "| Model | Clean | L∞ 0.2 | L2 1.5 |" and stdev(accuracies) > 0
    assert f"| 100.00 | {mean(accuracies):.2f} ± {stdev(accuracies):.2f}† |" in first
    assert second.startswith(r"| =a\_b\|c \& 50% |") and "±" not in second
    assert "of 3 runs" in str(table) and "weak-attack" in str(table)

    latex = (tmp_path / "table.tex").read_text()
    assert r"=a\_b\textbar{}c \& 50\% &" in latex and r"$\ell_\infty$ 0.2" in latex
    assert latex.isascii()
    rows = list(csv.DictReader(io.StringIO((tmp_path / "table.csv").read_text("utf-8-sig"))))
    assert float(rows[1]["sd"]) == pytest.approx(stdev(accuracies) / 100)
    assert rows[1]["runs"] == "3" and rows[-1]["model"].startswith("'=")


def test_the_command_prints_just_the_table(runs, cli):
    folders = [run.folder for run in (runs[0], runs[6])]
    done = cli("compare", *folders, "--table", "csv", "--names", "one, one")
    assert [row[0] for row in csv.reader(io.StringIO(done.out))] == ["model", "one", "one"]


def test_a_table_merges_and_drops_nothing_unseen(linear):
    def run(model, attack="pgd:step_size=0.5", **options):
        return brittle.evaluate(model, linear.data, attack=attack, eps=0.02, **options)

    plain, defended = (Wrapped(linear.model, lambda x, k=k: x.clamp(k, 1 - k)) for k in (0, 0.3))
    runs = [run(plain), run(defended), run(plain, "pgd:step_size=0.01")]
    table = str(brittle.compare(*runs, table="markdown")).replace("\\", "")
    assert "Wrapped #2" in table and "#3" not in table and "(pgd step_size: 0.01)" in table
    with pytest.raises(BrittleError, match="none of the budgets"):
        brittle.compare(*runs, table="csv", eps="8/255")
    with pytest.raises(BrittleError, match="Run it alone"):
        run(plain, "auto,label-search")


def test_a_column_is_on_one_set_of_images(runs, linear):
    other = brittle.evaluate(linear.model, linear.data, attack="noise", eps=0.2)
    with pytest.raises(BrittleError, match="different images"):
        brittle.compare(runs[0], other, table="latex")


def test_each_of_several_attacks_has_its_own_account(digits, tmp_path):
    attacks = ["pgd:step_size=0.01", "pgd", "noise"]
    result = brittle.evaluate(digits.model, digits.data, attack=attacks, eps=0.1)
    timid, usual, _ = series = result.run.series
    assert [s.attack for s in series] == [
        "pgd (step_size=0.01)",
        "pgd (step_size=default)",
        "noise",
    ]
    alone = brittle.evaluate(digits.model, digits.data, attack="pgd", eps=0.1)
    assert usual.passes == alone.run.series[0].passes < timid.passes < result.passes

    result.to_csv(tmp_path / "images.csv")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "images.csv").read_text("utf-8-sig"))))
    broken = [
        {r["image"] for r in rows if 0 < float(r[f"distance: {s.attack}"]) < 1} for s in series
    ]
    only = broken[1] - broken[0] - broken[2]
    line = next(line for line in repr(result).splitlines() if line.startswith(" pgd (step_size=d"))
    assert only and line.split()[2:5] == [f"{usual.passes:,}", f"{len(broken[1])}", f"{len(only)}"]


def test_carlini_wagner_minds_no_scale_of_the_logits(linear):
    scaled = Wrapped(linear.model, after=lambda z: 1000 * z)
    result = brittle.evaluate(scaled, linear.data, norm="l2", attack="cw:steps=50:searches=2")
    assert (result.distances / linear.exact("l2")).max() < 1.05


def test_the_label_search_ignores_scores(linear):
    options = {"norm": "l2", "attack": "label-search", "queries": 100, "limit": 4}
    plain = brittle.evaluate(linear.model, linear.data, **options)
    bent = brittle.evaluate(
        Wrapped(linear.model, after=lambda z: z.sub(z.mean(1, True)).pow(3)), linear.data, **options
    )
    assert plain.distances.isfinite().all() and "labels alone" in plain.findings[0]
    assert torch.allclose(plain.distances, bent.distances, rtol=0.2)
