"""Models that are not plain are understood, or else the real cause is named."""

import pytest
import torch
from helpers import Wrapped, codes, linear_problem
from torch import nn

import brittle
from brittle import BrittleError


def features(x):
    return x.flatten(1)[:, :20]


@pytest.mark.parametrize(
    ("arrange", "name"),
    [
        (lambda x, z: (features(x), z), "1"),
        (lambda x, z: {"embedding": features(x), "out": z}, "out"),
        (lambda x, z: (z.roll(1, 1), {"main": z, "shares": z.softmax(1)}), "1.main"),
        (lambda x, z: (torch.eye(5)[z.argmax(1)], z), "1"),
    ],
)
def test_labels_choose_among_several_outputs(linear, tmp_path, arrange, name):
    model = Wrapped(lambda x: arrange(x, linear.model(x)))
    result = brittle.evaluate(model, linear.data, eps=0.04, save_images=True, out=tmp_path)
    assert result.curve[0].correct == (linear.exact("linf") > 0.04).sum()
    assert f"{name!r} was taken" in repr(result) and brittle.verify(result, model)
    crafted = brittle.attack(model, *linear.data, eps=0.3)
    assert (linear.model(crafted).argmax(1) != linear.y).all()


def test_without_labels_the_output_has_to_be_named_or_fit_the_classes(linear):
    model = Wrapped(lambda x: (features(x), linear.model(x)))
    with pytest.raises(BrittleError, match=r"several outputs.*0 has 20, 1 has 5.*--output"):
        brittle.evaluate(model, linear.x, eps=0)
    for options in ({"output": 1}, {"classes": list("abcde")}):
        images = brittle.evaluate(model, linear.x, eps=0, **options).run.images
        assert [image.predicted for image in images] == linear.y.tolist()
    with pytest.raises(BrittleError, match="no output '2'"):
        brittle.evaluate(model, linear.x, eps=0, output=2)


class NoKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        return z.clone()

    @staticmethod
    def backward(ctx, gradient):
        raise NotImplementedError("no kernel for this device")


def test_an_error_in_the_backward_pass_is_quoted(linear):
    result = brittle.evaluate(Wrapped(linear.model, after=NoKernel.apply), linear.data, eps=0.3)
    assert (
        codes(result) == ["gradient-error", "queries"]
        and "no kernel for this" in result.findings[0]
    )
    assert result.accuracy(0.3) == 0


def test_a_compiled_model_is_a_healthy_one(linear):
    model = torch.compile(linear.model, backend="aot_eager")
    result = brittle.evaluate(model, linear.data)
    assert not result.findings
    assert torch.allclose(result.distances, linear.exact("linf"), rtol=0.02)


def test_a_model_that_adapts_its_weights_is_told_that_they_are_frozen(linear):
    def adapt(z):
        with torch.enable_grad():
            (step,) = torch.autograd.grad(linear.model[1].bias.square().sum(), linear.model[1].bias)
        return z - 0.01 * step

    with pytest.raises(BrittleError, match=r"adaptation.*frozen"):
        brittle.evaluate(Wrapped(linear.model, after=adapt), linear.data)


class Leaky(nn.Module):
    def __init__(self, resets=False):
        super().__init__()
        self.potential, self.resets = 0.0, resets

    def forward(self, z):
        self.potential = z + (0.0 if self.resets else 0.5 * self.potential)
        return self.potential


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("potential", torch.zeros(5))

    def forward(self, z):
        return z - self.potential.lerp_(z.detach().mean(0), 0.1)


class Layered(nn.Module):
    def __init__(self):
        super().__init__()
        self.potential = [0.0]

    def forward(self, z):
        self.potential[0] = z + 0.5 * self.potential[0]
        return self.potential[0]


@pytest.mark.parametrize("memory", [Leaky, Averaging, Layered])
def test_a_model_that_keeps_state_is_refused_and_left_as_found(linear, memory):
    model = Wrapped(linear.model, after=memory())
    with pytest.raises(BrittleError, match=r"keeps state.*after\.potential.*Reset"):
        brittle.evaluate(model, linear.data)
    assert not torch.as_tensor(model.after.potential).any()


def test_a_model_that_resets_its_state_is_a_healthy_one(linear):
    assert not brittle.evaluate(Wrapped(linear.model, after=Leaky(True)), linear.data).findings


def test_a_forgotten_normalisation_is_found():
    problem = linear_problem(classes=10, count=64)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    net, data = Wrapped(problem.model, before=lambda x: x * std + mean), problem.data
    forgotten = brittle.evaluate(net, data, eps=0)
    assert "normalisation" in codes(forgotten) and "No normalisation" in repr(forgotten)
    assert "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225" in forgotten.findings[0]
    right = brittle.evaluate(net, data, eps=0, mean=mean, std=std)
    assert not right.findings and not right.run.notes


def test_a_normalisation_too_many_is_found(colours):
    model = Wrapped(brittle.load_model(colours.model))
    doubled = brittle.evaluate(model, colours.data, eps=0, size=16, mean="0.2,0.5,0.8", std=1)
    assert "16 of a sample of 48 images right as they are given, but 48" in doubled.findings[0]


def test_a_merely_poor_model_is_not_blamed_on_its_normalisation():
    problem = linear_problem(count=64)
    labels = torch.where(torch.arange(64) % 3 == 0, (problem.y + 1) % 5, problem.y)
    assert not brittle.evaluate(problem.model, (problem.x, labels), eps=0).findings


@pytest.mark.parametrize("attack", ["auto", "fmn"])
def test_an_attack_has_to_get_past_the_reject_class(attack):
    """It says "no answer" unless one class leads by 1, so the distance is that of a lead of −1."""
    problem, names = linear_problem(classes=2, count=40), ["a", "b", "unsure"]
    model = Wrapped(problem.model, after=lambda z: torch.cat([z, z.amin(1, True) + 1], 1))
    options = {"classes": names, "attack": attack}
    assert "reject-class" in codes(brittle.evaluate(model, problem.data, **options))
    result = brittle.evaluate(model, problem.data, reject_class="unsure", **options)
    logits, attacked = problem.model(problem.x), result.distances > 0
    lead = (logits[:, 0] - logits[:, 1]).abs()
    assert torch.equal(attacked, lead > 1) and "reject-class" not in codes(result)
    expected = (problem.exact("linf") * (lead + 1) / lead).float()
    assert torch.allclose(result.distances[attacked], expected[attacked], rtol=0.03)
    assert (model(result.adversarials()).argmax(1) == 1 - problem.y)[attacked].all()


def test_a_multi_label_model_is_pointed_out(linear):
    model = Wrapped(linear.model, after=lambda z: (z + 20).sigmoid())
    assert codes(brittle.evaluate(model, linear.data, eps=0.01)) == ["multi-label"]


def precisions():
    backends = torch.backends
    switches = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    return [switch.fp32_precision for switch in switches]


@pytest.mark.parametrize("newer_switch", [False, True])
def test_verdicts_are_given_without_tf32(linear, newer_switch):
    seen = set()
    model = Wrapped(linear.model, before=lambda x: seen.update(precisions()) or x)
    try:
        if newer_switch:
            torch.backends.cudnn.conv.fp32_precision = "ieee"
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        else:
            torch.set_float32_matmul_precision("medium")
        before = precisions()
        brittle.evaluate(model, linear.data, eps=0.1)
        assert seen == {"ieee"} and precisions() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = True
