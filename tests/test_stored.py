"""What a release has written opens in every later one.

Release 0.1.0 made trained-1, evaluate-1, attack-1 and patch-1 from the synthetic pictures of
`helpers.write_colours`, eight of each colour. Release 0.2.0 made check-1 from them, and trained-2,
of format 2, with tiny.py.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import brittle

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("sample", ["run-1", "evaluate-1", "attack-1", "patch-1"])
def test_a_run_of_format_1_opens_whole(tmp_path, sample):
    result = brittle.load(shutil.copytree(STORED / sample, tmp_path / "run"))
    stored = json.loads((result.folder / "result.json").read_text())
    for point in stored["curve"]:
        assert result.accuracy(point["eps"]) == point["correct"] / point["total"]
    assert result.run.model_dump(mode="json", exclude_unset=True) == stored
    page = result.report().read_text()
    assert "How easily" in page
    assert sample == "run-1" or "data:image/" in page  # that one is kept without its pixels
    assert len(result.distances) == len(stored["images"])


@pytest.mark.parametrize("sample", ["evaluate-1", "attack-1"])
def test_saved_images_of_format_1_still_fool_their_model(sample):
    checked = brittle.verify(STORED / sample, STORED / "trained-1")
    assert checked.valid == len(checked.files) > 0 and checked.same_model


def test_a_check_of_format_1_opens_whole(tmp_path):
    checked = brittle.load(shutil.copytree(STORED / "check-1", tmp_path / "check"))
    assert len(checked.rows) == 17 and [v.status for v in checked.verdicts] == ["pass"] * 12
    for row in checked.rows.values():
        stored = json.loads((row.folder / "result.json").read_text())
        assert row.run.model_dump(mode="json", exclude_unset=True) == stored
    assert checked.accuracy("blur:mild") == 1 and "fit to ship" in checked.report().read_text()


def test_kept_examples_of_format_1_still_fool_their_model():
    result, model = brittle.load(STORED / "evaluate-1"), brittle.load_model(STORED / "trained-1")
    labels = torch.tensor([image.label for image in result.run.images])
    assert model.classes == ["blue", "green", "red"] and len(model.trained_on) > 0
    assert result.distances.isfinite().any()
    wrong = model.cpu()(result.adversarials()).argmax(1) != labels
    assert torch.equal(wrong, result.distances.isfinite())


@pytest.mark.parametrize("architecture", ["mlp", "small-cnn", "cifar-resnet"])
def test_a_model_of_format_1_opens(tmp_path, architecture):
    card = json.loads((STORED / "model-1/model.json").read_text()) | {"architecture": architecture}
    shapes = json.loads((STORED / "model-1/weight-shapes.json").read_text())[architecture]
    (tmp_path / "model.json").write_text(json.dumps(card))
    save_file(
        {key: torch.ones(shape) for key, shape in shapes.items()}, tmp_path / "model.safetensors"
    )
    model = brittle.load_model(tmp_path).cpu()
    assert model(torch.zeros(2, 1, 28, 28)).shape == (2, 10) and model.classes == card["classes"]


def test_a_model_of_format_2_opens_beside_its_factory(monkeypatch):
    monkeypatch.chdir(STORED)
    model = brittle.load_model("trained-2").cpu()
    assert model.classes == ["blue", "green", "red"] and model.bounds == (-1, 1)
    pure = torch.eye(3)[:, :, None, None].expand(3, 3, 4, 4) / 2
    assert model(pure).argmax(1).tolist() == [2, 1, 0] and len(model.trained_on) == 18


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "result.json").write_text('{"format": 99}')
    with pytest.raises(brittle.BrittleError, match="Upgrade"):
        brittle.load(tmp_path)
