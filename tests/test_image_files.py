"""Scans, satellite tiles and phones' photographs reach the model as they were recorded."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from torch import nn

import brittle

DEEP = np.random.default_rng(0).integers(0, 4096, (8, 12, 3), dtype=np.uint16)


class Recorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.extend(x.detach().permute(0, 2, 3, 1).numpy().copy())
        return torch.stack([x.mean((1, 2, 3)), -x.mean((1, 2, 3))], 1)


def assert_seen(path, expected, tolerance=1e-7, **options):
    result = brittle.evaluate(model := Recorder(), path, eps=0, **options)
    assert min(np.abs(image - expected).max() for image in model.seen) <= tolerance
    return " ".join(str(result).split())


@pytest.mark.parametrize("name", ["grey.png", "grey.tif", "rgb.png", "lzw.tif", "planar.tif"])
def test_sixteen_bits_keep_their_depth(tmp_path, name):
    path, values = tmp_path / name, DEEP[..., :1] if "grey" in name else DEEP
    if "grey" in name:
        Image.fromarray(values[..., 0]).save(path)
    elif name == "rgb.png":
        path.write_bytes(imagecodecs.png_encode(values))
    elif name == "lzw.tif":
        tifffile.imwrite(path, values, compression="lzw")
    else:
        tifffile.imwrite(path, values.transpose(2, 0, 1), photometric="rgb", planarconfig=2)
    assert_seen(path, values / 65535)
    assert_seen(path, values / 257, 1e-4, bounds=(0, 255))
    exact = torch.from_numpy(values / 65535).permute(2, 0, 1)[None]
    halved = nn.functional.interpolate(exact, (4, 6), mode="bilinear", antialias=True)
    assert_seen(path, halved[0].permute(1, 2, 0).numpy(), size=(4, 6))


def test_a_deep_scan_may_store_white_as_zero(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 65535 - DEEP[..., 0], photometric="miniswhite")
    assert_seen(tmp_path / "a.tif", DEEP[..., :1] / 65535)


def test_a_picture_that_is_wholly_transparent_is_named(tmp_path):
    Image.new("RGBA", (12, 8), (200, 0, 0, 0)).save(tmp_path / "a.png")
    assert "laid on white" in assert_seen(tmp_path / "a.png", 1)


def test_deep_colour_is_turned_upright(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.rot90(DEEP), extratags=[(274, "H", 1, 6)])
    assert_seen(tmp_path / "a.tif", DEEP / 65535)


def test_files_of_both_depths_train_and_are_saved(tmp_path):
    for i in range(24):
        (folder := tmp_path / "data" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        values = DEEP[..., 0] + i + 20_000 * (i % 2)
        Image.fromarray(values if i % 3 else (values // 257).astype(np.uint8)).save(
            folder / f"{i}.png"
        )
    model, run = tmp_path / "model", tmp_path / "run"
    brittle.train(tmp_path / "data", "small-cnn", out=model, epochs=15, batch_size=8, size=8)
    result = brittle.evaluate(
        model, tmp_path / "data", eps=[0, 0.4], attack="pgd", out=run, save_images=True
    )
    assert result.curve[0].correct == result.curve[0].total
    files = brittle.verify(run).files
    assert files and all(file.valid for file in files)


@pytest.mark.parametrize("depth", [np.uint8, np.uint16])
@pytest.mark.parametrize("declared", ["unassalpha", "unspecified"])
def test_a_measured_fourth_band_is_left_out(tmp_path, depth, declared):
    bands = (np.dstack([DEEP, DEEP[::-1, :, 0]]) // 17).astype(depth)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="rgb", extrasamples=[declared])
    said = assert_seen(tmp_path / "a.tif", bands[..., :3] / np.iinfo(depth).max)
    assert "not transparency" in said


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_a_cut_out_is_laid_on_white(tmp_path, name):
    bands = np.zeros((8, 8, 4), np.uint8)
    bands[2:6, 2:6, 3] = 255
    Image.fromarray(bands).save(tmp_path / name)
    assert "band" not in assert_seen(tmp_path / name, 1 - bands[..., 3:] / 255)


def test_a_phones_photograph_is_turned_once():
    """The file is a gradient on its side, turned by both its container and its EXIF tag."""
    down, across = np.mgrid[:64, :96]
    upright = np.dstack([2 * across, 3 * down, 200 - across]) / 255
    assert_seen(Path(__file__).parent / "photos/sideways.heic", upright, 0.05)
