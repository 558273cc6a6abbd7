"""Every form of MODEL, each against its publisher's own pipeline where there is one."""

import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import save_file
from skimage.data import chelsea
from torch import nn

import brittle
from brittle import BrittleError

FACTORY = """
from torch import nn
from sys import exit as leave
def build():
    features = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(4, 3))
"""


@pytest.fixture
def cat():
    return Image.fromarray(chelsea())


def logits(model, picture):
    with torch.no_grad():
        output = model.cpu()(model.preprocessing(picture)[None] / 255)
    return getattr(output, "logits", output)


@pytest.fixture
def factory(tmp_path):
    (tmp_path / "net.py").write_text(FACTORY)
    return f"{tmp_path / 'net.py'}:build"


def test_timm_brings_its_preprocessing_and_names(resnet, cat):
    ours, theirs = brittle.load_model(resnet), timm.create_model(resnet[5:], pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    for picture in (cat, cat.rotate(90, expand=True), cat.resize((301, 97))):
        assert torch.allclose(logits(ours, picture), theirs(transform(picture)[None]), atol=1e-4)
    assert "cat" in ours.classes[logits(ours, cat).argmax()]


def test_wordnet_folders_need_no_flags_and_a_bare_timm_module_is_normalised(resnet, cat, tmp_path):
    (tmp_path / "n02124075").mkdir()
    cat.save(tmp_path / "n02124075/cat.png")
    bare = timm.create_model(resnet[5:], pretrained=True)
    first, second = (brittle.evaluate(m, tmp_path, eps=0).run.images[0] for m in (resnet, bare))
    assert first.label == 285 and first == second


def test_torchvision_brings_its_preprocessing_and_names(cat, tmp_path):
    theirs = torchvision.models.squeezenet1_1().eval()
    save_file(theirs.state_dict(), tmp_path / "w.safetensors")
    ours = brittle.load_model("torchvision:squeezenet1_1", weights=tmp_path / "w.safetensors")
    transform = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    assert torch.allclose(logits(ours, cat), theirs(transform(cat)[None]), atol=1e-5)
    assert ours.classes[1] == "goldfish"


@pytest.mark.parametrize(
    "processor",
    [
        lambda: transformers.ViTImageProcessor(size={"height": 32, "width": 32}),
        lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875),
        lambda: transformers.BitImageProcessor(size={"shortest_edge": 37}, crop_size=32),
    ],
)
def test_hugging_face_brings_its_preprocessing_and_names(cat, tmp_path, processor):
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    config = transformers.ViTConfig(image_size=32, patch_size=8, id2label={0: "a", 1: "b"}, **sizes)
    theirs, processor = transformers.ViTForImageClassification(config).eval(), processor()
    theirs.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
    ours = brittle.load_model(f"hf:{tmp_path}")
    assert torch.allclose(
        logits(ours, cat), theirs(**processor(cat, return_tensors="pt")).logits, atol=1e-3
    )
    cat.save(tmp_path / "cat.png")
    result = brittle.evaluate(ours, tmp_path / "cat.png", effort="quick")
    assert result.run.provenance.backwards > 5 and result.run.model.classes == ["a", "b"]


def test_a_factory_takes_flags_for_what_it_cannot_say(factory, colours, cli, tmp_path):
    flags = [
        "--size",
        "8x12",
        "--mean",
        "0.5,0.4,0.3",
        "--std",
        "0.2,0.2,0.2",
        "--classes",
        "red,green,blue",
    ]
    assert (
        cli("evaluate", factory, colours.data, *flags, "--eps", 0, "--out", tmp_path / "r").code
        == 0
    )
    run = brittle.load(tmp_path / "r").run
    assert run.model.input_shape == [3, 8, 12] and run.images[0].label == 2


def test_photos_of_many_sizes_need_a_size(factory, cat, tmp_path):
    cat.save(tmp_path / "a.png"), cat.resize((50, 50)).save(tmp_path / "b.png")
    with pytest.raises(BrittleError, match=r"a\.png is 300 × 451.*--size"):
        brittle.evaluate(factory, tmp_path, eps=0)


def test_weights_load_strictly(factory, tmp_path):
    state = {key: value + 1 for key, value in brittle.load_model(factory).net.state_dict().items()}
    torch.save(
        {"state_dict": {f"module.{k}": v for k, v in state.items()}, "epoch": 3}, tmp_path / "w.pt"
    )
    loaded = brittle.load_model(factory, weights=tmp_path / "w.pt")
    assert torch.equal(loaded.net[0].weight, state["0.weight"])
    state["extra"], state["4.bias"] = state.pop("0.bias"), torch.zeros(9)
    save_file(state, tmp_path / "w.safetensors")
    with pytest.raises(
        BrittleError, match=r"missing: 0\.bias; unexpected: extra; of another shape: 4\.bias"
    ):
        brittle.load_model(factory, weights=tmp_path / "w.safetensors")


def test_a_pickled_model_needs_leave(factory, tmp_path):
    torch.save(net := brittle.load_model(factory).net, tmp_path / "whole.pt")
    with pytest.raises(BrittleError, match=r"run any code.*--allow-pickle"):
        brittle.load_model(tmp_path / "whole.pt")
    assert torch.equal(
        brittle.load_model(tmp_path / "whole.pt", allow_pickle=True).net[0].weight, net[0].weight
    )
    torch.save(net.state_dict(), tmp_path / "state.pt")
    with pytest.raises(BrittleError, match="no architecture"):
        brittle.load_model(tmp_path / "state.pt")


@pytest.mark.parametrize(("count", "dynamic"), [(5, False), (12, False), (5, True)])
def test_an_exported_graph_takes_any_batch(linear, tmp_path, count, dynamic):
    shapes = [{0: torch.export.Dim("batch")}] if dynamic else None
    model = nn.Sequential(linear.model, nn.Softmax(1))
    program = torch.export.export(model, (linear.x[:count],), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "m.pt2")
    result = brittle.evaluate(str(tmp_path / "m.pt2"), linear.data, eps=0.04)
    assert result.curve[0].correct == (linear.exact("linf") > 0.04).sum() and not result.findings


def test_a_graph_exported_in_train_mode_is_refused(linear, tmp_path):
    program = torch.export.export(nn.Sequential(linear.model, nn.Dropout()), (linear.x,))
    torch.export.save(program, tmp_path / "m.pt2")
    with pytest.raises(BrittleError, match="train mode"):
        brittle.load_model(tmp_path / "m.pt2")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("timm:resnet81", "Did you mean.*resnet18"),
        ("torchvision:resnet81", "Did you mean.*resnet18"),
        ("resnet18", "timm:NAME"),
        ("{}/net.py:biuld", "Did you mean 'build'"),
        ("{}/net.py:nn", "failed"),
        ("{}/net.py:leave", "SystemExit"),
        ("{}", "no model.json"),
    ],
)
def test_a_model_that_cannot_be_found_says_what_would_work(factory, tmp_path, spec, message):
    with pytest.raises(BrittleError, match=message):
        brittle.load_model(spec.format(tmp_path))
