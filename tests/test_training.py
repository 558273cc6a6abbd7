import json

import pytest
import torch
from helpers import codes, write_colours

import brittle
from brittle import BrittleError
from brittle.training import loop, muon, watch


def record(folder):
    return json.loads((folder / "model.json").read_text())["training"]


def test_a_head_leaves_the_backbone_alone_and_loads_without_the_network(
    resnet, colours, tmp_path, monkeypatch
):
    trained = brittle.train(colours.data, resnet, out=tmp_path, size=64).net.state_dict()
    for key, value in brittle.load_model(resnet).net.state_dict().items():
        assert key.startswith("fc.") or torch.equal(value, trained[key])
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    result = brittle.evaluate(tmp_path, colours.data, eps=0)
    assert result.accuracy(0) == 1 and result.run.model.classes == ["blue", "green", "red"]


def test_fine_tuning_moves_the_backbone(resnet, colours, tmp_path):
    tuned = brittle.train(colours.data, resnet, out=tmp_path, size=32, fine_tune=True, epochs=1)
    assert not torch.equal(tuned.net.conv1.weight, brittle.load_model(resnet).net.conv1.weight)


def test_the_resnet_learns_from_scratch(colours, tmp_path):
    brittle.train(colours.data, "cifar-resnet", out=tmp_path, epochs=12, batch_size=12)
    assert record(tmp_path)["accuracy"] > 0.9


def test_evaluating_the_training_data_uses_the_held_out_part(colours):
    result = brittle.evaluate(colours.model, colours.data, eps=0)
    assert result.curve[0].total == record(colours.model)["held_out"] == 12
    assert "held-out" in repr(result) and not result.findings
    assert sorted(image.label for image in result.run.images) == [0] * 4 + [1] * 4 + [2] * 4


def test_the_datas_own_split_is_respected(tmp_path):
    write_colours(tmp_path / "data/train", ["2", "10"], 6)
    write_colours(tmp_path / "data/validation", ["10"], 3)
    model = brittle.train(tmp_path / "data", "mlp", out=tmp_path / "m", epochs=1)
    assert (record(tmp_path / "m")["images"], record(tmp_path / "m")["held_out"]) == (12, 3)
    assert model.classes == ["2", "10"]
    assert "trained-on" in codes(brittle.evaluate(tmp_path / "m", tmp_path / "data/train", eps=0))


def test_a_competitions_unlabelled_test_folder_is_not_a_held_out_set(tmp_path):
    write_colours(tmp_path / "data/train", ["a", "b"], 4)
    write_colours(tmp_path / "data", ["test"], 5)
    brittle.train(tmp_path / "data", "mlp", out=tmp_path / "m", epochs=1)
    assert record(tmp_path / "m")["held_out"] == 2
    with pytest.raises(BrittleError, match="no labels"):
        brittle.train(
            write_colours(tmp_path / "flat", ["train", "test"], 4), "mlp", out=tmp_path / "n"
        )


def test_training_resumes_to_the_same_weights(digits_file, tmp_path, monkeypatch):
    options, epoch = {"model": "mlp", "epochs": 3}, loop.Trainer._epoch
    whole = brittle.train(digits_file, out=tmp_path / "whole", **options)

    def stopping(self, shared, number, update):
        if number == 2:
            raise KeyboardInterrupt
        epoch(self, shared, number, update)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(loop.Trainer, "_epoch", stopping)
        brittle.train(digits_file, out=tmp_path / "m", **options)
    with pytest.raises(BrittleError, match="unfinished"):
        brittle.load_model(tmp_path / "m")
    with pytest.raises(BrittleError, match="differs in: seed"):
        brittle.train(digits_file, out=tmp_path / "m", seed=1, **options)
    assert brittle.train(digits_file, out=tmp_path / "m", **options).digest() == whole.digest()


@pytest.mark.parametrize("attack", ["pgd:steps=3", "fgsm"])
def test_adversarial_training_hardens(digits, digits_file, tmp_path, attack):
    options = {"model": "mlp", "epochs": 6, "batch_size": 64}
    plain = brittle.train(digits_file, out=tmp_path / "plain", **options)
    hard = brittle.train(
        digits_file, out=tmp_path / "hard", adversarial=attack, eps=0.12, **options
    )
    before, after = (
        brittle.evaluate(m, digits_file, eps=0.1, limit=100, effort="quick") for m in (plain, hard)
    )
    assert brittle.compare(before, after).differences[-1].interval[0] > 0.15


def test_catastrophic_overfitting_stops_training_and_keeps_the_best(
    colours, cli, tmp_path, monkeypatch
):
    scores = iter([(0.5, 0.55), (0.6, 0.65), (0.01, 0.95), (0.9, 0.9)])
    seen = []

    def measure(self, learner, batch_size):
        seen.append(learner.model.digest())
        return dict(zip(("attacked", "one step"), next(scores), strict=True))

    monkeypatch.setattr(watch.Watch, "measure", measure)
    monkeypatch.setattr(watch.Watch, "epochs_between", lambda *_: 1)
    options = ["--model", "mlp", "--adversarial", "fgsm", "--eps", 0.1, "--epochs", 5]
    assert "catastrophic overfitting" in cli("train", colours.data, *options, "--out", tmp_path).out
    assert len(seen) == 3 and brittle.load_model(tmp_path).digest() == seen[1] != seen[2]


@pytest.mark.parametrize("least_to_set_aside", [10, 2000])
def test_held_out_images_have_no_say_in_the_weights(tmp_path, monkeypatch, least_to_set_aside):
    monkeypatch.setattr(watch, "_LEAST_TO_SET_ASIDE", least_to_set_aside)
    options = {"model": "mlp", "size": 8, "adversarial": "fgsm", "eps": 0.02, "epochs": 6}
    digests = set()
    for names in (["a", "b"], ["b", "a"]):  # the second has every held-out label wrong
        data = tmp_path / names[0]
        write_colours(data / "train", ["a", "b"], 24)
        write_colours(data / "val", names, 30)
        digests.add(brittle.train(data, out=data / ".model", **options).digest())
        assert record(data / ".model")["log"]
    assert len(digests) == 1


def test_a_head_learns_everyday_changes_on_the_frozen_backbone(resnet, colours, tmp_path):
    plain = brittle.train(colours.data, resnet, out=tmp_path / "plain", size=32)
    steady = brittle.train(colours.data, tmp_path / "plain", out=tmp_path / "m", against="Darker")
    for key, value in plain.net.state_dict().items():
        assert torch.equal(value, steady.net.state_dict()[key]) != key.startswith("fc.")
    clean, darker = record(tmp_path / "m")["scores"]
    assert darker["before"] < darker["after"] and clean["after"] > 10
    result = brittle.evaluate(steady, colours.data, change="darker", eps=0.75, pointwise=True)
    assert result.accuracy(0.75) == darker["after"] / 12


@pytest.mark.parametrize("shape", [(12, 300), (40, 12), (16, 16)])
def test_muon_steps_equally_far_in_every_direction(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    way = muon.orthogonalised(left * torch.logspace(0, -1.5, min(shape)) @ right)
    lengths = left.T @ way @ right.T
    assert torch.allclose(lengths, lengths.diag().diag(), atol=1e-2)
    assert lengths.diag().min() > 0.6 and lengths.diag().max() < 1.25


def test_tensors_can_be_trained_on(digits, tmp_path):
    model = brittle.train(digits.data, "mlp", out=tmp_path, epochs=20)
    assert (model(digits.x).argmax(1) == digits.y).float().mean() > 0.7
