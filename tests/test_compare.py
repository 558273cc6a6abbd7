"""Comparing, transfer, the gates, and the template for a user's own attack."""

import copy

import pytest
import torch
from helpers import Sign, Wrapped, codes, linear_problem
from scipy.stats import binomtest

import brittle
from brittle import BrittleError
from brittle.runs.intervals import interval, paired_interval


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 10), (30, 30), (228, 500)])
def test_intervals_are_the_exact_ones(count, total):
    assert interval(count, total) == pytest.approx(tuple(binomtest(count, total).proportion_ci()))


def test_the_paired_interval_covers_the_truth():
    draws = torch.multinomial(
        torch.tensor([0.1, 0.04, 0.86]), 60_000, True, generator=torch.Generator().manual_seed(0)
    )
    ends = [
        paired_interval((d == 0).sum().item(), (d == 1).sum().item(), 60)
        for d in draws.view(-1, 60)
    ]
    assert 0.93 < sum(low <= 0.06 <= high for low, high in ends) / 1000 < 0.99


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A model, and a copy that favours one class."""
    problem, root = linear_problem(count=200), tmp_path_factory.mktemp("runs")
    weak = copy.deepcopy(problem.model)
    weak[1].bias.data[0] += 6
    for name, model in (("good", problem.model), ("worse", weak)):
        brittle.evaluate(model, problem.data, eps=[0, 0.01], out=root / name)
    return root, problem


def test_the_difference_is_paired(runs, cli, tmp_path):
    root, _ = runs
    good, worse = (brittle.load(root / name).distances.isinf() for name in ("good", "worse"))
    difference = brittle.compare(root / "good", root / "worse").differences[1]
    assert (difference.gained, difference.lost) == ((worse & ~good).sum(), (good & ~worse).sum())
    assert difference.interval[0] < difference.change < difference.interval[1] < 0
    assert cli("compare", root / "good", root / "worse", "--out", tmp_path).code == 0
    assert {path.name for path in tmp_path.iterdir()} == {
        f"comparison.{e}" for e in ("html", "png", "svg")
    }


def test_runs_on_other_images_or_threats_are_refused(runs):
    root, problem = runs
    for options, message in [
        ({"limit": 50}, "different images"),
        ({"norm": "l2"}, "norm is linf in one and l2"),
        ({"target": 0}, "target"),
        ({"pointwise": True}, "kind of curve"),
        ({"eps": 0.02}, "same budgets"),
    ]:
        other = brittle.evaluate(
            problem.model, problem.data, **{"eps": 0.01, "attack": "fgsm"} | options
        )
        with pytest.raises(BrittleError, match=message):
            brittle.compare(root / "good", other)


def test_without_labels_the_first_runs_answers_decide(linear):
    models = linear.model, Wrapped(linear.model, after=lambda z: z.roll(1, 1))
    compared = brittle.compare(*(brittle.evaluate(m, linear.x, eps=1e-4) for m in models))
    assert [verdict.status for verdict in compared.no_regression()] == ["fail", "fail"]


def test_what_was_not_measured_passes_no_gate(linear):
    with pytest.raises(BrittleError, match="cannot pass"):
        brittle.evaluate(linear.model, linear.data, eps=0.01, attack="noise").meets("10%@0.01")
    with pytest.raises(BrittleError, match="no higher than"):
        brittle.evaluate(linear.model, linear.data, eps=0.001).accuracy(0.5)


def test_a_source_is_normalised_like_the_model(linear):
    model, stats = Wrapped(linear.model, lambda x: x + 2), {"mean": 2, "std": 1}
    assert (
        Sign().test(model, linear.data, 0.05, against=model, **stats)
        == Sign().test(model, linear.data, 0.05, **stats)
        > 0
    )


def test_the_regression_gate(runs, cli):
    good, worse = (runs[0] / name for name in ("good", "worse"))
    assert cli("compare", good, good, "--no-regression").code == 0
    assert cli("compare", good, worse, "--no-regression").code == 1
    # Its bias matters less on larger inputs, which looks like a forgotten normalisation.
    gate = ["compare", good, worse, "--no-regression", "--accept", "normalisation"]
    assert cli(*gate, "--tolerance", "90%").code == 0
    loss = -brittle.compare(good, worse).differences[0].change
    close = cli(*gate, "--eps", 0, "--tolerance", loss + 0.02)
    assert close.code == 3 and "too few" in close.out
    assert cli("compare", good, runs[0], "--no-regression").code == 2


def test_the_requirement_gate_and_its_sample_size(colours, cli, tmp_path):
    def gate(requirement, name):
        return cli(
            "evaluate",
            colours.model,
            colours.data,
            "--require",
            requirement,
            "--out",
            tmp_path / name,
        )

    assert gate("at least 40% at 1/255", "a").code == 0
    assert gate("40%@0.3", "b").code == 1
    unsure = gate("90%@1/255", "a")
    needed = int(unsure.out.split("about ")[1].split()[0])
    assert (
        unsure.code == 3
        and interval(needed, needed)[0] >= 0.9 > interval(needed - 3, needed - 3)[0]
    )
    assert gate("plenty", "c").code == 2


def test_transfer_crafts_on_one_model_and_judges_on_the_other(linear):
    def rate(source):
        result = brittle.evaluate(linear.model, linear.data, eps=0.08, source=source)
        assert "transfer" in codes(result)
        return result.success_rate(0.08)

    assert rate(Wrapped(linear.model, after=lambda z: 2 * z)) > 0.8
    assert rate(linear_problem(seed=1).model) < 0.5
    with pytest.raises(BrittleError, match="same classes"):
        rate(linear_problem(classes=3).model)


def test_transfer_matches_classes_by_name_and_sizes_by_resizing(colours, cli, tmp_path):
    model = brittle.load_model(colours.model)
    doubled = Wrapped(model, lambda x: x[..., ::2, ::2], lambda z: z.flip(1))
    source = brittle.load_model(doubled, classes=model.classes[::-1], size=32)
    assert brittle.evaluate(model, colours.data, eps=0.2, source=source).accuracy(0.2) == 0
    options = ["--source", colours.model, "--eps", 0.2, "--out", tmp_path]
    assert "crafted on" in cli("evaluate", colours.model, colours.data, *options).out


def test_a_users_attack_matches_the_built_in_one(digits):
    built_in = brittle.evaluate(digits.model, digits.data, eps=0.1, attack="fgsm")
    assert 0 < Sign().test(digits.model, digits.data, 0.1) == built_in.success_rate(0.1) < 1
    blind = Wrapped(digits.model, lambda x: x.flip(3))
    assert (
        Sign().test(blind, (digits.x, None), 0.1, against=digits.model)
        < built_in.success_rate(0.1) / 2
    )


def test_a_users_targeted_attack_is_given_the_target(linear):
    class Towards(Sign):
        targeted = True

        def forward(self, model, x, y, eps):
            return super().forward(model, x, y, -eps)

    assert Towards().test(linear.model, linear.data, 0.3, target=2) == 1
    with pytest.raises(BrittleError, match="targeted = True"):
        Sign().test(linear.model, linear.data, 0.3, target=2)


def test_visualize_frames_successes_in_green(digits, tmp_path):
    figure = Sign().visualize(digits.model, digits.data, 0.1, path=tmp_path / "panels.png")
    originals, attacked, differences = (figure.axes[row * 8 : row * 8 + 8] for row in range(3))
    frames = {axes.get_title()[0]: axes.spines["top"].get_edgecolor() for axes in attacked}
    assert frames["✓"][1] > frames["✓"][0] and frames["✗"][0] > frames["✗"][1]
    assert "→" in attacked[0].get_title() and originals[0].images
    assert differences[0].images[0].get_array().max() == 255 and (tmp_path / "panels.png").exists()


def test_several_sources_each_have_a_say(linear):
    def half(rows):
        source = linear_problem().model
        source[1].weight.data.view(5, 3, 6, 6)[:, :, rows] = 0
        return source

    def rate(source):
        result = brittle.evaluate(linear.model, linear.data, eps=0.05, source=source, attack="fgsm")
        return result.success_rate(0.05)

    top, bottom = half(slice(3, 6)), half(slice(3))
    assert rate([top, bottom]) > max(rate(top), rate(bottom))


def test_transfer_says_nothing_of_gradients_that_it_never_used(linear):
    rounding = Wrapped(linear.model, lambda x: (255 * x).round() / 255)
    result = brittle.evaluate(rounding, linear.data, eps=0.08, source=linear.model)
    assert codes(result) == ["transfer"]


def test_transfer_from_a_copy_is_nearly_as_strong_as_having_the_weights(digits):
    def left(**options):
        return brittle.evaluate(digits.model, digits.data, eps=0.08, **options).curve[0].correct

    assert left(source=digits.model) <= left() + 2
