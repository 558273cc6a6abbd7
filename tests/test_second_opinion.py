"""The check on `auto`'s survivors, on linear models whose true distances are known."""

from unittest.mock import patch

import pytest
import torch
from helpers import Unchecked, Wrapped, bend, codes, linear_problem

import brittle
from brittle import BrittleError

pytestmark = pytest.mark.usefixtures("short_square")


def bent(z):
    return bend(z, band=0.5)


def evaluate_bent(problem, **options):
    """With a sample smaller than the survivors, as on real data."""
    with patch("brittle.engine.audit._INNER_SAMPLE", 10):
        return brittle.evaluate(Wrapped(problem.model, after=bent), problem.data, **options)


@pytest.fixture(scope="module")
def problem():
    return linear_problem(count=30)


@pytest.fixture(scope="module")
def eps(problem):
    """Between the true distances of two images, so that a third of them hold."""
    return float(problem.exact("linf").sort().values[19:21].mean())


@pytest.fixture(scope="module")
def misled(problem, eps):
    return evaluate_bent(problem, eps=eps)


def test_a_sound_result_says_how_many_were_checked(problem, eps, tmp_path):
    result = brittle.evaluate(problem.model, problem.data, eps=eps, out=tmp_path)
    assert result.curve[0].correct == 10 and not result.findings
    assert (result.run.audit.checked, result.run.audit.fell) == (8, 0)
    for text in (str(result), (tmp_path / "report.html").read_text()):
        assert "second opinion" in text.lower()
    assert brittle.load(tmp_path).run.audit == result.run.audit


def test_what_breaks_the_sample_is_used_on_all_survivors(misled, problem, eps):
    audit = misled.run.audit
    assert torch.equal(misled.distances.isinf(), problem.exact("linf") > eps)
    assert audit.survivors - audit.fell_in_all == 10 and audit.fell_in_all > audit.fell > 0
    assert audit.means[0] == "class scores from inside the model"
    assert "second-opinion" in codes(misled)
    with pytest.raises(BrittleError, match="second-opinion"):
        misled.meets(f"1%@{eps}")


def test_the_kept_examples_are_those_of_the_second_opinion(misled, problem):
    fooled = problem.model(misled.adversarials()).argmax(1) != problem.y
    assert torch.equal(fooled, misled.distances.isfinite()) and fooled.sum() == 20


def test_the_batch_size_changes_neither_sample_nor_verdict(misled, problem, eps):
    again = evaluate_bent(problem, eps=eps, batch_size=17)
    assert again.run.audit == misled.run.audit and again.run.audit.fell
    assert torch.equal(again.distances.isinf(), misled.distances.isinf())


def test_it_covers_a_run_without_a_budget(problem):
    result = brittle.evaluate(Wrapped(problem.model, after=bent), (problem.x[:10], problem.y[:10]))
    exact = problem.exact("linf")[:10]
    assert (result.distances >= 0.999 * exact).all()
    assert (result.distances <= 1.03 * exact + 1e-4).all()


def test_it_covers_a_sweep(problem, eps):
    budgets, exact = [eps / 2, eps], problem.exact("linf")
    result = evaluate_bent(problem, eps=budgets)
    assert [point.correct for point in result.curve] == [(exact > e).sum() for e in budgets]


def test_its_cost_does_not_grow_with_the_data():
    def cost(count):
        problem = linear_problem(count=count)
        checked, unchecked = (
            brittle.evaluate(problem.model, problem.data, eps=1e-3, attack=attack).passes
            for attack in ("auto", Unchecked())
        )
        return checked - unchecked

    assert 0 < cost(300) <= 1.05 * cost(30)


@pytest.mark.parametrize("options", [{"effort": "quick"}, {"attack": "pgd"}])
def test_an_attack_that_claims_no_strength_gets_none(problem, eps, options):
    assert brittle.evaluate(problem.model, problem.data, eps=eps, **options).run.audit is None
