"""Less usual models of each publisher, against the logits of its own pipeline."""

import json

import pytest
import timm
import torch
import torchvision
import transformers as hf
from PIL import Image
from safetensors.torch import save_file
from skimage.data import chelsea
from torch import nn
from torchvision.models.vision_transformer import VisionTransformer, interpolate_embeddings

import brittle
from brittle import BrittleError

CAT = Image.fromarray(chelsea())
LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VIT = LAYERS | {"intermediate_size": 16, "image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def assert_same(ours, expected, picture=CAT):
    with torch.no_grad():
        output = ours.cpu()(ours.preprocessing(picture)[None] / 255)
    difference = getattr(output, "logits", output) - expected
    assert difference.abs().max() < 5e-3 * expected.abs().max()  # resizers round differently


def trained(net):
    """Fresh heads are often zero, and fresh layers too small for the input to matter."""
    for parameter in net.parameters():
        if parameter.ndim > 1:
            nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
    return net.eval()


def through_timm(net, **changes):
    config = timm.data.resolve_model_data_config(net) | changes
    return net(timm.data.create_transform(**config)(CAT)[None])


def as_checkpoint(net, folder):
    state = {f"net.{key}": value for key, value in net.state_dict().items()}
    torch.save({"state_dict": state}, folder / "last.ckpt")
    return folder / "last.ckpt"


def as_timm_folder(net, folder, **changes):
    save_file(net.state_dict(), folder / "model.safetensors")
    config = {"architecture": net.pretrained_cfg["architecture"], "num_classes": net.num_classes}
    config["pretrained_cfg"] = net.pretrained_cfg | changes
    (folder / "config.json").write_text(json.dumps(config))
    return f"timm:local-dir:{folder}"


def as_hf_folder(net, processor, folder):
    net.save_pretrained(folder), processor.save_pretrained(folder)
    return f"hf:{folder}"


def test_transformers_prints_no_bar_of_its_own(tmp_path, capsys):
    name = as_hf_folder(small_vit(), hf.ViTImageProcessor(size=SQUARE), tmp_path)
    capsys.readouterr()
    brittle.load_model(name)
    assert capsys.readouterr() == ("", "") and hf.logging.is_progress_bar_enabled()


def through_hf(net, processor, picture=CAT, **options):
    return net(**processor(picture, return_tensors="pt"), **options).logits


def small_vit(**changes):
    return trained(hf.ViTForImageClassification(hf.ViTConfig(**VIT | changes)))


@pytest.mark.parametrize(("sides", "channels"), [((64, 64), 1), ((64, 96), 3)])
def test_a_bare_timm_model_keeps_the_input_it_was_built_for(tmp_path, sides, channels):
    net = trained(timm.create_model("test_vit", img_size=sides, in_chans=channels))
    CAT.save(tmp_path / "cat.png")
    run = brittle.evaluate(net, tmp_path / "cat.png", eps=0).run
    assert run.model.input_shape == [channels, *sides]


def test_timm_folder_with_names_by_index_and_a_crop_that_pads(tmp_path):
    net = trained(timm.create_model("test_resnet", num_classes=3))
    spec = as_timm_folder(net, tmp_path, crop_pct=1.15, label_names={"2": "dog", "0": "cat"})
    ours = brittle.load_model(spec)
    assert ours.classes == ["cat", "1", "dog"] and str(tmp_path) not in ours.name
    assert_same(ours, through_timm(net, crop_pct=1.15))


@pytest.mark.parametrize("changes", [{"input_size": (3, 64, 80)}, {"crop_pct": 1.7}])
def test_timm_pixels_for_oblong_inputs_and_wide_borders(tmp_path, changes):
    net = timm.create_model("test_resnet")
    ours = brittle.load_model(as_timm_folder(net, tmp_path, **changes))
    config = timm.data.resolve_model_data_config(net) | changes
    theirs = timm.data.create_transform(**config, normalize=False)
    for picture in (CAT, CAT.rotate(90, expand=True), CAT.resize((301, 297))):
        assert torch.equal(ours.preprocessing(picture), theirs(picture))


@pytest.mark.parametrize("name", ["deit_tiny_distilled_patch16_224", "levit_128s"])
def test_timm_distilled_heads_take_the_class_count_of_the_weights(tmp_path, name):
    net = trained(timm.create_model(name, num_classes=5))
    ours = brittle.load_model(f"timm:{name}", weights=as_checkpoint(net, tmp_path))
    assert_same(ours, through_timm(net))


def test_timm_weights_show_their_channels(tmp_path):
    net = trained(timm.create_model("test_resnet", num_classes=5, in_chans=1))
    ours = brittle.load_model("timm:test_resnet", weights=as_checkpoint(net, tmp_path))
    assert ours.preprocessing.channels == 1 and ours.cpu()(torch.rand(1, 1, 32, 32)).shape == (1, 5)


def test_a_timm_transformer_takes_another_size(tmp_path):
    spec = as_timm_folder(net := trained(timm.create_model("test_vit2", num_classes=4)), tmp_path)
    small = timm.create_model(spec[5:], pretrained=True, img_size=64).eval()
    expected = through_timm(small, input_size=(3, 64, 64), crop_pct=1.0)
    assert_same(brittle.load_model(spec, size=64), expected)
    for source in (net, small):
        weights = as_checkpoint(source, tmp_path)
        assert_same(brittle.load_model("timm:test_vit2", weights=weights, size=64), expected)
    with pytest.raises(BrittleError, match=r"pos_embed.*--size"):
        brittle.load_model("timm:test_vit2", weights=weights)


def test_a_torchvision_transformer_takes_another_size(tmp_path, monkeypatch):
    def small(num_classes, image_size):  # the real one has 88 million weights
        return VisionTransformer(image_size, 32, 1, 2, 16, 16, num_classes=num_classes)

    monkeypatch.setattr(torchvision.models, "get_model", lambda name, **options: small(**options))
    net, resized = trained(small(4, 224)), small(4, 64).eval()
    resized.load_state_dict(interpolate_embeddings(64, 32, net.state_dict()))
    transform = torchvision.models.ViT_B_32_Weights.DEFAULT.transforms(crop_size=64, resize_size=64)
    for source in (net, resized):
        weights = as_checkpoint(source, tmp_path)
        ours = brittle.load_model("torchvision:vit_b_32", weights=weights, size=64)
        assert_same(ours, resized(transform(CAT)[None]))
    with pytest.raises(BrittleError, match=r"cannot take 70 × 70.*divisible"):
        brittle.load_model("torchvision:vit_b_32", weights=weights, size=70)


@pytest.mark.parametrize(
    ("version", "auxiliary", "rescales"),
    [("", True, False), (".IMAGENET1K_V1", False, True), (".scratch",) + 2 * (False,)],
)
def test_googlenet_scales_its_input_as_in_training(tmp_path, version, auxiliary, rescales):
    net = trained(torchvision.models.GoogLeNet(5, auxiliary, rescales, init_weights=False))
    weights = as_checkpoint(net, tmp_path)
    if not auxiliary:
        with pytest.raises(BrittleError, match="does not show how its input was scaled"):
            brittle.load_model("torchvision:googlenet", weights=weights)
    ours = brittle.load_model(f"torchvision:googlenet{version}", weights=weights)
    assert_same(ours, net(torchvision.models.GoogLeNet_Weights.DEFAULT.transforms()(CAT)[None]))
    assert ours.name.endswith(".IMAGENET1K_V1" if rescales else ".scratch")


def test_inception_weights_do_not_show_how_the_input_was_scaled(tmp_path):
    net = torchvision.models.Inception3(5, transform_input=True, init_weights=False)
    weights = as_checkpoint(net, tmp_path)
    with pytest.raises(BrittleError, match=r"inception_v3\.IMAGENET1K_V1.*inception_v3\.scratch"):
        brittle.load_model("torchvision:inception_v3", weights=weights)
    ours = brittle.load_model("torchvision:inception_v3.IMAGENET1K_V1", weights=weights)
    assert ours.net.transform_input


def test_hugging_face_checkpoints_load_in_float32(tmp_path):
    net, processor = small_vit().bfloat16(), hf.ViTImageProcessor(size=SQUARE)
    ours = brittle.load_model(as_hf_folder(net, processor, tmp_path))
    assert {parameter.dtype for parameter in ours.parameters()} == {torch.float32}
    assert_same(ours, through_hf(net.float(), processor))
    assert ours.name == f"hf:{tmp_path.name}"


@pytest.mark.parametrize(
    ("family", "extra"), [("ViT", {}), ("Dinov2", {"use_swiglu_ffn": True}), ("Beit", {})]
)
def test_a_file_from_save_pretrained_loads_as_weights(tmp_path, family, extra):
    def build(**changes):
        config = getattr(hf, f"{family}Config")(**VIT | extra | changes)
        return trained(getattr(hf, f"{family}ForImageClassification")(config))

    processor, net = hf.ViTImageProcessor(size=SQUARE), build(num_labels=5)
    base = as_hf_folder(build(), processor, tmp_path / "base")
    net.save_pretrained(tmp_path / "tuned")
    (tmp_path / "net.py").write_text(
        f"import transformers as hf\nnet = hf.{family}ForImageClassification("
        f"hf.{family}Config(**{VIT | extra}, num_labels=5))"
    )
    weights = tmp_path / "tuned/model.safetensors"
    flags = {"size": 32, "resize": "32x32", "mean": 0.5, "std": 0.5}
    for spec, options in ((base, {}), (f"{tmp_path}/net.py:net", flags)):
        assert_same(
            brittle.load_model(spec, weights=weights, **options), through_hf(net, processor)
        )
    build(num_hidden_layers=2).save_pretrained(tmp_path / "tuned")
    with pytest.raises(BrittleError, match=r"unexpected: .*layer\.1"):
        brittle.load_model(base, weights=weights)


def test_a_timm_model_through_hugging_face_keeps_its_own_settings(tmp_path):
    net = trained(timm.create_model("test_resnet", num_classes=3))
    as_timm_folder(net, tmp_path, crop_pct=0.7)
    config = json.loads((tmp_path / "config.json").read_text())
    config["label_names"] = {"1": "b", "0": "a", "2": "c"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    ours = brittle.load_model(f"hf:{tmp_path}")
    assert_same(ours, through_timm(net, crop_pct=0.7))
    assert ours.classes == ["a", "b", "c"]
    for prefix in ("", "timm_model."):
        save_file(
            {prefix + key: value for key, value in net.state_dict().items()},
            tmp_path / "own.safetensors",
        )
        again = brittle.load_model(f"hf:{tmp_path}", weights=tmp_path / "own.safetensors")
        assert again.digest() == ours.digest()


def test_a_hugging_face_transformer_takes_another_size(tmp_path):
    spec = as_hf_folder(net := small_vit(), hf.ViTImageProcessor(size=SQUARE), tmp_path)
    larger = hf.ViTImageProcessor(size={"height": 48, "width": 48})
    expected = through_hf(net, larger, interpolate_pos_encoding=True)
    assert_same(brittle.load_model(spec, size=48, resize="48x48"), expected)
    weights = as_checkpoint(net := small_vit(image_size=48), tmp_path)
    ours = brittle.load_model(spec, weights=weights, size=48, resize="48x48")
    assert_same(ours, through_hf(net, larger))


def test_hugging_face_distilled_heads_take_the_class_count_of_the_weights(tmp_path):
    base, net = (
        trained(hf.DeiTForImageClassificationWithTeacher(hf.DeiTConfig(**VIT, num_labels=count)))
        for count in (3, 5)
    )
    processor = hf.DeiTImageProcessor(size={"height": 36, "width": 36}, crop_size=SQUARE)
    spec = as_hf_folder(base, processor, tmp_path)
    ours = brittle.load_model(spec, weights=as_checkpoint(net, tmp_path))
    assert_same(ours, through_hf(net, processor))
    assert ours.classes is None


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("EfficientNet", {"size": SQUARE}),
        ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("EfficientNet", {"size": SQUARE, "include_top": False, "resample": 0}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": SQUARE}),
        ("Levit", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}),
        ("PoolFormer", {"size": {"shortest_edge": 32}, "crop_size": SQUARE}),
    ],
)
def test_processors_with_rules_of_their_own(tmp_path, family, settings):
    net, processor = small_vit(), getattr(hf, f"{family}ImageProcessor")(**settings)
    ours = brittle.load_model(as_hf_folder(net, processor, tmp_path))
    assert_same(ours, through_hf(net, processor))


def test_siglip2_takes_patches(tmp_path):
    vision = LAYERS | {"intermediate_size": 16, "patch_size": 8, "num_patches": 16}
    net = trained(hf.Siglip2ForImageClassification(hf.Siglip2Config(vision_config=vision)))
    processor = hf.Siglip2ImageProcessor(patch_size=8, max_num_patches=26)
    spec, square = as_hf_folder(net, processor, tmp_path), CAT.crop((0, 0, 300, 300))
    assert_same(ours := brittle.load_model(spec), through_hf(net, processor, square), square)
    assert "squashed to 40 × 40" in ours.notes[0]
    ours = brittle.load_model(spec, size="32x48", resize="32x48")
    assert_same(ours, through_hf(net, processor))
    with pytest.raises(BrittleError, match="multiples of 8"):
        brittle.load_model(spec, size=30)
