"""Defences that hide a gradient, against the plain model that gives the same answers."""

import copy

import pytest
import torch
from helpers import Wrapped, bend, codes
from torch import nn
from torch.ao import quantization
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import brittle
from brittle.models.preflight import Trial

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning"),
    pytest.mark.usefixtures("short_square"),
]

EPS = 0.06


class Composed(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def fitted(model, x, y):
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for rows in torch.randint(len(x), (250, 64)):
        optimiser.zero_grad()
        F.cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
    return model.eval().requires_grad_(False)


def reader():
    return nn.Sequential(
        nn.Conv2d(1, 4, 4, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(784, 32), nn.ReLU(),
        nn.Linear(32, 10),
    )  # fmt: skip


@pytest.fixture(scope="module")
def net(all_digits):
    torch.manual_seed(0)
    return fitted(reader(), *all_digits)


@pytest.fixture(scope="module")
def data(all_digits):
    return tuple(part[::100] for part in all_digits)


@pytest.fixture(scope="module")
def plain(net, data):
    result = brittle.evaluate(net, data, eps=EPS)
    assert 4 < left(result) < 20 and not result.findings
    assert left(result) < survivors_of(net, *data) - 2
    return result


def left(result):
    return result.curve[0].correct


def label_only(x, net):
    return F.one_hot(net(x).argmax(1), 10).float()


def label_through_numpy(x, net):
    return torch.eye(10)[net(x).detach().numpy().argmax(1)]


def bent_scores(x, net):
    return bend(net(x), band=2)


def saturated_mixture(x, net):
    z = net(x)
    return (0.7 * (1000 * z).softmax(1) + 0.3 * torch.full_like(z, 0.1)).log()


@pytest.mark.parametrize(
    "defence", [label_only, label_through_numpy, bent_scores, saturated_mixture]
)
def test_hidden_scores_are_found_inside(net, data, plain, defence):
    result = brittle.evaluate(Composed(defence, net), data, eps=EPS)
    assert abs(left(result) - left(plain)) <= 1 and result.passes < 50 * plain.passes
    assert {"masked-gradients", "second-opinion"} & set(codes(result))


def without_a_graph(x, net):
    with torch.inference_mode():
        return net(x)


@pytest.mark.parametrize(
    "wrapper", [without_a_graph, lambda x, net: checkpoint(net, x, use_reentrant=True)]
)
def test_ways_of_saving_memory_are_no_defence(net, data, plain, wrapper):
    trainable = copy.deepcopy(net).requires_grad_()
    result = brittle.evaluate(Composed(wrapper, trainable), data, eps=EPS)
    assert abs(left(result) - left(plain)) <= 1 and result.passes < 5 * plain.passes
    assert not result.findings and all(p.grad is None for p in trainable.parameters())


def static_int8(net, x):
    body = nn.Sequential(quantization.QuantStub(), *copy.deepcopy(net), quantization.DeQuantStub())
    body.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    observed = quantization.prepare(body.eval())
    observed(x)
    return quantization.convert(observed)


def dynamic_int8(net, x):
    return quantization.quantize_dynamic(net, {nn.Linear})


@pytest.mark.parametrize("quantise", [static_int8, dynamic_int8])
def test_a_quantised_network_is_guided_by_its_float_twin(net, data, plain, quantise):
    model = quantise(net, data[0])
    result = brittle.evaluate(model, data, eps=EPS)
    assert abs(left(result) - left(plain)) <= 2 and result.passes < 50 * plain.passes
    assert "masked-gradients" in codes(result)
    for example, label, distance in zip(
        result.adversarials(), data[1], result.distances, strict=True
    ):
        assert (model(example[None]).argmax() != label) == distance.isfinite()


def survivors_of(model, examples, labels):
    return int((model(examples).argmax(1) == labels).sum())


def test_a_vote_is_attacked_through_its_members(net, all_digits, data):
    members = [net, *(fitted(reader(), *all_digits) for _ in range(2))]

    def vote(x, *nets):
        return sum(w * label_only(x, n) for w, n in zip((0.35, 0.33, 0.32), nets, strict=True))

    model, mean = Composed(vote, *members), Composed(lambda x, *ns: sum(n(x) for n in ns), *members)
    transferred = brittle.attack(mean, *data, attack="apgd", eps=EPS)
    result = brittle.evaluate(model, data, eps=EPS)
    assert left(result) <= survivors_of(model, transferred, data[1]) < survivors_of(model, *data)


def test_a_vote_of_neighbours_is_attacked_through_their_distances(net, all_digits, data):
    features, labels = net[:-1](all_digits[0][1::5]), all_digits[1][1::5]

    def neighbours(x, net):
        nearest = torch.cdist(net[:-1](x), features).topk(5, largest=False).indices
        return F.one_hot(labels[nearest], 10).float().mean(1)

    model, (x, y) = Composed(neighbours, net), (part[::2] for part in data)
    transferred = brittle.attack(net, x, y, attack="apgd", eps=EPS)
    result = brittle.evaluate(model, (x, y), eps=EPS)
    assert left(result) <= survivors_of(model, transferred, y) < survivors_of(model, x, y)
    assert "masked-gradients" in codes(result)


def test_winners_that_take_all_get_slopes_across_their_jumps(all_digits, data):
    def winners(x, first, last, softness=0.0):
        z = first(x.flatten(1))
        gap = z - z.topk(10).values[:, -1:].detach()
        return last(z * (torch.sigmoid(gap / softness) if softness else gap >= 0))

    parts = nn.Linear(784, 100), nn.Linear(100, 10)
    model = fitted(Composed(winners, *parts), *all_digits)
    soft = Composed(lambda *given: winners(*given, softness=0.3), *parts)
    transferred = brittle.attack(soft, *data, attack="apgd", eps=0.04)
    result = brittle.evaluate(model, data, eps=0.04)
    assert left(result) <= survivors_of(model, transferred, data[1]) < survivors_of(model, *data)


def test_a_unanimous_vote_of_noisy_copies_is_still_random(linear):
    def smoothed(x, net):
        copies = x + 0.002 * torch.randn(8, *x.shape)
        return F.one_hot(net(copies.flatten(0, 1)).argmax(1), 5).view(8, -1, 5).float().mean(0)

    result = brittle.evaluate(Composed(smoothed, linear.model), linear.data, eps=0.15)
    assert "random-model" in codes(result) and left(result) == 0


@pytest.mark.parametrize(
    ("change", "only_ramps"),
    [
        ({"after": lambda z: z.softmax(1).clamp(min=1e-30).log()}, True),
        ({"before": lambda x: x.clamp(0, 1)}, True),
        ({"before": torch.tanh}, False),
    ],
)
def test_one_clamp_does_not_make_a_model_saturating(net, data, change, only_ramps):
    examined = brittle.load_model(Wrapped(net, **change)).examine(Trial(data[0][:4]))
    assert examined.guide.has_only_ramps == only_ramps


def under_no_grad(x, net):
    with torch.no_grad():
        return net(x)


@pytest.fixture(scope="module")
def open_pair(net, data):
    """A second member, and the result where neither hides anything."""
    torch.manual_seed(0)
    other = reader().eval()
    twin = Composed(lambda x, a, b: a(x) + 0.1 * b(x), net, other)
    return other, brittle.evaluate(twin, data, eps=15 / 255)


@pytest.mark.parametrize(
    "hidden",
    [
        under_no_grad,
        lambda x, net: net(x.detach()),
        lambda x, net: net((x * 255).round().byte() / 255),
    ],
)
def test_a_member_that_hides_its_gradient_is_found(net, data, open_pair, hidden):
    other, expected = open_pair
    model = Composed(lambda x, a, b: hidden(x, a) + 0.1 * b(x), net, other)
    result = brittle.evaluate(model, data, eps=15 / 255)
    assert left(result) <= left(expected) + 1 and not expected.findings
    assert "a branch that hides it" in result.run.audit.means[0]


def test_two_classes_have_inner_scores_too(net, data):
    head = nn.Linear(10, 2).requires_grad_(False)
    head.weight.copy_(torch.eye(2).repeat(1, 5))

    def wavy(x, net):
        lead = net(x).diff()
        return F.pad(lead * (1 + 0.6 * torch.sin(6 * lead.abs())), (1, 0))

    plain = nn.Sequential(net, head)
    examined = [
        brittle.load_model(model).examine(Trial(data[0][:8]))
        for model in (plain, Composed(wavy, plain))
    ]
    assert [bool(each.look_inside().guides) for each in examined] == [False, True]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.parametrize("is_traced", [False, True])
def test_torchscript_gives_the_same_result(net, data, plain, is_traced):
    module = nn.Sequential(nn.BatchNorm2d(1).eval(), net)
    scripted = torch.jit.trace(module, data[0][:2]) if is_traced else torch.jit.script(module)
    result = brittle.evaluate(scripted, data, eps=EPS)
    assert left(result) == left(plain) and not result.findings
