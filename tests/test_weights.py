"""Files of weights as people save them: what loads, what is refused, and why."""

import argparse
import runpy
from collections import defaultdict

import numpy as np
import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

import brittle
from brittle import BrittleError

FACTORIES = """
from torch import nn
def build():
    features = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3))
def tied():
    net = build()
    net[5].weight = net[4].weight
    return net
"""
X = torch.linspace(0, 1, 384).view(2, 3, 8, 8)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "net.py").write_text(FACTORIES)
    return tmp_path / "net.py"


@pytest.fixture
def trained(file):
    """Makes networks whose weights differ from a fresh one's."""

    def make(factory="build"):
        net = runpy.run_path(file)[factory]().eval()
        for parameter in net.parameters():
            nn.init.normal_(parameter)
        return net

    return make


@pytest.fixture
def load(file, tmp_path):
    def saved_and_loaded(content, part="", factory="build"):
        torch.save(content, tmp_path / "last.ckpt")
        return brittle.load_model(f"{file}:{factory}", weights=f"{tmp_path}/last.ckpt{part}").cpu()

    return saved_and_loaded


def under(prefix, net):
    return {prefix + key: value for key, value in net.state_dict().items()}


class Leaves:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("prefix", ["", "model.", "backbone.", "module.net._orig_mod."])
def test_a_lightning_checkpoint_loads(trained, load, tmp_path, prefix):
    net = trained()
    extras = ["criterion.weight", "ce.weight", "loss_fn.pos_weight", "val_acc.total", "m.tp"]
    settings = {"args": argparse.Namespace(lr=0.1), "root": tmp_path, "best": np.float64(1)}
    checkpoint = {
        "state_dict": under(prefix, net) | dict.fromkeys(extras, torch.ones(3)),
        "hyper_parameters": settings | {"seen": defaultdict(list, a=[1])},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(4, 4)}}}],
        "callbacks": {"ModelCheckpoint": {"best_model_score": torch.tensor(0.3)}},
    }
    assert torch.equal(load(checkpoint)(X), net(X))


def test_objects_beside_the_weights_are_not_run(trained, load, tmp_path):
    net = trained()
    loaded = load({"model": net.state_dict(), "hook": Leaves(tmp_path / "ran")})
    assert torch.equal(loaded(X), net(X)) and not (tmp_path / "ran").exists()
    with pytest.raises(BrittleError, match="--allow-pickle"):
        load({"model": net, "ema": net.state_dict()})


@pytest.mark.parametrize("extra", ["model.7.weight", "head.weight", "metric_fc.weight", "mean"])
def test_weights_of_a_larger_model_are_refused(trained, load, extra):
    with pytest.raises(BrittleError, match=extra.removeprefix("model.")):
        load({"state_dict": under("model.", trained()) | {extra: torch.ones(3, 3)}})


def test_the_user_may_leave_out_what_is_beside_the_network(trained, load):
    net = trained()
    checkpoint = {"model": net.state_dict(), "head": nn.Linear(3, 2).state_dict()}
    with pytest.raises(BrittleError, match=r"head\.weight.*last\.ckpt:model"):
        load(checkpoint)
    assert torch.equal(load(checkpoint, ":model")(X), net(X))
    with pytest.raises(BrittleError, match="no part 'nodel'"):
        load(checkpoint, ":nodel")


@pytest.mark.parametrize(
    ("arrange", "parts"),
    [
        (lambda a, b: {"model": under("", a), "ema": under("module.", b)}, (":model", ":ema")),
        (lambda a, b: {"state_dict": under("s.", a) | under("t.", b)}, (":s", ":state_dict.t")),
        (lambda a, b: under("", a) | under("ema.", b), (":", ":ema")),
    ],
)
def test_of_two_sets_of_weights_the_user_chooses(trained, load, arrange, parts):
    nets = trained(), trained()
    with pytest.raises(BrittleError, match=r"2 different sets.*last\.ckpt:"):
        load(arrange(*nets))
    for net, part in zip(nets, parts, strict=True):
        assert torch.equal(load(arrange(*nets), part)(X), net(X))
    assert torch.equal(load(arrange(nets[0], nets[0]))(X), nets[0](X))


def test_tied_weights_load_only_into_a_model_that_ties_them(trained, load, file, tmp_path):
    save_model(net := trained("tied"), weights := str(tmp_path / "w.safetensors"))
    assert torch.equal(brittle.load_model(f"{file}:tied", weights=weights).cpu()(X), net(X))
    with pytest.raises(BrittleError, match=r"missing: 5\.weight"):
        brittle.load_model(f"{file}:build", weights=weights)
    with pytest.raises(BrittleError, match=r"tied in the model but not in the file: 5\.weight"):
        load(trained().state_dict(), factory="tied")


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"\x08\x08\x12\x07pytorch", "export it again|MODEL itself can be an .onnx"),
        ("m.keras", b"PK\x03\x04", "Keras.*FILE.py:FUNCTION"),
        ("m.bin", b"\x89HDF\r\n\x1a\n", "Keras.*FILE.py:FUNCTION"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite.*FILE.py:FUNCTION"),
        ("m.safetensors", POINTER, "Git LFS pointer.*git lfs pull"),
        ("m.pt2", POINTER, "Git LFS pointer"),
        ("m.pt", b"<html>", "damaged"),
    ],
)
def test_other_files_are_named_for_what_they_are(file, tmp_path, name, content, message):
    (path := tmp_path / name).write_bytes(content)
    with pytest.raises(BrittleError, match=message):
        brittle.load_model(path)
    with pytest.raises(BrittleError, match=message):
        brittle.load_model(f"{file}:build", weights=path, allow_pickle=True)


def test_a_state_dict_loads_under_any_ending(trained, file, tmp_path):
    torch.save((net := trained()).state_dict(), tmp_path / "w.h5")
    loaded = brittle.load_model(f"{file}:build", weights=tmp_path / "w.h5")
    assert torch.equal(loaded.cpu()(X), net(X))


def test_the_name_is_fit_to_share_and_the_recipe_works_anywhere(trained, file, tmp_path):
    save_file(trained().state_dict(), tmp_path / "w.safetensors")
    model = brittle.load_model(f"{file}:build", weights=tmp_path / "w.safetensors")
    assert model.name == "net.py:build" and model.recipe["model"] == f"{file.resolve()}:build"
