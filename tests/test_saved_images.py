"""Files on disk, read back without brittle, have to be what the result says they are."""

import shutil

import numpy as np
import pytest
import torch
from helpers import Wrapped, colour_picture, size
from PIL import Image
from skimage.data import chelsea

import brittle
from brittle import BrittleError


def read(path):
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(path)))).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize(
    ("norm", "eps"),
    [("linf", ["12/255", "26/255"]), ("l2", 1.5), *((n, None) for n in ("linf", "l2", "l1", "l0"))],
)
def test_every_broken_image_gets_a_small_file_that_fools(digits, tmp_path, norm, eps):
    result = brittle.evaluate(
        digits.model,
        digits.data,
        norm=norm,
        eps=eps,
        effort="quick",
        save_images=True,
        out=tmp_path,
    )
    broken = ((result.distances > 0) & result.distances.isfinite()).nonzero().flatten().tolist()
    assert len(broken) > 5 and len(list(tmp_path.glob("images/*/*.png"))) == len(broken)
    sizes = []
    for i in broken:
        image = read(tmp_path / result.run.images[i].file.path)
        assert digits.model(image).argmax() != digits.y[i]
        sizes.append(size(image - digits.x[i], norm).item())
    sizes, floats = torch.tensor(sizes), result.distances[broken]
    if eps:
        budgets = torch.tensor([point.eps for point in result.curve])
        assert (sizes <= budgets[torch.searchsorted(budgets, floats)] * 1.00002).all()
    elif norm == "linf":
        assert (sizes - floats).max() <= 1.001 / 255
    else:
        assert (sizes / floats).median() <= 1.05


def test_half_a_level_gets_no_file_and_says_so(tmp_path):
    model = Wrapped(lambda x: 255 * x.mean((1, 2, 3)) - 128.2)
    images = torch.full((3, 1, 4, 4), 128 / 255)
    result = brittle.evaluate(model, images, eps="0.5/255", save_images=True, out=tmp_path)
    assert result.accuracy("0.5/255") == 0 and not (tmp_path / "images").exists()
    assert "0 of the 3 broken" in repr(result) and "none was found" in repr(result)


@pytest.fixture(scope="module")
def saved_run(colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    options = {"size": 16, "resize": 20, "eps": "40/255", "save_images": True}
    return brittle.evaluate(colours.model, colours.data, out=folder, **options)


def test_saved_images_pass_through_the_product_unchanged(colours, saved_run):
    again = brittle.evaluate(colours.model, saved_run.folder / "images", size=16, resize=20, eps=0)
    files = [image.file for image in saved_run.run.images if image.file]
    assert len(files) == 12 and again.accuracy(0) == 0
    assert [i.confidence for i in again.run.images] == pytest.approx(
        [f.confidence for f in files], abs=1e-4
    )


def test_verify_rechecks_from_disk(saved_run, cli, tmp_path):
    assert "12 of 12" in cli("verify", saved_run.folder).out
    copy = shutil.copytree(saved_run.folder, tmp_path / "copy")
    undone, blank, gone = (image.file for image in saved_run.run.images[:3])
    shutil.copy(copy / undone.original, copy / undone.path)
    Image.new("RGB", (16, 16)).save(copy / blank.path)
    (copy / gone.path).unlink()
    done = cli("verify", copy)
    assert done.code == 1 and "9 of 12" in done.out
    assert all(
        words in done.out for words in ("does not fool", "outside the budget", "cannot be read")
    )


def test_candidates_are_scored_in_every_norm(colours, saved_run, tmp_path):
    first, second = saved_run.run.images[0], saved_run.run.images[-1]
    for record in (first, second):
        (tmp_path / record.name).parent.mkdir()
    Image.open(saved_run.folder / first.file.path).save((tmp_path / first.name).with_suffix(".bmp"))
    shutil.copy(colours.data / second.name, tmp_path / second.name)
    shutil.copy(colours.data / second.name, tmp_path / "stranger.png")
    good, unchanged, stranger = brittle.verify(saved_run, candidates=tmp_path).files
    delta = read(saved_run.folder / first.file.path) - read(saved_run.folder / first.file.original)
    assert good.valid
    assert good.distances == pytest.approx(
        {n: size(delta, n).item() for n in good.distances}, rel=1e-5
    )
    assert (unchanged.problem, unchanged.distances["l0"]) == ("does not fool the model", 0)
    assert "no originals" in stranger.problem


def test_a_run_from_python_is_verified_with_its_model(linear, tmp_path):
    brittle.evaluate(linear.model, (linear.x + 1e-3, None), eps=0.2, save_images=True, out=tmp_path)
    with pytest.raises(BrittleError, match="--model"):
        brittle.verify(tmp_path)
    checked = brittle.verify(tmp_path, linear.model)
    assert checked.valid == 12 and checked.same_model


def test_a_photograph_keeps_its_size_and_fools_the_publishers_pipeline(resnet, cli, tmp_path):
    import timm

    Image.fromarray(chelsea()).save(tmp_path / "cat.jpg")
    done = cli(
        "attack", resnet, tmp_path / "cat.jpg", "--target", "Goldfish", "--out", tmp_path / "out"
    )
    assert done.code == 0 and "→ goldfish" in done.out
    delta = read(tmp_path / "out/cat.png") - read(tmp_path / "cat.jpg")
    assert 0 < delta.abs().max() <= 2.001 / 255
    net = timm.create_model(resnet[5:], pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    assert net(transform(Image.open(tmp_path / "out/cat.png"))[None]).argmax() == 1
    assert Image.open(tmp_path / "out/panels/cat.png").width > 1000
    assert brittle.verify(tmp_path / "out").valid == 1
    misspelt = cli(
        "attack", resnet, tmp_path / "cat.jpg", "--target", "goldfsh", "--out", tmp_path / "x"
    )
    assert misspelt.code == 2 and "Did you mean 'goldfish'" in misspelt.err


@pytest.mark.parametrize("norm", ["l2", "l1", "l0"])
def test_photographs_with_one_name_get_a_file_each(colours, tmp_path, norm):
    photos = [colours.data / name / "0.png" for name in ("red", "blue")]
    result = brittle.attack_photos(colours.model, photos, norm=norm, effort="quick", out=tmp_path)
    for photo, record in zip(photos, result.run.images, strict=True):
        delta = read(tmp_path / record.file.path) - read(photo)
        assert size(delta, norm).item() == pytest.approx(record.file.distance, rel=1e-4)
    assert brittle.verify(result).valid == 2


@pytest.mark.parametrize("shape", ["round", "square"])
def test_a_patch_beats_a_random_one_on_held_out_images(colours, cli, tmp_path, shape):
    options = [
        "--target",
        "red",
        "--area",
        "25%",
        "--steps",
        60,
        "--shape",
        shape,
        "--out",
        tmp_path,
    ]
    assert cli("patch", colours.model, colours.data, *options).code == 0
    run, opacity = brittle.load(tmp_path).run, read(tmp_path / "patch.png")[0, 3]
    assert opacity[0, 0] == (shape == "square") and opacity[4, 4] == 1
    hits, control = (
        [point.hits / point.eligible for point in s.curve] for s in (run.series[0], run.control)
    )
    assert hits[0] == 0 and hits[3] > 0.9 and control[3] < 0.3
    assert not {image.digest for image in run.images} & brittle.load_model(colours.model).trained_on


def test_a_patch_is_measured_by_the_area_that_it_covers(colours, tmp_path):
    result = brittle.patch(
        colours.model, colours.data, target="red", area=0.25, steps=60, out=tmp_path
    )
    hit = result.distances[(result.distances > 0) & result.distances.isfinite()]
    assert len(hit) and hit.min() > 0.05 and hit.max() <= 0.375


def test_a_patch_that_covers_more_than_it_should_counts_for_nothing(colours, tmp_path, monkeypatch):
    from brittle.threats.patch import Patch

    honest = Patch.random
    monkeypatch.setattr(Patch, "random", lambda self, x, eps, keys: honest(self, x, 3 * eps, keys))
    result = brittle.patch(colours.model, colours.data, target="red", steps=30, out=tmp_path)
    assert not any(point.hits for point in result.curve)
    assert "invalid-examples" in [finding.code for finding in result.run.findings]


@pytest.mark.parametrize("shape", ["round", "square"])
@pytest.mark.parametrize("side", [4, 8, 16, 33])
def test_an_honest_patch_is_within_its_allowance_however_small(shape, side):
    from brittle.threats.patch import Patch, blank

    images, keys = torch.zeros(400, side * side), torch.arange(400, dtype=torch.int32)
    for area in (0.002, 0.005, 0.02, 0.1, 0.4):
        sticker = blank(shape, area, (1, side, side))
        threat = Patch(shape).within((0, 1), (1, side, side)).showing(sticker)
        eps = area * torch.linspace(0.25, 1.5, 400)
        covered = threat.measure(images, threat.random(images, eps, keys))
        assert (covered <= threat.allowance(eps)).all()


@pytest.mark.parametrize("target", ["least-likely", None, [0, 1]])
def test_a_patch_has_one_target(colours, tmp_path, target):
    with pytest.raises(brittle.BrittleError, match="class"):
        brittle.patch(colours.model, colours.data, target=target, out=tmp_path)


def test_a_placed_patch_covers_its_stated_area():
    from brittle.threats.patch import Patch, blank

    images, keys = torch.zeros(50, 3 * 60 * 80), torch.arange(50, dtype=torch.int32)
    for shape in ("round", "square"):
        threat = Patch(shape).within((0, 1), (3, 60, 80)).showing(blank(shape, 0.1, (3, 60, 80)))
        parameters = threat.random(images, torch.full((50,), 0.2), keys)
        placed = threat.render(images, parameters)[:, :4800]
        covered = placed.sum(1) / placed.amax(1) / 4800
        assert torch.allclose(covered, torch.tensor(0.2), atol=0.006)
        assert torch.allclose(covered, threat.measure(images, parameters), atol=1e-4)
        assert len(placed.argmax(1).unique()) > 40


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_large_photograph_is_attacked_in_blocks_and_judged_whole(colours, tmp_path, norm):
    colour_picture(0, 1, (801, 603)).save(photo := tmp_path / "large.png")
    result = brittle.attack_photos(
        colours.model, photo, norm=norm, effort="quick", out=tmp_path / "out"
    )
    model, (record,) = brittle.load_model(colours.model), result.run.images
    attacked = Image.open(tmp_path / "out/large.png")
    assert model(model.preprocessing(attacked)[None] / 255).argmax() != record.label
    reached = size(read(tmp_path / "out/large.png") - read(photo), norm).item()
    assert reached == pytest.approx(record.file.distance, rel=1e-4)
    # Each pixel of the model's input stands for this many of the photograph's.
    small = brittle.evaluate(model, photo, norm=norm).distances.item()
    assert reached < 1.3 * small * (603 / 16 if norm == "l2" else 1)
