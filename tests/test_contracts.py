"""What every number promises."""

import json
import random

import numpy as np
import pytest
import torch
from helpers import Sign, Wrapped, codes, linear_problem, size
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import brittle
from brittle import BrittleError


def test_the_curve_follows_the_exact_distances(linear, tmp_path):
    budgets, exact = [0, "2/255", 0.03, 0.06, 0.2], linear.exact("linf")
    result = brittle.evaluate(linear.model, linear.data, eps=budgets[::-1], out=tmp_path)
    stored = json.loads((tmp_path / "result.json").read_text())
    assert stored["format"] == 1
    assert stored["curve"] == [
        {"eps": eps, "correct": int((exact > eps).sum()), "total": 12}
        for eps in (0, 2 / 255, 0.03, 0.06, 0.2)
    ]
    assert result.findings == []
    assert torch.equal(brittle.load(tmp_path).adversarials(), result.adversarials())


def test_the_whole_curve_with_its_median_and_area(linear):
    result, exact = brittle.evaluate(linear.model, linear.data), linear.exact("linf")
    for eps in (0.011, 0.033, 0.05):
        assert result.accuracy(eps) == pytest.approx((exact > eps).float().mean().item())
    assert result.run.summary.median_distance == pytest.approx(exact.quantile(0.5).item(), rel=0.01)
    assert result.run.summary.area == pytest.approx(exact.mean().item(), rel=0.01)


def test_clean_errors_stay_in_the_denominator_and_are_left_alone(linear):
    labels = linear.y.clone()
    labels[:3] = (labels[:3] + 1) % 5
    result = brittle.evaluate(linear.model, (linear.x, labels), eps=1e-5)
    assert result.accuracy(0) == result.accuracy(1e-5) == 9 / 12
    assert result.distances.tolist() == [0] * 3 + [torch.inf] * 9
    assert torch.equal(result.adversarials(), linear.x)


def test_without_labels_the_prediction_stands_in(linear):
    result = brittle.evaluate(linear.model, (linear.x, None), eps=0.5)
    assert (result.accuracy(0), result.accuracy(0.5)) == (1, 0)
    assert "no labels" in repr(result)


class Band(nn.Module):
    """Wrong only while the mean is between 0.55 and 0.65, so a long step overshoots."""

    def forward(self, x):
        return 0.05 - (x.mean((1, 2, 3)) - 0.6).abs()


def test_the_worst_case_never_rises_but_a_pointwise_curve_may():
    data = torch.full((3, 1, 4, 4), 0.5), torch.zeros(3, dtype=torch.long)
    worst, pointwise = (
        brittle.evaluate(Band(), data, eps=[0, 0.1, 0.3], attack="fgsm", pointwise=flag)
        for flag in (False, True)
    )
    assert [point.correct for point in worst.curve] == [3, 0, 0]
    assert [point.correct for point in pointwise.curve] == [3, 0, 3]
    assert {picture.eps for picture in worst.run.gallery} == {0, 0.1, 0.3}


def test_several_attacks_give_a_curve_each_and_the_raw_gradient_stays_out(linear):
    model = Wrapped(linear.model, after=lambda z: z / 10)
    result = brittle.evaluate(model, linear.data, eps=0.03, attack="noise,gradient,fgsm")
    noise, _, fgsm = (series.curve[0].correct for series in result.run.series)
    assert noise > fgsm == result.curve[0].correct
    huge = brittle.evaluate(model, linear.data, norm="l2", eps=0.9, attack="noise,gradient")
    assert huge.run.series[1].curve[0].correct < huge.curve[0].correct
    assert huge.curve == huge.run.series[0].curve


def test_targeted_counts(linear):
    labels = linear.y.clone()
    wrong = int((labels != 2).nonzero()[0])
    labels[wrong] = next(c for c in (0, 1, 3) if c != labels[wrong])
    result = brittle.evaluate(linear.model, (linear.x, labels), eps=[0, 0.06, 0.5], target=2)
    of_target = int((labels == 2).sum())
    clean, _, large = result.curve
    assert (clean.correct, clean.hits, clean.eligible) == (11, 0, 11 - of_target)
    assert (large.correct, large.hits) == (of_target, large.eligible)
    reached = (result.distances > 0) & result.distances.isfinite()
    assert (linear.model(result.adversarials()[reached]).argmax(1) == 2).all()


def test_landing_on_a_third_class_is_an_error_and_a_miss():
    def logits(x):
        brightness = x.mean((1, 2, 3))
        return torch.stack([0.6 + 0 * brightness, brightness, 3 * brightness - 1.8], 1)

    data = torch.full((2, 1, 4, 4), 0.5), torch.zeros(2, dtype=torch.long)
    result = brittle.evaluate(Wrapped(logits), data, eps=[0.05, 0.2, 0.45], target=2)
    assert [(point.correct, point.hits) for point in result.curve] == [(2, 0), (0, 0), (0, 2)]


def test_targets_per_image_follow_their_images_through_a_limit(linear):
    targets = (linear.y + 1) % 5
    result = brittle.evaluate(linear.model, linear.data, eps=0.5, target=targets, limit=5)
    assert [i.target for i in result.run.images] == [
        targets[int(i.name)] for i in result.run.images
    ]


@pytest.mark.parametrize(
    "lie",
    [lambda x, eps: 1 - x, lambda x, eps: x * torch.nan, lambda x, eps: x.add_(1).sub_(x - 2)],
    ids=["outside the budget", "not finite", "outside the range, in place"],
)
def test_the_verifier_trusts_no_attack(linear, lie):
    class Liar(brittle.BaseAttack):
        def forward(self, model, x, y, eps):
            return lie(x, eps)

    before = linear.x.clone()
    result = brittle.evaluate(linear.model, linear.data, eps=0.1, attack=Liar())
    assert result.distances.isinf().all() and torch.equal(linear.x, before)
    assert "invalid-examples" in codes(result)
    with pytest.raises(BrittleError, match="cannot pass"):
        result.meets("10%@0.1")


def test_verdicts_come_from_the_users_own_model(digits):
    class Fickle(nn.Module):
        """Its copies agree on the clean images and are easily fooled anywhere else."""

        is_copy = False

        def __init__(self):
            super().__init__()
            self.model = digits.model

        def __deepcopy__(self, memo):
            twin = Fickle()
            twin.model, twin.is_copy = __import__("copy").deepcopy(digits.model), True
            return twin

        def forward(self, x):
            off_grid = ((x * 255).round() - x * 255).abs().flatten(1).amax(1, keepdim=True) > 0.01
            return torch.where(off_grid & self.is_copy, -self.model(x), self.model(x))

    honest = brittle.evaluate(digits.model, digits.data, eps=0.05)
    assert (
        brittle.evaluate(Fickle(), digits.data, eps=0.05).accuracy(0.05)
        == honest.accuracy(0.05)
        > 0.5
    )


def test_examples_survive_any_batch_size(digits):
    result = brittle.evaluate(digits.model, digits.data, effort="quick")
    examples = result.adversarials()
    assert all(digits.model(x[None]).argmax() != y for x, y in zip(examples, digits.y, strict=True))


@pytest.mark.parametrize("attack", ["pgd", "noise", "square:steps=30"])
def test_an_images_random_numbers_do_not_depend_on_its_batch(linear, attack):
    whole = brittle.attack(linear.model, *linear.data, eps=0.02, attack=attack, seed=5)
    order = [7, 2, 9]
    part = brittle.attack(
        linear.model, linear.x[order], linear.y[order], eps=0.02, attack=attack, seed=5
    )
    assert torch.equal(part, whole[order])


def test_the_seed_matters(linear):
    first, second = (
        brittle.attack(linear.model, linear.x, eps=0.1, attack="noise", seed=s) for s in (0, 1)
    )
    assert not torch.equal(first, second)


@pytest.mark.parametrize("crashes", [False, True])
def test_the_model_and_the_global_state_are_left_as_found(crashes):
    class Messy(Sign):
        def forward(self, model, x, y, eps):
            torch.manual_seed(1), np.random.seed(1), random.seed(1)
            x = super().forward(model, x, y, eps)
            assert not crashes
            return x

    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten(), nn.Linear(64, 3)
    )
    model[2].eval()
    model[0].bias.requires_grad_(False)
    model[4].weight.grad = torch.ones(3, 64)
    x = torch.rand(5, 3, 6, 6)

    def snapshot():
        return (
            [module.training for module in model.modules()],
            [
                (p.requires_grad, None if p.grad is None else p.grad.tolist())
                for p in model.parameters()
            ],
            {key: (value.tolist(), value.stride()) for key, value in model.state_dict().items()},
            [len(module._forward_hooks) for module in model.modules()],
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
        )

    before = snapshot()
    if crashes:
        with pytest.raises(AssertionError):
            brittle.evaluate(model, x, eps=0.1, attack=Messy())
    else:
        brittle.evaluate(model, x, eps=0.1, attack=["auto", Messy()])
        brittle.attack(model, x, eps=0.1)
    assert snapshot() == before


def test_every_pass_is_counted(digits):
    counts = {"forward": 0, "backward": 0}

    def count(logits):
        counts["forward"] += len(logits)
        if logits.requires_grad:
            logits.register_hook(lambda g: counts.update(backward=counts["backward"] + len(g)))
        return logits

    cost = brittle.evaluate(
        Wrapped(digits.model, after=count), digits.data, eps=0.05
    ).run.provenance
    assert (cost.forwards, cost.backwards) == (counts["forward"], counts["backward"])


def test_a_sweep_shares_one_gradient_and_drops_broken_images(digits):
    result = brittle.evaluate(
        digits.model, digits.data, eps=np.linspace(0.3, 0.9, 7), attack="fgsm"
    )
    assert result.run.provenance.backwards < 40 + 20
    assert result.run.provenance.forwards < 2 * 40 + 50


def test_a_sweep_of_auto_agrees_with_single_budgets(digits):
    sweep = brittle.evaluate(digits.model, digits.data, eps=[0.05, 0.1, 0.15])
    singles = [brittle.evaluate(digits.model, digits.data, eps=point.eps) for point in sweep.curve]
    assert sweep.curve == [single.curve[0] for single in singles]
    assert sweep.passes < sum(single.passes for single in singles)


def test_other_pixel_ranges_keep_their_units(linear):
    wide = Wrapped(linear.model, before=lambda x: (x + 1) / 2)
    result = brittle.evaluate(wide, (2 * linear.x - 1, linear.y), bounds=(-1, 1))
    assert torch.allclose(result.distances, 2 * linear.exact("linf"), rtol=0.02)


def test_mean_and_std_are_applied_after_the_attack(linear):
    undone = Wrapped(linear.model, before=lambda x: x * 0.25 + 0.5)
    result = brittle.evaluate(undone, linear.data, mean=[0.5] * 3, std=[0.25] * 3)
    assert torch.allclose(result.distances, linear.exact("linf"), rtol=0.02)


@pytest.mark.parametrize("norm", ["linf", "l2", "l1"])
def test_the_default_grid_shows_the_fall(digits, norm):
    curve = brittle.evaluate(digits.model, digits.data, norm=norm, attack="pgd").curve
    assert curve[0].eps == 0 and curve[1].correct > 30 and curve[-1].correct < 4


def test_datasets_loaders_and_arrays_give_what_tensors_do(linear):
    expected = brittle.evaluate(linear.model, linear.data, eps=0.04).distances
    dataset = TensorDataset(*linear.data)
    levels = (linear.x * 255).round().byte()
    for data in (
        dataset,
        DataLoader(dataset, batch_size=5),
        iter(DataLoader(dataset, batch_size=5)),
        (linear.x.numpy(), linear.y.tolist()),
        (levels.permute(0, 2, 3, 1).numpy(), linear.y.numpy()),
    ):
        assert torch.equal(brittle.evaluate(linear.model, data, eps=0.04).distances, expected)


@pytest.mark.parametrize("shape", [(1, 5, 9), (3, 1, 1), (20,)])
@pytest.mark.parametrize("count", [1, 3])
def test_odd_shapes(shape, count):
    problem = linear_problem(3, count, shape)
    result = brittle.evaluate(problem.model, problem.data, norm="l2")
    assert torch.allclose(result.distances, problem.exact("l2"), rtol=0.03)
    assert result.adversarials().shape == problem.x.shape


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    problem = linear_problem(classes=2)
    model, x = problem.model.to(dtype), problem.x.to(dtype)
    result = brittle.evaluate(model, (x, None), eps=[0, 0.3])
    assert result.accuracy(0.3) == 0 and not result.findings
    crafted = brittle.attack(model, x, eps=0.01)
    assert crafted.dtype == dtype
    assert 0.005 < size(crafted.double() - x.double(), "linf").max() <= 0.01 + 1e-7


def test_all_wrong(linear, tmp_path):
    result = brittle.evaluate(linear.model, (linear.x, (linear.y + 1) % 5), out=tmp_path)
    assert result.accuracy(0) == 0 and codes(result) == ["near-chance"]


@pytest.mark.parametrize("eps", [0.1, None])
def test_mixed_precision_costs_no_strength(digits, eps):
    seen = set()
    model = Wrapped(digits.model, after=lambda z: seen.add(z.dtype) or z)
    exact, mixed = (
        brittle.evaluate(model, digits.data, eps=eps, mixed_precision=flag)
        for flag in (False, True)
    )
    assert torch.bfloat16 in seen and mixed.passes < 1.5 * exact.passes
    broken = (mixed.distances > 0) & mixed.distances.isfinite()
    assert torch.equal(broken, (exact.distances > 0) & exact.distances.isfinite())
    assert (digits.model(mixed.adversarials()[broken]).argmax(1) != digits.y[broken]).all()
    assert (mixed.distances / exact.distances)[broken].mean() < 1.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 8}, "Did you mean 8/255"),
        ({"eps": -0.1}, "negative"),
        ({"eps": "a lot"}, "8/255"),
        ({"eps": 0.5, "norm": "l0"}, "whole numbers"),
        ({"norm": "l3"}, "Unknown norm"),
        ({"target": 5}, "numbered 0 to 4"),
        ({"target": [1, 2]}, "12 images"),
        ({"classes": ["a", "b"]}, "2 class names"),
        ({"mean": 0.5}, "both mean and std"),
        ({"batch_size": 0}, "1 or more"),
        ({"device": "cuda:99"}, "not available"),
        ({"epsilon": 0.1}, "Unknown option"),
    ],
)
def test_bad_arguments(linear, options, message):
    with pytest.raises(BrittleError, match=message):
        brittle.evaluate(linear.model, linear.data, **options)


def test_bad_tensors(linear):
    poisoned = linear.x.clone()
    poisoned[5, 0, 0, 0] = torch.nan
    for data, message in [
        ((linear.x, linear.y[:5]), "one class index per image"),
        ((linear.x, linear.y + 5), "match none"),
        ((linear.x[:0], linear.y[:0]), "shape"),
        ((linear.x * 255, linear.y), "outside the range"),
        ((poisoned, linear.y), "nan"),
        ((linear.x[:, :2], linear.y), "fails on images of shape"),
    ]:
        with pytest.raises(BrittleError, match=message):
            brittle.evaluate(linear.model, data, eps=0.1)
