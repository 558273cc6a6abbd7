import json

import pytest
import torch
from helpers import codes, write_colours

import brittle
from brittle import BrittleError
from brittle.training import loop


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
    brittle.train(colours.data, "cifar-resnet", out=tmp_path, epochs=8, batch_size=12)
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

    def measure(self):
        seen.append(self.model.digest())
        return dict(zip(("attacked", "one step"), next(scores), strict=True), accuracy=0.9)

    monkeypatch.setattr(loop.Trainer, "_measure", measure)
    options = ["--model", "mlp", "--adversarial", "fgsm", "--eps", 0.1, "--epochs", 4]
    assert "catastrophic overfitting" in cli("train", colours.data, *options, "--out", tmp_path).out
    assert len(seen) == 3 and brittle.load_model(tmp_path).digest() == seen[1] != seen[2]


def test_tensors_can_be_trained_on(digits, tmp_path):
    model = brittle.train(digits.data, "mlp", out=tmp_path, epochs=20)
    assert (model(digits.x).argmax(1) == digits.y).float().mean() > 0.7
