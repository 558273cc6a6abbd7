"""Run by test_devices.py, on a device that has no float64, as MPS has not."""

import threading

import pytest
import simdevice
import torch
from helpers import linear_problem, write_colours
from torch import nn

import brittle
from brittle.data import readers
from brittle.models import loaders
from brittle.models.preflight import Trial

SIM = simdevice.install(mps=True)
QUICKLY = {"effort": "quick", "device": "sim"}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.scores = nn.Linear(4, 3)

    def forward(self, x):
        return self.scores(self.body(x).mean((2, 3))) + torch.arange(3, device=x.device) / 100


@pytest.mark.parametrize("norm", ["linf", "l2", "l1", "l0"])
def test_distances_are_exact(norm, monkeypatch):
    def only_floats(target, *arguments, **options):
        assert target.is_floating_point()  # as before macOS 15
        return torch.ops.aten.scatter_reduce_.two(target, *arguments, **options)

    monkeypatch.setitem(SIM.kernels, "scatter_reduce_", only_floats)
    linear = linear_problem(classes=3, count=4)
    SIM.syncs.clear()
    result = brittle.evaluate(linear.model, (linear.x.double(), linear.y), norm=norm, **QUICKLY)
    ratio = result.distances / linear.exact(norm)
    assert ratio.min() > 0.999 and ratio.max() < 1.1 and linear.model[1].weight.is_cpu
    assert not any(line.startswith("threats/") for line in SIM.syncs)


class ThereAndBack(brittle.attacks.Attack):
    """Passes its closest example on the way, and writes into every tensor that it is given."""

    name = "there-and-back"

    def craft(self, oracle, rows):
        way, x = oracle.opening(rows).gradient.sign(), rows.origin.clone()
        for share in [*range(10, 0, -1), 10, 0]:
            x.copy_(oracle.threat.clip(rows.origin + way * rows.eps[:, None] * share / 10))
            oracle.ask(rows, x, brittle.attacks.margin).logits.zero_()
        rows.origin.zero_()
        return oracle.outcome(rows)


def test_steps_whose_books_wait_give_the_examples_of_the_cpu(linear):
    here, there = (
        brittle.evaluate(linear.model, linear.data, eps=0.2, attack=ThereAndBack(), device=device)
        for device in ("cpu", "sim")
    )
    assert here.distances.max() < 0.2 and len(here.distances.round(decimals=3).unique()) > 1
    assert torch.equal(here.adversarials(), there.adversarials())


def test_a_function_may_answer_in_float64(linear):
    def scores(images):
        return linear.model(torch.from_numpy(images)).detach().double().numpy()

    result = brittle.evaluate(scores, linear.data, eps=0.3, queries=30, device="sim")
    assert result.accuracy(0) == 1 > result.accuracy(0.3)


def test_an_export_follows_the_device_and_the_cpu_is_obeyed(tmp_path, monkeypatch):
    net, x = Net().eval(), torch.rand(4, 3, 6, 6)
    torch.export.save(torch.export.export(net, (x,)), path := tmp_path / "net.pt2")
    monkeypatch.setattr(loaders, "best_device", lambda: torch.device("sim", 0))
    model = brittle.load_model(path)
    assert torch.allclose(model(x.to("sim")).cpu(), net(x), atol=1e-6)
    assert torch.allclose(model.cpu()(x), net(x), atol=1e-6)
    SIM.ops.clear()
    brittle.evaluate(path, x, eps=0.1, attack="fgsm", source=path, device="cpu")
    assert not SIM.ops


def test_a_layout_with_a_wrong_gradient_is_not_used(monkeypatch):
    def wrong_in_channels_last(gradient, x, *rest):
        slopes = torch.ops.aten.convolution_backward(gradient, x, *rest)
        return slopes if x.is_contiguous() else (-slopes[0], *slopes[1:])

    net, x = Net().eval(), torch.rand(4, 3, 6, 6)
    right = brittle.attack(net, x, eps=0.1, attack="fgsm")
    monkeypatch.setitem(SIM.kernels, "convolution_backward", wrong_in_channels_last)
    guide = brittle.Model(net.to("sim"), "net").examine(Trial(x.to("sim"))).guide
    labels = guide.logits(x.to("sim")).argmax(1)
    _, slope = guide.gradient(
        x.flatten(1).to("sim"), lambda z, part: nn.functional.cross_entropy(z, labels[part])
    )
    assert torch.cosine_similarity(slope.cpu(), (right - x).flatten(1)).min() > 0.5


def test_batches_follow_the_memory_that_is_free(monkeypatch):
    monkeypatch.setattr(SIM, "memory", SIM.live + 2**25)
    trial = Trial(torch.zeros(2, 3, 32, 32, device="sim"))
    roomy = trial.fitting_batch()
    taken = torch.zeros(3 * 2**21, device="sim")
    assert trial.fitting_batch() <= roomy / 2 and taken.numel()


def test_training_and_reading_ahead(tmp_path, monkeypatch):
    data = write_colours(tmp_path / "data", ["blue", "green", "red"], 8)
    aims = {"against": "blur", "adversarial": "fgsm", "eps": 0.01, "device": "sim"}
    model = brittle.train(data, "mlp", out=tmp_path / "m", size=6, epochs=8, **aims)
    assert model.home().type == "sim" and "100.0% right" in model.summary

    read, threads = readers.FileReader.read, []
    monkeypatch.setattr(
        readers.FileReader,
        "read",
        lambda *given: threads.append(threading.current_thread()) or read(*given),
    )
    options = {"eps": 0.1, "attack": "fgsm", "batch_size": 1, "pointwise": True}
    ahead = brittle.evaluate(model, data, **options)
    assert set(threads) != {threading.main_thread()}
    assert ahead.curve == brittle.evaluate(tmp_path / "m", data, device="cpu", **options).curve
