"""Files as people really have them give what clean ones do, or a message that says why not."""

import os
import shutil
import unicodedata

import numpy as np
import pytest
import torch
from helpers import colour_picture, write_colours
from PIL import Image

import brittle
from brittle import BrittleError
from brittle.data import decode as decoding
from brittle.data.labels import Classes, imagenet_classes, map_labels
from brittle.data.parts import open_part
from brittle.data.preprocessing import Preprocessing
from brittle.data.sources import open_data, parts_of
from brittle.progress import Reporter

QUIET = Reporter(False)


def pixels(path):
    return open_data(path).checked(QUIET).pixels(Preprocessing(channels=3), (0, 255))[0]


def listing(data):
    return [(item.name, item.label) for item in open_data(data).items]


@pytest.fixture
def picture():
    """Smooth, so that lossy formats keep it, and unlike any of its rotations."""
    down, across = np.mgrid[:32, :48]
    return Image.fromarray(np.dstack([5 * across, 7 * down, 200 - 2 * across]).astype(np.uint8))


def as_tensor(picture):
    return torch.from_numpy(np.array(picture.convert("RGB"))).permute(2, 0, 1).float()


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((f"a.{ending}", "RGB") for ending in ("JPG", "png", "webp", "avif", "gif", "TIF", "bmp")),
        ("a.jpg", "CMYK"),
        ("a.tiff", "CMYK"),
        ("a.tiff", "LAB"),
        ("a.png", "P"),
        ("a.png", "RGBA"),
    ],
)
def test_formats_and_modes_keep_their_tones(tmp_path, picture, name, mode):
    (picture.quantize() if mode == "P" else picture.convert(mode)).save(tmp_path / name)
    assert (pixels(tmp_path / name) - as_tensor(picture)).abs().mean() < 5


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, name):
    Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16)).save(tmp_path / name)
    assert pixels(tmp_path / name)[0, 0].round().tolist() == [0, 100, 255]


def test_transparency_is_laid_on_white(tmp_path):
    Image.new("RGBA", (2, 2), (0, 0, 0, 51)).save(tmp_path / "a.png")
    assert pixels(tmp_path / "a.png").round().unique().tolist() == [204]


@pytest.mark.parametrize("ending", ["jpg", "webp", "png", "tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (2, "FLIP_LEFT_RIGHT"),
        (3, "ROTATE_180"),
        (5, "TRANSPOSE"),
        (6, "ROTATE_90"),
        (8, "ROTATE_270"),
    ],
)
def test_photos_are_turned_upright(tmp_path, picture, ending, orientation, stored):
    (exif := Image.Exif())[0x0112] = orientation
    picture.transpose(Image.Transpose[stored]).save(path := tmp_path / f"a.{ending}", exif=exif)
    assert (pixels(path) - as_tensor(picture)).abs().mean() < 5


def test_an_image_past_the_pixel_limit_is_refused_from_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 20000 20000 255\n")
    limit = Image.MAX_IMAGE_PIXELS
    with pytest.raises(BrittleError, match=r"huge\.pgm.*300,000,000"):
        pixels(tmp_path)
    assert decoding.MOST_PIXELS > 200_000_000 and limit == Image.MAX_IMAGE_PIXELS


def test_clutter_changes_no_label(tmp_path):
    root = write_colours(tmp_path, ["b cat", unicodedata.normalize("NFD", "été")], 2)
    for folder in (".git", "__MACOSX", "empty", "b cat/.cache", "b cat/more"):
        (root / folder).mkdir()
    for name in (
        ".git/1.png",
        "__MACOSX/1.png",
        "b cat/.cache/1.png",
        "b cat/._0.png",
        "b cat/more/2.PNG",
    ):
        shutil.copy(root / "b cat/0.png", root / name)
    (root / "b cat/Thumbs.db").write_text("x"), (root / "notes.txt").write_text("x")
    (root / "b cat/loop").symlink_to(root)
    assert [label for _, label in listing(root)] == ["b cat"] * 3 + ["été"] * 2
    assert "Thumbs.db" in open_data(root).notes[0]


def test_a_file_name_that_is_not_text_does_no_harm(colours, tmp_path):
    shutil.copy(colours.data / "red/0.png", os.fsdecode(bytes(tmp_path) + b"/caf\xe9\x1b.png"))
    result = brittle.evaluate(colours.model, tmp_path, eps=0, out=tmp_path / "run")
    assert result.run.images[0].name == "caf\\udce9\\x1b.png"


def test_a_split_is_used_but_a_class_called_train_is_not_one(tmp_path):
    for part in ("Train", "val"):
        write_colours(tmp_path / "split" / part, ["a", "b"], 1 + (part == "val"))
    assert len(open_data(tmp_path / "split")) == 4
    assert len(open_part(parts_of(tmp_path / "split"), "train")) == 2
    assert len(open_data(write_colours(tmp_path / "vehicles", ["bus", "train"], 1))) == 2


def indices(labels, count, names=None, folders=(), **options):
    samples = open_data((torch.zeros(len(labels), 1, 2, 2), labels))
    samples.classes.extend(folders)
    return map_labels(samples, Classes(count, names), **options)[0]


def test_labels_map_by_name_wordnet_id_and_number():
    imagenet = [name for _, name in imagenet_classes().values()]
    assert indices(["2", "10", "011"], 12) == [2, 10, 11]
    assert indices(["Golf_Ball", "tench", "n03888257"], 1000, imagenet) == [574, 0, 701]
    assert indices(["n01440764", "n03888257"], 1000) == [0, 701]
    assert indices(["7", "3"], 2, ["3", "7"]) == [1, 0]
    assert indices(["cane"], 2, ["cat", "dog"], label_map={"cane": "Dog"}) == [1]
    assert indices(["dog", "ant"], 3, folders=["ant", "cat", "dog"]) == [2, 0]
    assert indices(["dog", "ant"], 2, folders=["ant", "cat", "dog"]) == [1, 0]


@pytest.mark.parametrize(
    ("labels", "count", "names", "message"),
    [
        (["cat", "dog"], 1000, None, "--classes.*--label-map"),
        (["1", "2"], 2, None, "'2'.*numbered 0 to 1"),
        (["1"], 2, ["3", "7"], "match none"),
        (["crane"], 2, ["crane", "crane"], "could be class 0 .*1 "),
        (["doggs"], 2, ["cats", "dogs"], "Did you mean 'dogs'"),
    ],
)
def test_labels_that_cannot_be_placed_say_why(labels, count, names, message):
    with pytest.raises(BrittleError, match=message):
        indices(labels, count, names)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na/0.png,x y\nb/1.png,3\n",
        "\ufeffPath;Label\r\n\r\na\\0.png; x y\r\n;\r\nb\\1.png;3,0\r\n",
        "Set, May\n\nlabel\tfile\tnote\nx y\ta/0.png\tgood, sharp\n3.0\tb/1.png\t\nExported\n",
        'sep=,\n,filename,kind,\n0,"a/0.png","x y",\n1,"b/1.png",3,\n',
        "a/0.png|x y\nb/1.png|3\na/0.png|x y",
    ],
)
def test_a_csv_saved_by_a_spreadsheet_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert listing(tmp_path / "list.csv") == [("a/0.png", "x y"), ("b/1.png", "3")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\na.png,x\nb.png,\n", "line 3 has no label"),
        (b"path,label\na.png,x\na.png,y\n", "line 3 labels a.png 'y'"),
        (b"path,label\na.png,x\nb,y\n", "line 3: 'b' is not an image"),
        (b"path,breed,colour\na.png,x,y\n", "breed, colour"),
        (b"PK\x03\x04\x00\x81\x8d", "CSV UTF-8"),
        (b"", "lists no image files"),
    ],
)
def test_an_unclear_csv_names_the_cause(tmp_path, content, message):
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(BrittleError, match=message):
        open_data(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("map.csv", "Our names\nFolder;Class\n\nCane ;dog\ngatto;0\nragno;spider\n"),
        ("map.csv", "class,folder,note\ndog,cane,good\ncat,gatto,\n"),
        ("map.json", '{"cane": "dog", "gatto": 0}'),
    ],
)
def test_mapping_files(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert indices(["cane", "gatto"], 2, ["cat", "dog"], label_map=tmp_path / name) == [1, 0]


def test_a_mapping_may_have_more_rows_than_the_data_has_labels(tmp_path):
    (tmp_path / "map.csv").write_text(
        "label,class\n" + "".join(f"{i},{i % 2}\n" for i in range(10))
    )
    assert indices([0, 1, 2], 2, label_map=tmp_path / "map.csv") == [0, 1, 0]


def test_a_limit_is_seeded_and_keeps_the_classes_in_proportion():
    samples = open_data((torch.zeros(100, 1, 2, 2), [0] * 79 + [1] * 20 + [2]))
    chosen = samples.limited(21, 0)
    assert np.bincount([item.label for item in chosen.items]).tolist() == [17, 4]
    assert chosen.keys == samples.limited(21, 0).keys != samples.limited(21, 1).keys


@pytest.mark.parametrize("ending", ["jpg", "png"])
def test_an_unreadable_file_stops_the_run_unless_it_is_to_be_skipped(colours, tmp_path, ending):
    root = write_colours(tmp_path / "data", ["blue", "green"], 2)
    colour_picture(0, 0, (200, 200)).save(cut := root / f"green/cut.{ending}")
    cut.write_bytes(cut.read_bytes()[:4000])
    with pytest.raises(BrittleError, match=rf"cut\.{ending}.*--skip-unreadable"):
        brittle.evaluate(colours.model, root, eps=0.1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    result = brittle.evaluate(colours.model, root, eps=0, skip_unreadable=True)
    assert result.run.data.skipped == [f"green/cut.{ending}"] and result.curve[0].total == 4


def test_every_form_of_the_same_images_gives_the_same_verdicts(colours, tmp_path):
    root = write_colours(tmp_path / "data", ["blue", "green", "red"], 1)
    files = sorted(root.glob("*/*.png"))
    (root / "list.csv").write_text(
        "".join(f"{f.parent.name}/0.png,{f.parent.name}\n" for f in files)
    )
    np.savez_compressed(
        root / "a.npz", images=[np.array(Image.open(f)) for f in files], labels=[0, 1, 2]
    )
    found = [
        brittle.evaluate(colours.model, data, attack="deepfool").distances
        for data in (root, root / "list.csv", root / "a.npz", files)
    ]
    assert all(torch.equal(distances, found[0]) for distances in found) and found[0].min() > 0


def test_a_bad_npz_says_what_it_should_hold(tmp_path):
    np.savez(tmp_path / "a.npz", images=np.zeros((2, 5, 8, 8), np.uint8), labels=[0, 1])
    np.savez(tmp_path / "b.npz", x=np.zeros(3))
    for name in ("a.npz", "b.npz"):
        with pytest.raises(BrittleError, match="N × H × W × C"):
            open_data(tmp_path / name)


def test_mnist_is_read_from_torchvisions_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (raw := tmp_path / "datasets/MNIST/raw").mkdir(parents=True)
    for part, count in (("train", 3), ("t10k", 2)):
        header = np.array([2051, count, 28, 28], ">i4").tobytes()
        (raw / f"{part}-images-idx3-ubyte").write_bytes(header + bytes([51]) * 784 * count)
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(
            np.array([2049, count], ">i4").tobytes() + bytes([7]) * count
        )
    assert listing("mnist") == [("0", 7), ("1", 7)]
    assert len(open_part(parts_of("mnist"), "train")) == 3
    assert torch.equal(
        open_data("mnist").pixels(Preprocessing(), (0, 1)), torch.full((2, 1, 28, 28), 0.2)
    )
