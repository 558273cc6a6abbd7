"""Everyday changes: what each does to an image, and the searches over them."""

import io

import numpy as np
import pytest
import torch
from helpers import codes
from PIL import Image
from torch import nn
from torchvision.transforms.v2 import functional as T

import brittle
from brittle.threats.changes import CHANGES, make_change

ALONG_A_LINE = [name for name in CHANGES if name not in ("pose", "colour-cast")]


def pictures(count=3, shape=(3, 40, 56)):
    coarse = torch.rand(count, shape[0], 7, 7, generator=torch.Generator().manual_seed(1))
    return (nn.functional.interpolate(coarse, shape[1:], mode="bilinear") * 255).round() / 255


def changed(name, images, eps, bounds=(0, 1), parameters=None):
    change, x = make_change(name).within(bounds, tuple(images.shape[1:])), images.flatten(1)
    if parameters is None:
        keys = torch.arange(len(x), dtype=torch.int32)
        parameters = change.random(x, torch.zeros(len(x)) + eps, keys)
    return change.render(x, parameters).view_as(images)


def levels_apart(first, second):
    return float((first - second).abs().max() * 255)


class Asked:
    """Day or night by the mean, as a function that gives labels and counts its images."""

    def __init__(self):
        self.count = 0

    def __call__(self, images):
        self.count += len(images)
        return (images.mean((1, 2, 3)) > 0.3).astype(int)


def days(count=60):
    greys = torch.linspace(82, 250, count).round() / 255
    return greys.view(-1, 1, 1, 1).repeat(1, 3, 8, 8), torch.ones(count, dtype=torch.long)


@pytest.mark.parametrize("name", CHANGES)
def test_every_change_keeps_the_contract(name):
    images = pictures(4)
    change, x = make_change(name).within((0, 1), (3, 40, 56)), images.flatten(1)
    mild, strong, most = change.strengths
    eps = torch.tensor([0, mild, strong, most], dtype=torch.float32)
    parameters = change.random(x, eps, torch.arange(4, dtype=torch.int32))
    after = change.render(x, parameters)
    assert torch.equal(after[0], x[0]) and (after != x).any(1)[1:].all()
    assert change.in_range(after).all() and torch.equal(after, (after * 255).round() / 255)
    assert (change.measure(x, parameters) <= eps).all() and 0 < mild < strong < most
    alone = [change.render(x[i : i + 1], parameters[i : i + 1]) for i in range(4)]
    assert torch.equal(torch.cat(alone), after)
    in_other_range = changed(name, 2 * images - 1, eps * (2 if name == "noise" else 1), (-1, 1))
    assert levels_apart((in_other_range.flatten(1) + 1) / 2, after) < 1.01


def test_each_change_is_what_its_name_says():
    x = pictures()
    assert levels_apart(changed("blur", x, 2), T.gaussian_blur(x, 13, 2.0)) < 0.51
    assert levels_apart(changed("darker", x, 0.25), T.adjust_brightness(x, 0.75)) < 0.51
    assert levels_apart(changed("brighter", x, 0.5), T.adjust_brightness(x, 1.5)) < 0.51
    grey = x[:, :1].contiguous()
    assert levels_apart(changed("contrast", grey, 0.4), T.adjust_contrast(grey, 0.6)) < 0.51
    halved = T.resize(T.resize(x, [20, 28]), [40, 56])
    assert levels_apart(changed("low-resolution", x, 0.5), halved) < 0.51
    enlarged = T.center_crop(T.resize(x, [80, 112]), [40, 56])
    assert levels_apart(changed("zoom", x, 1), enlarged) < 0.51
    T.to_pil_image((x[0] * 255).round().byte()).save(file := io.BytesIO(), "JPEG", quality=30)
    assert torch.equal(changed("jpeg", x, 70)[0], T.pil_to_tensor(Image.open(file)) / 255)

    flat = torch.full_like(x, 100 / 255)
    assert float((changed("noise", flat, 0.05) - flat).std()) == pytest.approx(0.05, rel=0.03)
    hidden = changed("occlusion", flat * 0, 0.2).mean((1, 2, 3)) / 0.5
    assert hidden.tolist() == pytest.approx([0.2] * 3, abs=0.002)
    gains = changed("colour-cast", flat, 0.3)[..., 0, 0] / flat[..., 0, 0] - 1
    assert (gains.square().sum(1) / 1.5).sqrt().tolist() == pytest.approx([0.3] * 3, abs=0.01)
    bar = torch.zeros(1, 1, 40, 56)
    bar[..., 28:] = 1
    ramp = changed("motion-blur", bar, 0, parameters=torch.tensor([[10.0, 0, 0]]))[0, 0, 20]
    assert ramp[23:33].tolist() == pytest.approx([0.05 + i / 10 for i in range(10)], abs=0.02)


def test_a_pose_turns_and_shifts_as_far_as_it_says():
    x = pictures(1, (3, 60, 100))
    turned = changed("pose", x, 0, parameters=torch.tensor([[20.0, 0, 0]]))
    expected = T.rotate(x, 20, T.InterpolationMode.BILINEAR)
    assert levels_apart(*(T.center_crop(each, [30, 40]) for each in (turned, expected))) < 0.6
    shifted = changed("pose", x, 0, parameters=torch.tensor([[0.0, 15, 15]]))  # 5% of each side
    assert torch.equal(shifted[..., :57, :95], x[..., 3:, 5:])
    assert torch.equal(shifted[..., :57, 95:], x[..., 3:, 95:].flip(3))


def test_deep_images_keep_their_depth():
    faint = torch.rand(2, 1, 16, 16) / 1000
    assert changed("darker", faint, 0.5).allclose(faint / 2)


def test_the_mildest_change_on_labels_alone_is_the_known_one():
    (x, y), model = days(), Asked()
    result = brittle.evaluate(model, (x, y), change="darker")
    exact = 1 - 76.5 / 255 / x[:, 0, 0, 0]
    assert ((result.distances >= exact - 1e-6) & (result.distances < exact + 0.0091)).all()
    assert model.count == result.passes <= 15 * len(x) and not result.findings
    assert not model(result.adversarials().numpy()).any()
    assert result.by_chance(0.36) == result.accuracy(0.36) == int((exact > 0.36).sum()) / len(x)
    with pytest.raises(brittle.BrittleError, match="no higher"):
        brittle.evaluate(model, (x, y), change="brighter").accuracy(2)


class Window(nn.Module):
    """Wrong only where the image's mean lies between 0.42 and 0.48."""

    def forward(self, x):
        return 100 * ((x.mean((1, 2, 3))[:, None] - 0.45).abs() - 0.03)


def test_chance_and_search_are_kept_apart(tmp_path):
    x, y = (part[30:] for part in days())
    searched = brittle.evaluate(Window(), (x, y), change="darker", eps=["10%", 0.8], out=tmp_path)
    assert searched.by_chance(0.8) == 1 and searched.accuracy(0.8) == 0 < searched.accuracy(0.1)
    assert [point.correct for point in searched.run.control.curve] == [30, 30, 30]
    by_chance = brittle.evaluate(Window(), (x, y), change="darker", eps=[0.4, 0.8], pointwise=True)
    assert by_chance.accuracy(0.4) < by_chance.accuracy(0.8) == by_chance.by_chance(0.8) == 1
    assert by_chance.meets("80%@0.8") and searched.meets("80%@0.8").status == "fail"
    mildest = brittle.evaluate(Window(), (x, y), change="darker").distances
    assert mildest.allclose(1 - 0.48 / x[:, 0, 0, 0], atol=0.012)


@pytest.mark.parametrize("name", ALONG_A_LINE)
def test_the_search_comes_to_what_a_hundred_steps_do(digits, all_digits, name):
    data = [part[::25] for part in all_digits]
    found = brittle.evaluate(digits.model, tuple(data), change=name, keep_examples=False)
    steps = torch.linspace(0, found.curve[-1].eps, 101).tolist()
    options = {"eps": steps, "pointwise": True, "keep_examples": False}
    scanned = brittle.evaluate(digits.model, tuple(data), change=name, **options).distances
    for eps in steps:
        left = [int((each > eps * 1.00001).sum()) for each in (found.distances, scanned)]
        assert 0 <= left[0] - left[1] <= 2
    assert found.passes <= 15 * 100


def test_thorough_effort_finds_a_brief_failure_on_labels_alone():
    def model(images):
        return (np.abs(images.mean((1, 2, 3)) - 0.45) > 0.008).astype(int)

    x, y = (part[30:] for part in days())
    result = brittle.evaluate(model, (x, y), change="darker", effort="thorough")
    assert result.distances.allclose(1 - 0.458 / x[:, 0, 0, 0], atol=0.012)


def test_the_worst_pose_beats_a_grid_for_far_less(digits):
    grid = torch.cartesian_prod(*(torch.linspace(-10, 10, count) for count in (31, 5, 5)))
    left, passes = 0, 0
    for x, y in zip(digits.x, digits.y, strict=True):
        with torch.no_grad():
            wrong = digits.model(changed("pose", x.expand(775, -1, -1, -1), 0, parameters=grid))
        wrong = wrong.argmax(1) != y
        left, passes = left + (not wrong.any()), passes + int((wrong.cumsum(0) == 0).sum())
    result = brittle.evaluate(digits.model, digits.data, change="pose", eps=10)
    assert 0 < result.curve[0].correct <= left < 30 and 6 * result.passes < passes
    assert result.by_chance(10) > result.accuracy(10) + 0.1
    is_wrong = digits.model(result.adversarials()).argmax(1) != digits.y
    assert torch.equal(is_wrong, result.distances <= 10)
    for options in ({}, {"eps": [5, 10]}, {"eps": 10, "batch_size": 7}):
        other = brittle.evaluate(digits.model, digits.data, change="pose", **options)
        assert other.accuracy(10) == pytest.approx(result.accuracy(10), abs=0.051)
    on_labels = brittle.evaluate(
        lambda x: digits.model(torch.from_numpy(x)).argmax(1), digits.data, change="pose", eps=10
    )
    assert on_labels.curve[0].correct <= left + 1


def test_saved_images_are_verified_as_that_change(colours, tmp_path):
    options = {"change": "Color_Cast", "eps": 1, "save_images": True, "out": tmp_path}
    result = brittle.evaluate(colours.model, colours.data, **options)
    files = [image.file for image in result.run.images if image.file]
    assert len(files) == 12 - result.curve[0].correct > 2 and brittle.verify(tmp_path)
    with Image.open(path := tmp_path / files[0].path) as saved:
        saved.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(path)
    (problem,) = (file.problem for file in brittle.verify(tmp_path).files if file.problem)
    assert problem == "is not the original under this colour cast"


def test_a_stopped_run_resumes_and_runs_compare(digits, tmp_path):
    def run(**options):
        return brittle.evaluate(digits.model, digits.data, **{"change": "zoom"} | options)

    assert run(out=tmp_path, time=0.001).run.stopped
    resumed, whole = run(out=tmp_path), run()
    assert torch.equal(resumed.distances, whole.distances) and whole.distances.isfinite().sum() > 3
    assert not any(d.gained or d.lost for d in brittle.compare(resumed, whole).differences)
    with pytest.raises(brittle.BrittleError, match="the change is zoom in one and blur"):
        brittle.compare(whole, run(change="blur"))
    with pytest.raises(brittle.BrittleError, match=r"differs in: .*change"):
        run(out=tmp_path, change="blur")
    with pytest.raises(brittle.BrittleError, match="takes grey images"):
        run(change="colour-cast")


def test_a_target_is_reached_and_not_just_any_error(digits):
    result = brittle.evaluate(digits.model, digits.data, change="occlusion", eps=0.5, target=8)
    (point,), answers = result.curve, digits.model(result.adversarials()).argmax(1)
    is_hit = (result.distances > 0) & result.distances.isfinite()
    assert (answers[is_hit] == 8).all() and 0 < point.hits == is_hit.sum() < 40 - point.correct


def test_a_cap_holds_for_a_change(tmp_path):
    (x, y), model = days(8), Asked()
    result = brittle.evaluate(model, (x, y), change="darker", queries=30, out=tmp_path)
    assert model.count == result.queries.sum() and result.queries.max() <= 30
    assert result.accuracy(0.72) == 0 and codes(result) == ["queries"]


def test_no_answer_is_not_robustness():
    def model(images):
        means = images.mean((1, 2, 3))
        return np.where(means > 0.2, 5.0 + means, np.nan)[:, None]

    result = brittle.evaluate(model, days(8), change="darker", eps=[0.05, 0.85])
    assert result.accuracy(0.85) == result.by_chance(0.85) == 0 and "not-finite" in codes(result)
