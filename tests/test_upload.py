"""`through=`: examples are judged here by Pillow and the model alone."""

import io

import pytest
import torch
from helpers import Wrapped, bend, codes, size
from PIL import Image
from skimage.data import chelsea
from torchvision.transforms.v2 import functional as T

import brittle
from brittle.threats.smooth_jpeg import smooth_jpeg
from brittle.threats.upload import Upload


def uploaded(images, quality, side=None):
    def again(levels):
        picture = original = T.to_pil_image(levels)
        if side:
            picture = picture.resize((side, side), Image.Resampling.BILINEAR)
        picture.save(file := io.BytesIO(), "JPEG", quality=quality)
        return T.pil_to_tensor(Image.open(file).resize(original.size, Image.Resampling.BILINEAR))

    return torch.stack([*map(again, (images * 255).round().byte())]) / 255


@pytest.mark.parametrize(("norm", "eps"), [("linf", 16.6 / 255), ("l2", 1.0), ("l1", 8.0)])
def test_examples_are_files_within_the_budget_that_survive(digits, norm, eps):
    def stands(result):
        return digits.model(uploaded(result.adversarials(), 30)).argmax(1) == digits.y

    options = {"norm": norm, "eps": eps, "batch_size": 40, "effort": "quick"}
    aimed = brittle.evaluate(digits.model, digits.data, through="jpeg:30", **options)
    x = aimed.adversarials()
    assert torch.equal(stands(aimed), aimed.distances.isinf()) and not codes(aimed)
    assert (
        torch.equal(x, (x * 255).round() / 255) and size(x - digits.x, norm).max() <= eps * 1.0001
    )
    unaware = brittle.evaluate(digits.model, digits.data, **options)
    assert stands(aimed).sum() < (30 if norm == "l1" else stands(unaware).sum() - 1)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("quality", [20, 75])
def test_the_smooth_codec_makes_the_errors_of_the_real_one(channels, quality):
    image = T.to_image(chelsea())[None, :channels, 100:150, 200:270] / 255
    smooth, real = smooth_jpeg(image, quality) - image, uploaded(image, quality) - image
    assert torch.cosine_similarity(smooth.flatten(), real.flatten(), 0) > 0.85


def test_it_beats_a_gradient_that_skips_the_codec(digits):
    skipping = torch.nn.Sequential(brittle.BPDA(lambda x: uploaded(x, 10)), digits.model)
    plain = brittle.evaluate(skipping, digits.data, eps="16/255", attack="pgd:steps=30")
    aimed = brittle.evaluate(
        digits.model, digits.data, eps="16/255", through="jpeg:10", batch_size=40, effort="quick"
    )
    assert aimed.curve[0].correct < plain.curve[0].correct - 3


def test_the_smallest_file_on_a_linear_model_is_the_next_whole_level(linear):
    result = brittle.evaluate(linear.model, linear.data, through="png")
    assert torch.equal((result.distances * 255).round(), (linear.exact("linf") * 255).ceil())
    for levels in range(1, 6):
        assert (
            result.accuracy(levels / 255) == int((linear.exact("linf") > levels / 255).sum()) / 12
        )
    part = brittle.evaluate(linear.model, linear.data, through="png", eps="1.9/255", attack="pgd")
    assert part.accuracy("1.9/255") == result.accuracy("1/255") and "invalid-examples" not in codes(
        part
    )
    with pytest.raises(brittle.BrittleError, match="tests nothing"):
        brittle.evaluate(linear.model, linear.data, through="png", require="50%@0.5/255")


def test_a_chain_with_saved_files_a_gate_and_a_comparison(colours, cli, tmp_path):
    steps = ["--through", "resize:75%", "--through", "JPG 60", "--require", "90%@40/255"]
    done = cli("evaluate", colours.model, colours.data, *steps, "--save-images", "--out", tmp_path)
    assert done.code == 1 and "after resize:75%,jpeg:60" in done.out
    result, model = brittle.load(tmp_path), brittle.load_model(colours.model)
    files = [(image.label, image.file.path) for image in result.run.images if image.file]
    x = torch.stack([T.pil_to_tensor(Image.open(tmp_path / path)) / 255 for _, path in files])
    answers = model(uploaded(x, 60, side=12)).argmax(1).tolist()
    assert (
        len(files) == 12
        and sum(a != label for a, (label, _) in zip(answers, files, strict=True)) == 12
    )
    assert brittle.verify(tmp_path)
    with pytest.raises(brittle.BrittleError, match="step before the model"):
        brittle.compare(result, brittle.evaluate(model, colours.data, eps="40/255"))


def test_it_goes_with_a_function_and_with_a_change(digits):
    def function(images):
        return digits.model(torch.from_numpy(images)).detach().numpy()

    data = digits.x[:10], digits.y[:10]
    for options in ({"eps": 0.3, "queries": 100}, {"change": "occlusion", "eps": 0.4}):
        result = brittle.evaluate(function, data, through="jpeg:40", **options)
        is_wrong = digits.model(uploaded(result.adversarials(), 40)).argmax(1) != data[1]
        assert torch.equal(is_wrong, result.distances.isfinite()) and is_wrong.sum() > 2


def test_steps_as_people_type_them():
    for text in ("resize:0.5,jpeg:75", "Resize=50% > JPG", ["resize 50 %", "jpeg75"]):
        assert str(Upload.parse(text)) == "resize:50%,jpeg:75"
    assert str(Upload.parse("resize:128px+png")) == "resize:128,png"
    for text in ("jpeg:0.75", "jpeg:101", "resize", "resize:0", "resize:900%", "webp:80", " , "):
        with pytest.raises(brittle.BrittleError, match="--through"):
            Upload.parse(text)


@pytest.mark.usefixtures("short_square")
def test_a_defence_that_misleads_gets_a_second_opinion_through_an_upload(digits):
    data, options = digits.data, {"eps": "30/255", "through": "png", "batch_size": 40}
    plain = brittle.evaluate(digits.model, data, eps="30/255")
    bent = brittle.evaluate(Wrapped(digits.model, after=lambda z: bend(z, 4)), data, **options)
    assert bent.curve[0].correct <= plain.curve[0].correct + 1 < 30 and bent.run.audit.checked
