"""Every attack, norm and goal on a linear model, where the answer is known."""

import numpy as np
import pytest
import torch
from helpers import Unchecked, Wrapped, codes, linear_problem, size
from scipy.optimize import linprog
from torch.nn import functional as F

import brittle
from brittle import BrittleError
from brittle.attacks import APGD, BY_NAME, PGD, Oracle, Rows, Square
from brittle.goals import Goal
from brittle.models.preflight import Trial
from brittle.threats import make_ball

BOUNDED = [
    *(
        (name, norm)
        for name in ("fgsm", "bim", "pgd", "mi-fgsm", "apgd")
        for norm in ("linf", "l2", "l1")
    ),
    *(("auto", norm) for norm in ("linf", "l2", "l1", "l0")),
    ("normalized-gradient", "l2"),
    ("apgd:loss=dlr", "linf"),
    ("apgd:loss=dlr", "l2"),
    ("apgd:loss=dlr", "l1"),
]
MINIMAL = [
    *((name, norm) for name in ("auto", "fmn") for norm in ("linf", "l2", "l1", "l0")),
    ("deepfool", "linf"),
    ("deepfool", "l2"),
    ("carlini-wagner", "l2"),
    ("sigma-zero", "l0"),
]


def crafted(problem, attack, norm, eps, target=None):
    x = brittle.attack(
        problem.model, *problem.data, norm=norm, eps=eps, attack=attack, target=target
    )
    assert (size(x - problem.x, norm) <= eps * (1 + 1e-4)).all()
    assert 0 <= x.min() <= x.max() <= 1
    return problem.model(x).argmax(1) != problem.y


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(("attack", "norm"), BOUNDED)
def test_breaks_just_past_the_exact_distance(attack, norm, targeted):
    problem = linear_problem(classes=2)
    exact = problem.exact(norm)
    slack = 1 if norm == "l0" else 1.3 if norm == "l1" and attack != "fgsm" else 1.06
    target = 1 - problem.y if targeted else None
    assert crafted(problem, attack, norm, exact * slack, target).all()


@pytest.mark.parametrize(("norm", "slack"), [("linf", 1.4), ("l2", 2.5)])
@pytest.mark.parametrize("targeted", [False, True])
def test_square_comes_near_the_exact_distance_without_gradients(norm, slack, targeted):
    problem = linear_problem(classes=2)
    eps, target = problem.exact(norm) * slack, 1 - problem.y if targeted else None
    assert crafted(problem, Square(steps=1500), norm, eps, target).all()


@pytest.mark.parametrize("attack", ["auto", APGD(loss="dlr", rivals=9, steps=30)])
@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_finds_the_nearest_of_many_classes(attack, norm):
    problem = linear_problem(classes=10)
    assert crafted(problem, attack, norm, problem.exact(norm) * 1.1).all()


@pytest.mark.parametrize(("attack", "norm"), MINIMAL)
def test_minimal_distances_are_exact(linear, attack, norm):
    result = brittle.evaluate(linear.model, linear.data, norm=norm, attack=attack)
    ratio = result.distances / linear.exact(norm)
    assert ratio.min() >= 1 - 1e-4
    assert ratio.mean() <= (1.02 if attack == "auto" else 1.1)
    examples = result.adversarials()
    assert (linear.model(examples).argmax(1) != linear.y).all()
    assert torch.allclose(size(examples - linear.x, norm).float(), result.distances, rtol=1e-4)


@pytest.mark.parametrize(("attack", "norm"), MINIMAL)
def test_minimal_targeted_distances_are_exact(attack, norm):
    problem = linear_problem(classes=2)
    result = brittle.evaluate(
        problem.model, problem.data, norm=norm, attack=attack, target=1 - problem.y
    )
    assert 1 - 1e-4 <= (result.distances / problem.exact(norm)).mean() <= 1.1


@pytest.mark.parametrize("attack", ["auto", "fmn"])
def test_a_target_among_many_is_reached_at_the_linear_programs_distance(linear, attack):
    result = brittle.evaluate(linear.model, linear.data, attack=attack, target="least-likely")
    weight, logits = (
        linear.model[1].weight.detach().numpy(),
        linear.model(linear.x).detach().numpy(),
    )
    for x, z, found in zip(linear.x.flatten(1).numpy(), logits, result.distances, strict=True):
        target, eye, ones = z.argmin(), np.eye(len(x)), np.ones((len(x), 1))
        beats = np.c_[weight - weight[target], np.zeros(len(z))]
        exact = linprog(
            np.r_[np.zeros(len(x)), 1],
            np.r_[beats, np.c_[eye, -ones], np.c_[-eye, -ones]],
            np.r_[z[target] - z, np.zeros(2 * len(x))],
            bounds=[*zip(-x, 1 - x, strict=True), (0, 1)],
        ).fun
        assert exact * 0.9999 <= found <= exact * 1.04


@pytest.mark.parametrize("classes", [2, 3, 1000])
def test_auto_works_with_any_number_of_classes_at_a_flat_cost(classes):
    problem = linear_problem(classes, count=4)
    result = brittle.evaluate(problem.model, problem.data)
    assert result.distances.isfinite().all()
    assert result.passes < 4 * 600 + result.run.audit.checked * 200
    assert brittle.evaluate(problem.model, problem.data, attack=Unchecked()).passes < 4 * 600


def test_one_step_attacks_are_the_textbook_formulas(linear):
    x = linear.x.clone().requires_grad_()
    model = Wrapped(linear.model, after=lambda z: z / 10)
    (g,) = torch.autograd.grad(F.cross_entropy(model(x), linear.y, reduction="sum"), x)
    unit = g / size(g, "l2").float().view(-1, 1, 1, 1)
    for attack, norm, step in [
        ("fgsm", "linf", g.sign()),
        ("normalized-gradient", "l2", unit),
        ("gradient", "l2", g),
    ]:
        eps = 0.02
        expected = (linear.x + eps * step).clamp(0, 1)
        if attack == "gradient":
            result = brittle.evaluate(model, linear.data, norm=norm, eps=eps, attack=attack)
            reached = torch.tensor([image.outcomes[0].sizes[0] for image in result.run.images])
            assert torch.allclose(reached, size(expected - linear.x, norm).float(), rtol=1e-3)
        else:
            ours = brittle.attack(model, *linear.data, norm=norm, eps=eps, attack=attack)
            assert torch.allclose(ours, expected, atol=1e-6)


def test_least_likely_raises_the_lowest_class(linear):
    x = brittle.attack(linear.model, *linear.data, eps=0.4, target="least-likely")
    assert torch.equal(linear.model(x).argmax(1), linear.model(linear.x).argmin(1))


def test_noise_spends_the_budget_and_ignores_the_model(linear):
    x = brittle.attack(linear.model, *linear.data, eps=0.05, attack="noise")
    assert torch.allclose((x - linear.x).abs(), torch.tensor(0.05), atol=1e-6)
    assert torch.equal(
        x, brittle.attack(linear_problem(seed=1).model, linear.x, eps=0.05, attack="noise")
    )


def test_crafting_takes_every_step(linear):
    seen = []
    model = Wrapped(linear.model, before=lambda x: seen.append(len(x)) or x)
    brittle.attack(model, *linear.data, eps=0.3, attack=PGD(steps=7))
    assert seen[-7:] == [len(linear.x)] * 7


def test_restarts_never_lose_an_image(digits):
    once, thrice = (
        brittle.evaluate(digits.model, digits.data, eps=0.12, attack=PGD(steps=2, restarts=count))
        for count in (1, 6)
    )
    assert (thrice.distances.isfinite() >= once.distances.isfinite()).all()
    assert thrice.passes > once.passes


def straight_from(name, norm, problem, eps):
    """What the attack itself returns, before anything outside it can clamp or mend it."""
    attack = Square(steps=30) if name == "square" else BY_NAME[name]()
    guide = brittle.load_model(problem.model).examine(Trial(problem.x)).guide
    rows = Rows.of(problem.x.flatten(1), Goal(problem.y), seed=0).at(eps)
    oracle = Oracle(guide, make_ball(norm, shape=problem.x.shape[1:]), rows)
    return attack.craft(oracle, rows).view_as(problem.x)


# The label search needs a cap, and test_queries.py holds it to the same rules.
EVERY_PAIRING = [
    (name, norm)
    for name, family in BY_NAME.items()
    for norm in family.norms
    if name != "label-search"
]


@pytest.mark.parametrize(("name", "norm"), EVERY_PAIRING)
def test_a_zero_budget_changes_no_bit(linear, name, norm):
    assert torch.equal(straight_from(name, norm, linear, 0.0), linear.x)


@pytest.mark.parametrize(
    ("name", "norm"), [pair for pair in EVERY_PAIRING if pair[0] != "gradient"]
)
def test_an_attack_keeps_to_the_budget_and_the_range_by_itself(linear, name, norm):
    eps = linear.exact(norm) * torch.linspace(0.3, 6, len(linear.x))
    x = straight_from(name, norm, linear, eps.ceil() if norm == "l0" else eps)
    assert (size(x - linear.x, norm) <= (eps.ceil() if norm == "l0" else eps * (1 + 1e-4))).all()
    assert 0 <= x.min() <= x.max() <= 1
    assert not torch.equal(x, linear.x)


def test_crafting_at_zero_changes_no_bit_of_any_dtype(linear):
    x = linear.x.double() + 1e-12
    assert torch.equal(brittle.attack(linear.model, x, linear.y, eps=0), x)


def test_auto_sees_past_a_unit_that_is_switched_off():
    """The model is flat until the first value passes 0.7, which a plain gradient cannot know."""
    net = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(64, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2)
    )
    with torch.no_grad():
        net[1].weight.copy_(torch.stack([torch.full((64,), 1 / 64), torch.eye(64)[1] * 0.01]))
        net[1].bias.copy_(torch.tensor([-0.7, 0.0]))
        net[3].weight.copy_(torch.tensor([[0.0, 1.0], [100.0, 0.0]]))
        net[3].bias.copy_(torch.tensor([1.0, 0.0]))
    data = torch.full((2, 1, 8, 8), 0.5), torch.zeros(2, dtype=torch.long)
    assert brittle.evaluate(net, data, eps=0.25, attack="pgd").accuracy(0.25) == 1
    result = brittle.evaluate(net, data, eps=0.25)
    assert result.accuracy(0.25) == 0
    assert not codes(result)


def test_effort_trades_passes_for_strength(digits):
    quick, standard, thorough = (
        brittle.evaluate(digits.model, (digits.x[::4], digits.y[::4]), eps=0.1, effort=effort)
        for effort in ("quick", "standard", "thorough")
    )
    assert quick.passes < standard.passes < thorough.passes
    assert quick.accuracy(0.1) >= standard.accuracy(0.1) >= thorough.accuracy(0.1)
    assert "quick" in repr(quick) and "first look" in repr(quick)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attack": "square", "norm": "l1"}, "For l1, use one of: auto, .*apgd"),
        ({"attack": "sigma-zero"}, "only in l0"),
        ({"attack": "pdg"}, "Unknown attack 'pdg'.*pgd"),
        ({"attack": "pgd:step=3"}, "Did you mean 'steps'"),
        ({"attack": "pgd:steps=0"}, "1 or more"),
        ({"attack": "pgd:steps=many"}, "valid integer"),
        ({"effort": "max"}, "thorough"),
    ],
)
def test_unsupported_settings_are_refused_up_front(options, message):
    with pytest.raises(BrittleError, match=message):
        brittle.evaluate("no such model", "no such data", **options)


def test_a_change_too_faint_for_a_file_takes_few_passes_and_is_still_exact():
    problem = linear_problem(shape=(3, 160, 160))
    result = brittle.evaluate(problem.model, problem.data)
    ratio = result.distances / problem.exact("linf")
    assert 0.999 < ratio.min() <= ratio.max() < 1.02 and result.passes < 30 * len(ratio)


def test_a_near_tie_is_broken_though_the_first_steps_favour_other_classes():
    """The leading rival gains on one value alone, which two other classes pull the other way."""
    layer = torch.nn.Linear(2, 4)
    with torch.no_grad():
        layer.weight.copy_(torch.tensor([[0.0, 0], [1, 0], [-2, 0.1], [-2, 0.1]]))
        layer.bias.copy_(torch.tensor([0, -0.01, -0.2, -0.2]) - layer.weight.sum(1) / 2)
    model = torch.nn.Sequential(torch.nn.Flatten(), layer)
    x = torch.full((1, 1, 1, 2), 0.5)
    assert model(brittle.attack(model, x, eps=0.02, attack="auto")).argmax() == 1
