"""Published data gives what a clean copy does, or a message that says why not."""

import getpass
import shutil
import tempfile

import numpy as np
import pytest
import torch
from helpers import colour_picture
from torch import nn
from torch.utils.data import DataLoader

import brittle
from brittle import BrittleError
from brittle.data.parts import open_part
from brittle.data.sources import open_data, open_parts, parts_of
from brittle.progress import Reporter

NAMES = ["blue", "green", "red"]
HELD_OUT, TRAINING = [0, 1, 2], [0, 0, 1, 1, 2, 2]
PIXELS = np.array([colour_picture(2 - label, label, (8, 8)) for label in HELD_OUT])


class Brightest(nn.Module):
    def forward(self, x):
        return 50 * x.mean((2, 3)).flip(1)


def evaluate(data, classes=NAMES, **options):
    return brittle.evaluate(Brightest(), data, eps=0, classes=classes, **options)


def assert_read(data, labels=HELD_OUT, **options):
    """The model is always right, so any image that has another's label shows."""
    result = evaluate(data, **options)
    assert result.run.data.labelled
    assert sorted(record.label for record in result.run.images) == labels
    assert result.curve[0].correct == len(labels)
    return result


def write(root, files):
    """Text for tables; for images, a pattern of {i} and {name} and the class of each."""
    for number, (pattern, content) in enumerate(files.items()):
        if isinstance(content, str):
            (root / pattern).parent.mkdir(parents=True, exist_ok=True)
            (root / pattern).write_text(content)
            continue
        for i, label in enumerate(content):
            path = root / pattern.format(i=i, name=NAMES[label])
            path.parent.mkdir(parents=True, exist_ok=True)
            colour_picture(2 - label, 100 * number + i, (8, 8)).save(path)
    return root


def rows(header, pattern, labels=HELD_OUT):
    def row(i, label):
        hot = ", ".join(str(int(label == other)) for other in range(3))
        return pattern.format(i=i, label=label, name=NAMES[label], hot=hot) + "\n"

    return header + "\n" + "".join(row(*pair) for pair in enumerate(labels))


ROBOFLOW = "filename, blue, green, red", "a{i}.png, {hot}"
WITH_BOTH_PARTS = {
    "roboflow": {
        "README.roboflow.txt": "Exported, with a0.png as the cover.\n",
        "train/a{i}.png": TRAINING,
        "train/_classes.csv": rows(*ROBOFLOW, TRAINING),
        "valid/a{i}.png": HELD_OUT,
        "valid/_classes.csv": rows(*ROBOFLOW),
    },
    "unpacked twice": {
        "seg_train/seg_train/{name}/{i}.png": TRAINING,
        "seg_test/seg_test/{name}/{i}.png": HELD_OUT,
        "seg_pred/seg_pred/{i}.png": [0],
    },
    "wrapped": {
        "flowers/Training Set/{name}/{i}.png": TRAINING,
        "flowers/Test Set/{name}/{i}.png": HELD_OUT,
    },
    "tiny imagenet": {
        "wnids.txt": "blue\ngreen\nred\n",
        "train/{name}/images/{i}.png": TRAINING,
        "val/images/val_{i}.png": HELD_OUT,
        "val/val_annotations.txt": rows("", "val_{i}.png\t{name}\t0\t3\t7\t7"),
        "test/images/test_{i}.png": [0],
    },
    "caffe": {
        "train/{name}/{i}.png": TRAINING,
        "train.txt": rows("", "{name}/{i}.png {label}", TRAINING),
        "val/my photo {i}.png": HELD_OUT,
        "val.txt": rows("", "my photo {i}.png {label}"),
    },
    "the same ids in both": {
        "train_images/{i}.png": TRAINING[::-1],
        "train.csv": rows("id,label", "{i},{label}", TRAINING[::-1]),
        "test_images/{i}.png": HELD_OUT,
        "test.csv": rows("id,label", "{i},{label}"),
    },
    "lists of one folder": {
        "images/t{i}.png": TRAINING,
        "meta/train.csv": rows("image,label", "t{i},{name}", TRAINING),
        "images/v{i}.png": HELD_OUT,
        "meta/val.csv": rows("image,label", "v{i},{name}"),
    },
    "split column": {
        "t{i}.png": TRAINING,
        "v{i}.png": HELD_OUT,
        "metadata.csv": rows("file_name,split,kind", "t{i}.png,train,{name}", TRAINING)
        + rows("", "v{i}.png,Test,{name}"),
    },
    "one table for both folders": {
        "train/t{i}.png": TRAINING,
        "val/v{i}.png": HELD_OUT,
        "labels.csv": rows("id,breed", "t{i},{name}", TRAINING) + rows("", "v{i},{name}"),
    },
}


@pytest.mark.parametrize("layout", WITH_BOTH_PARTS)
def test_evaluate_takes_the_held_out_part_and_training_both(tmp_path, layout):
    root = write(tmp_path / "set", WITH_BOTH_PARTS[layout])
    assert_read(root)
    train, held_out = open_parts(parts_of(root), Reporter(False), False)
    assert (len(train), train.is_training_part) == (6, True)
    assert (len(held_out), held_out.is_training_part) == (3, False)
    assert open_data(held_out.path).items == open_data(root).items
    shared = [text for part in (train, held_out) for text in (part.name, *part.notes)]
    assert not any(str(tmp_path) in text for text in shared)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ROBOFLOW,
        ("file,blue,green,red,Remarks", "a{i}.png,{hot},sharp"),
        ("id_code,diagnosis", "a{i},{label}"),
        (",image_id,label", "{i},a{i},{name}"),
        ("file_name,x,y,species", "a{i}.png,3,1,{name}"),
        ("path,y,label", "a{i}.png,1,{name}"),
        ("x,y", "a{i}.png,{label}"),
        ("mask_path,image_path,label", "masks/a{i}.png,a{i}.png,{name}"),
        ("", "a{i}.png {label}"),
        ("", "a{i} {name}"),
        ("", "a{i}.png;{name}"),
    ],
)
@pytest.mark.parametrize("images", ["", "images/"])
def test_a_table_beside_images_labels_them(tmp_path, header, row, images):
    root = write(tmp_path / "set", {images + "a{i}.png": HELD_OUT, "list.csv": rows(header, row)})
    assert_read(root)
    assert_read(root / "list.csv")


def test_json_lines_beside_images_label_them(tmp_path):
    lines = rows("", '{{"file_name": "a{i}.png", "label": {label}}}')
    assert_read(write(tmp_path, {"a{i}.png": HELD_OUT, "metadata.jsonl": lines}))


def test_a_competition_has_only_its_training_part(tmp_path):
    files = {
        "train/00{i}.png": TRAINING,
        "train.csv": rows("id,label", "{i},{name}", TRAINING),  # a spreadsheet drops the zeros
        "test/00{i}.png": HELD_OUT,
        "test.csv": rows("id", "{i}"),
        "sample_submission.csv": rows("id,label", "{i},blue"),
    }
    root = write(tmp_path / "set", files)
    for data in (root, root / "train.csv"):
        assert_read(data, TRAINING)
        assert open_data(data).is_training_part
    images = open_data(root / "train")
    assert images.is_training_part and "train.csv" in images.notes[0]


def test_classes_that_sound_like_parts_stay_classes(tmp_path):
    names = ["freight_train", "test_tube", "train"]
    root = write(tmp_path / "set", {f"{name}/{{i}}.png": [i] for i, name in enumerate(names)})
    assert_read(root, classes=names)
    assert not open_data(root).is_training_part


@pytest.mark.parametrize("name", ["label", "note", "index"])
@pytest.mark.parametrize("table", ["_classes.csv", "list.csv"])
def test_a_one_hot_class_may_have_any_name(tmp_path, table, name):
    text = rows(f"filename, {name}, green, red", ROBOFLOW[1])
    root = write(tmp_path, {"a{i}.png": HELD_OUT, table: text})
    assert_read(root, classes=[name, *NAMES[1:]])


def test_a_roboflow_export_may_have_one_class(tmp_path):
    text = rows("filename, blue", "a{i}.png, 1", [0, 0])
    assert_read(write(tmp_path, {"a{i}.png": [0, 0], "_classes.csv": text}), [0, 0])


@pytest.mark.parametrize("name", ["valid", "train"])
def test_a_list_of_one_class_is_not_a_part(tmp_path, name):
    write(tmp_path, {"a{i}.png": [0, 0], "list.csv": f"a0.png,{name}\na1.png,{name}\n"})
    assert_read(tmp_path / "list.csv", [0, 0], classes=[name, *NAMES[1:]])


@pytest.mark.parametrize("name", ["unknown", "data", "test"])
def test_a_held_out_part_may_have_one_of_the_training_classes(tmp_path, name):
    files = {f"{part}/{name}/{{i}}.png": [0, 0] for part in ("train", "test")}
    root = write(tmp_path, {**files, "train/{name}/{i}.png": [1, 2]})
    assert_read(root, [0, 0], classes=[name, *NAMES[1:]])


@pytest.mark.parametrize(("header", "row"), [("width,height", "8,8"), ("caption", "A {name} sky")])
def test_sizes_and_captions_are_not_labels(tmp_path, header, row):
    text = rows(f"file_name,{header}", "a{i}.png," + row)
    run = evaluate(write(tmp_path, {"a{i}.png": HELD_OUT, "metadata.csv": text})).run
    assert not run.data.labelled and "metadata.csv" in " ".join(run.notes)


def test_a_split_that_is_not_followed_is_named(tmp_path):
    files = {
        "images/{name}/{i}.png": HELD_OUT,
        "meta/train.txt": "blue/0",
        "meta/test.txt": "red/2",
    }
    assert "test.txt" in " ".join(assert_read(write(tmp_path, files)).run.notes)


def test_what_is_not_used_is_named(tmp_path):
    files = {"a{i}.png": [*HELD_OUT, 0], "a.csv": rows(*ROBOFLOW), "more.xlsx": ""}
    said = " ".join(open_data(write(tmp_path, files)).notes)
    assert "a3.png" in said and "more.xlsx" in said


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "file,blue,red\na0.png,1,0\na1.png,1,1\n"}, "multi-label: line 3"),
        ({"a.csv": "file,blue,red\na0.png,1,0\na1.png,0,0\n"}, "line 3 has no label"),
        ({"a.csv": rows("file,x,y", "a{i}.png,2,{label}")}, r"could be the class \(x, y\)"),
        ({"a.csv": rows("file,y,kind", "a{i}.png,2,{name}")}, r"could be the class \(y, kind\)"),
        ({"a.csv": rows("file,split,label", "a{i}.png,{i},{name}")}, "'0' under split"),
        ({"a.csv": rows(*ROBOFLOW), "b.csv": rows(*ROBOFLOW)}, "Both a.csv and b.csv"),
        ({"a.csv": rows("id,label", "a{i},{name}"), "a0.jpg": [0]}, "could be a0.jpg, a0.png"),
        ({"a.csv": "id,label\na9,red\na0,blue\n"}, "a9 cannot be read"),
        ({"train/{name}/{i}.png": TRAINING, "val/{i}.png": HELD_OUT}, "val has no labels"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, files, message):
    with pytest.raises(BrittleError, match=message):
        evaluate(write(tmp_path, {"a{i}.png": HELD_OUT, **files}))


def test_a_dead_link_to_a_class_is_refused(tmp_path):
    write(tmp_path, {"{name}/{i}.png": [0, 1]})
    (tmp_path / "red").symlink_to(tmp_path / "unplugged")
    with pytest.raises(BrittleError, match=r"red is a link to .*unplugged"):
        evaluate(tmp_path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("names", [["pâté", "maçã", "œuf"], ["Größe", "µ½", "è, là"]])
def test_short_files_keep_their_accents(tmp_path, encoding, names):
    write(tmp_path, {"a{i}.png": HELD_OUT})
    text = "".join(f"a{i}.png;{name}\r\n" for i, name in enumerate(names))
    (tmp_path / "list.csv").write_bytes(text.encode(encoding))
    assert_read(tmp_path / "list.csv", classes=names)


def test_absolute_paths_are_not_names(tmp_path):
    root = write(tmp_path / "set", {"{name}/0.png": HELD_OUT})
    files = [root / name / "0.png" for name in NAMES]
    (table := tmp_path / "list.csv").write_text(
        "".join(f"{f},{f.parent.name}\n" for f in files * 2)
    )
    for data in (files, table):
        run = evaluate(data).run
        assert [record.name for record in run.images] == [f"{name}/0.png" for name in NAMES]
        shared = " ".join([run.data.name, *open_data(data).notes])
        assert str(tmp_path) not in shared and getpass.getuser() not in shared


def test_copies_of_training_images_in_the_held_out_part_are_counted(tmp_path):
    write(tmp_path, {"train/{name}/{i}.png": TRAINING, "val/{name}/{i}.png": HELD_OUT})
    shutil.copy(tmp_path / "train/blue/0.png", tmp_path / "val/blue/copy.png")
    train, held_out = open_parts(parts_of(tmp_path), Reporter(False), False)
    assert (len(train), len(held_out)) == (6, 4)
    assert "1 of the 4 held-out images are copies" in train.notes[-1]


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS / 255, "labels": np.eye(3)},
        {"images": (PIXELS / 255).astype(np.float16), "labels": NAMES},
        {"x": PIXELS.transpose(0, 3, 1, 2).astype(np.float32), "y": [[0], [1], [2]]},
        {"arr_0": np.asfortranarray(PIXELS).astype(int), "arr_1": HELD_OUT},
        {"x_train": PIXELS[:2], "y_train": [2, 2], "x_test": PIXELS, "y_test": HELD_OUT},
        {
            **{"train_images": PIXELS[:2], "val_images": PIXELS, "test_images": PIXELS[:1]},
            **{"train_labels": [2, 2], "val_labels": np.uint8([[0], [1], [2]]), "test_labels": [1]},
        },
    ],
)
def test_arrays_give_the_images_of_a_clean_archive(tmp_path, arrays):
    np.savez(tmp_path / "clean.npz", images=PIXELS, labels=HELD_OUT)
    np.savez_compressed(tmp_path / "saved.npz", **arrays)
    clean, saved = (assert_read(tmp_path / name, size=4) for name in ("clean.npz", "saved.npz"))
    assert [r.digest for r in saved.run.images] == [r.digest for r in clean.run.images]
    training = open_part(parts_of(tmp_path / "saved.npz"), "train")
    assert training.is_training_part == (len(arrays) > 2)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS, "labels": np.ones((3, 3))}, "multi-label"),
        ({"images": PIXELS, "diagnosis": HELD_OUT}, "diagnosis but no `labels`"),
        ({"images": PIXELS / 50 - 2, "labels": HELD_OUT}, "before normalisation"),
    ],
)
def test_unclear_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(BrittleError, match=message):
        evaluate(tmp_path / "a.npz")


def test_an_unpacked_archive_has_no_name_to_be_left_behind(tmp_path, monkeypatch):
    np.savez(tmp_path / "a.npz", images=PIXELS, labels=HELD_OUT)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    seen, model = [], Brightest()

    def look(*_):
        seen.extend(file.read_bytes() for file in scratch.rglob("*") if file.is_file())

    model.register_forward_hook(look)
    brittle.evaluate(model, tmp_path / "a.npz", eps=0)
    assert not any(PIXELS.tobytes() in content for content in seen)


def test_a_loaders_labels_are_found_or_asked_for():
    images = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255

    def items(key):
        return [{"img": x, key: y, "path": "a"} for x, y in zip(images, HELD_OUT, strict=True)]

    assert_read(items("target"))
    assert_read(DataLoader(items("target"), 2, shuffle=True))
    with pytest.raises(BrittleError, match="may hold labels: 'breed'"):
        evaluate(DataLoader(items("breed"), 2))


def test_empty_entries_are_passed_over_and_stray_ones_refused(tmp_path):
    colour_picture(0, 0).save(tmp_path / "0.png")
    (lines := tmp_path / "list.jsonl").write_text('{"image": "0.png", "label": "cat"}\n{}\n')
    assert len(open_data(lines)) == 1
    x, y = torch.rand(2, 3, 4, 4), torch.tensor([0, 1])
    assert len(open_data(iter([(x[:0], y[:0]), (x, y)]))) == 2
    (table := tmp_path / "ids.csv").write_text("0,cat\nid,label\n")
    for data in (table, (x, 3)):
        with pytest.raises(BrittleError):
            open_data(data)
