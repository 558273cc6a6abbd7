"""One model in many disguises has to give one result."""

import io

import numpy as np
import pytest
import torch
from helpers import Sign, Wrapped, codes
from PIL import Image
from torch import nn
from torch.utils.checkpoint import checkpoint

import brittle
from brittle import BrittleError
from brittle.models.preflight import Trial

EPS = 0.1


def standing(model, data, **options):
    result = brittle.evaluate(model, data, eps=EPS, **options)
    return result.curve[0].correct, codes(result)


@pytest.fixture(scope="module")
def plain(digits):
    result = brittle.evaluate(digits.model, digits.data, eps=EPS)
    assert 5 < result.curve[0].correct < 35 and not result.findings
    return result


@pytest.mark.parametrize(
    "after",
    [
        lambda z: z.softmax(1),
        lambda z: (z * 1000).softmax(1),
        lambda z: z.exp() / z.exp().sum(1, keepdim=True),
        lambda z: z.log_softmax(1),
        lambda z: z * 1000,
        lambda z: z * 1e-6,
        lambda z: z + 10_000,
        lambda z: torch.cat([z, z - 1e9], 1),
        lambda z: torch.cat([z, z[:, :1] - torch.inf], 1),
        lambda z: {"features": z[:, :2], "logits": z},
        lambda z: (z, None),
        lambda z: z[..., None, None].squeeze(0),
        nn.Dropout().train(),
    ],
)
def test_output_twins(digits, plain, after):
    assert standing(Wrapped(digits.model, after=after), digits.data) == (plain.curve[0].correct, [])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_called_without_gradients(digits, plain, mode):
    with mode():
        model, x = brittle.load_model(digits.folder, bounds=(0, 1)).cpu(), digits.x.clone()
        assert standing(model, (x, digits.y)) == (plain.curve[0].correct, [])
        assert (model(brittle.attack(model, x, digits.y, eps=0.3)).argmax(1) != digits.y).all()


def test_one_logit_a_probability_and_two_logits_agree(digits):
    def odd(z):
        return z[:, 1::2].amax(1) - z[:, ::2].amax(1)

    forms = [
        lambda z: torch.stack([z[:, ::2].amax(1), z[:, 1::2].amax(1)], 1),
        odd,
        lambda z: odd(z)[:, None].sigmoid(),
        lambda z: 1 / (1 + (-odd(z)).exp()),
    ]
    results = [standing(Wrapped(digits.model, after=f), (digits.x, digits.y % 2)) for f in forms]
    assert results == [results[0]] * 4 and results[0][0] < 35 and results[0][1] == []


def test_an_average_of_softmaxes_is_judged_as_a_whole(linear):
    def ensemble(z):
        return (2 * (9 * z).softmax(1) + (9 * z + 5 * torch.eye(5)[0]).softmax(1)) / 3

    model = Wrapped(linear.model, after=ensemble)
    result = brittle.evaluate(model, linear.x, effort="quick")
    changed = model(result.adversarials()).argmax(1) != model(linear.x).argmax(1)
    assert torch.equal(changed, result.distances.isfinite()) and changed.sum() > 8


@pytest.mark.parametrize(
    "wrap", [torch.no_grad(), lambda f: lambda x: checkpoint(f, x, use_reentrant=False)]
)
def test_a_frozen_or_checkpointed_backbone(digits, plain, wrap):
    left, found = standing(Wrapped(wrap(digits.model.forward)), digits.data, effort="quick")
    assert abs(left - plain.curve[0].correct) <= 1 and found == []


def test_batch_size_changes_no_verdict(digits, plain):
    small = brittle.evaluate(digits.model, digits.data, eps=EPS, batch_size=7)
    assert torch.equal(small.distances.isinf(), plain.distances.isinf())


def jpeg(x):
    def round_trip(image):
        Image.fromarray((image[0] * 255).round().astype(np.uint8)).save(
            f := io.BytesIO(), "JPEG", quality=95
        )
        return np.array(Image.open(f))[None] / np.float32(255)

    return torch.from_numpy(np.stack([round_trip(image) for image in x.numpy()]))


@pytest.mark.parametrize(
    "before",
    [lambda x: (x * 255).round() / 255, lambda x: (x * 255).round().byte() / 255, jpeg],
)
def test_gradient_free_steps_are_seen_through(digits, plain, before):
    left, found = standing(Wrapped(digits.model, before), digits.data, effort="quick")
    assert abs(left - plain.curve[0].correct) <= 3 and found == ["masked-gradients"]


def test_a_step_marked_for_bpda_needs_no_finding(digits, plain):
    left, found = standing(Wrapped(digits.model, brittle.BPDA(jpeg)), digits.data, effort="quick")
    assert abs(left - plain.curve[0].correct) <= 3 and found == []


def test_a_black_box_is_attacked_by_its_scores(linear):
    model = Wrapped(linear.model, after=torch.Tensor.detach)
    result = brittle.evaluate(model, linear.data, eps=0.08, effort="quick")
    assert result.curve[0].correct <= (linear.exact("linf") > 0.06).sum()
    assert codes(result) == ["masked-gradients"]


def test_square_takes_over_when_gradients_point_the_wrong_way(linear):
    model = Wrapped(linear.model, before=lambda x: 2 * x.detach() - x)
    result = brittle.evaluate(model, linear.data, eps=0.08)
    assert result.curve[0].correct <= (linear.exact("linf") > 0.065).sum()
    assert codes(result) == ["masked-gradients"]


def test_a_lucky_draw_of_a_random_model_is_no_break(linear):
    model = Wrapped(linear.model, after=lambda z: z + torch.randn_like(z))
    result = brittle.evaluate(model, linear.data, eps=[1e-4, 0.15], effort="quick")
    assert "random-model" in codes(result)
    assert result.accuracy(1e-4) == result.accuracy(0) > 0.8 and result.accuracy(0.15) == 0
    broken = result.distances > 0
    draws = torch.stack([model(result.adversarials()).argmax(1) != linear.y for _ in range(100)])
    assert draws.float().mean(0)[broken].min() > 0.5


def test_normalised_images_are_refused_with_their_range(digits):
    with pytest.raises(BrittleError, match=r"from -0\.5 to 4\.5.*mean="):
        brittle.evaluate(digits.model, ((digits.x - 0.1) / 0.2, digits.y), eps=EPS)


class Poisoned(nn.Module):
    def __init__(self, model, is_poisoned):
        super().__init__()
        self.model, self.is_poisoned = model, is_poisoned

    def forward(self, x):
        return self.model(x) + torch.where(self.is_poisoned(x), torch.nan, 0)[:, None]


def test_nan_images_are_named_and_count_as_neither(digits, plain):
    x = digits.x.clone()
    x[[3, 20], 0, 0, 0] = 1
    result = brittle.evaluate(
        Poisoned(digits.model, lambda x: x[:, 0, 0, 0] > 0.9), (x, digits.y), eps=EPS
    )
    assert result.distances.isnan().nonzero().flatten().tolist() == [3, 20]
    assert result.curve[0].total == 40
    assert (
        result.curve[0].correct == plain.curve[0].correct - plain.distances[[3, 20]].isinf().sum()
    )
    assert codes(result) == ["not-finite"] and "3, 20" in result.findings[0]


@pytest.mark.parametrize("attack", ["fgsm", "pgd", "auto"])
def test_nan_under_attack_does_not_read_as_robustness(linear, attack):
    model = Poisoned(
        linear.model, lambda x: ((x * 255).round() - x * 255).abs().flatten(1).amax(1) > 0.01
    )
    result = brittle.evaluate(model, linear.data, eps=[0, 0.001], attack=attack, effort="quick")
    assert (result.accuracy(0), result.accuracy(0.001)) == (1, 0)
    assert result.distances.isnan().all() and "not-finite" in codes(result)


def test_a_model_that_mixes_its_batch_gets_one_image_at_a_time(linear):
    model = Wrapped(linear.model, before=lambda x: x / x.max())
    assert "batch-dependent" in standing(model, linear.data, attack="fgsm")[1]


@pytest.mark.parametrize(
    ("after", "message"),
    [(lambda z: z.argmax(1), "not class scores"), (lambda z: z[..., None] * z[:, None], "one row")],
)
def test_outputs_that_are_not_scores_are_refused(linear, after, message):
    with pytest.raises(BrittleError, match=message):
        brittle.evaluate(Wrapped(linear.model, after=after), linear.data)


def test_a_weak_attack_and_one_that_steps_the_wrong_way_are_findings(digits):
    class Backwards(Sign):
        def forward(self, model, x, y, eps):
            return (2 * x.detach() - super().forward(model, x, y, eps)).clamp(0, 1)

    assert standing(digits.model, digits.data, attack="fgsm")[1] == ["weak-attack"]
    assert "no-better-than-noise" in standing(digits.model, digits.data, attack=Backwards())[1]


def test_a_model_with_one_answer_is_not_called_robust(linear):
    model = Wrapped(linear.model, after=lambda z: z * 1e-3 + torch.eye(5)[linear.y[0]] * 100)
    result = brittle.evaluate(model, linear.data, effort="quick")
    assert {"collapse", "unbreakable"} <= set(codes(result))


@pytest.mark.parametrize("size", [(12, 12), (13, 16)])
def test_the_tuned_copy_has_the_models_own_gradient(size):
    stem = nn.Conv2d(3, 5, (4, 3), stride=2, padding=(1, 0))
    model = brittle.load_model(nn.Sequential(stem, nn.Tanh(), nn.AdaptiveAvgPool2d(1)))
    x = torch.rand(2, 3, *size)
    examined = model.examine(Trial(x))
    ours, theirs = (
        c.gradient(x, lambda z, _: z[:, 1])[1] for c in (examined.guide, examined.own_guide)
    )
    assert type(examined.guide.answer.module.net[0]) is not nn.Conv2d
    assert torch.allclose(ours, theirs, atol=1e-7) and theirs.abs().max() > 1e-4


def test_the_tuned_copy_is_dropped_if_folding_changes_the_logits():
    class Reuses(nn.Module):
        def __init__(self, shortcut):
            super().__init__()
            self.conv, self.norm, self.shortcut = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), shortcut
            self.norm.running_mean += torch.arange(4)

        def forward(self, x):
            features = self.conv(x)
            return (self.norm(features) + self.shortcut * features).mean((2, 3))

    for shortcut, folded in ((0, True), (1, False)):
        examined = brittle.load_model(Reuses(shortcut).eval()).examine(
            Trial(torch.rand(2, 3, 6, 6))
        )
        assert isinstance(examined.guide.answer.module.net.norm, nn.Identity) == folded


def test_a_model_may_answer_in_the_same_buffer_every_time(linear):
    buffer = torch.zeros(64, linear.model(linear.x).shape[1])

    def into_the_buffer(z):
        return z if z.requires_grad else buffer[: len(z)].copy_(z)

    options = {"eps": [0.01, 0.05], "attack": "pgd", "batch_size": 3}
    plain, reusing = (
        brittle.evaluate(model, linear.data, **options)
        for model in (linear.model, Wrapped(linear.model, after=into_the_buffer))
    )
    assert reusing.run.images == plain.run.images and reusing.findings == plain.findings
