"""`train` on a model that the user already has."""

import json
import re
import runpy
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers as hf
from helpers import Wrapped, blocks, codes, write_colours
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F

import brittle
from brittle import BrittleError
from brittle.data.parts import is_beside_training
from brittle.engine.check import plan
from brittle.models.scorer import Batches, Scorer
from brittle.report.training import verdict
from brittle.runs.training import Score, Training
from brittle.training import learner, loop
from brittle.training.hardening import Hardening
from brittle.training.lesson import Anchored

NET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 12, 4, 4), nn.BatchNorm2d(12), nn.ReLU(),
            nn.Conv2d(12, 12, 4, 4), nn.ReLU(),
        )
        self.scores, self.unused = nn.Linear(12, 3), nn.Linear(2, 2)

    def forward(self, x):
        return self.scores(self.body(x).mean((2, 3)))

def answers(images):
    return images.mean((2, 3))
"""
NAMES = ["blue", "green", "red"]
FLAGS = "--weights own.pt --size 80 --mean 0.45 --std 0.1 --classes red,green,blue"
OPTIONS = {"size": 80, "mean": 0.45, "std": 0.1, "classes": NAMES[::-1]}
QUICKLY = {"adversarial": "pgd", "eps": "1/255", "epochs": 1}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A user's class, its checkpoint and its photographs. Its classes are not in sorted order."""
    root = tmp_path_factory.mktemp("project")
    (root / "net.py").write_text(NET)
    write_colours(root / "photos", NAMES, 16)
    torch.manual_seed(0)
    net = runpy.run_path(root / "net.py")["Net"]()
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(40):
        labels = torch.arange(12) % 3
        x = 0.43 + 0.06 * torch.randn(12, 3, 16, 16) + 0.14 * F.one_hot(labels)[:, :, None, None]
        optimiser.zero_grad()
        F.cross_entropy(net((x - 0.45) / 0.1), labels).backward()
        optimiser.step()
    torch.save(net.state_dict(), root / "own.pt")
    return root


@pytest.fixture
def net(project, tmp_path, monkeypatch):
    """The user's module, with a copy of their project as the working folder."""
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "project"))
    net = runpy.run_path("net.py")["Net"]()
    net.load_state_dict(torch.load("own.pt"))
    return net.eval()


class Moody(Wrapped):
    def forward(self, x):
        return (self.model(x), x) if self.training else self.model(x).softmax(1)


def record(folder):
    return json.loads(Path(folder, "model.json").read_text())["training"]


def changed(before, after):
    return {key for key, value in before.items() if not torch.equal(value, after[key].cpu())}


def test_a_checkpoint_is_hardened_and_the_printed_commands_show_it(net, cli, monkeypatch):
    monkeypatch.setattr(plan, "_attackers", lambda job: [])  # the costly rows of a check
    original = Path("own.pt").read_bytes()
    aim = "--adversarial pgd --eps 1/255 --against darker --learning-rate 0.03"
    done = cli(*f"train photos --model net.py:Net {FLAGS} {aim} --out hard".split())
    assert done.code == 0 and Path("own.pt").read_bytes() == original
    clean, darker, _ = record("hard")["scores"]
    assert clean["before"] == clean["after"] == 12 and darker["after"] > darker["before"]

    weights = load_file("hard/model.safetensors")
    assert changed(net.state_dict(), weights) == {
        f"body.{layer}.{kind}" for layer in (0, 1, 3) for kind in ("weight", "bias")
    }
    net.load_state_dict(weights, strict=True)
    loaded, x = brittle.load_model("hard").cpu(), torch.rand(2, 3, 80, 80)
    assert loaded.classes == NAMES[::-1] and loaded.preprocessing.size == (80, 80)
    assert torch.allclose(loaded(x), net((x - 0.45) / 0.1), atol=1e-4)
    assert str(Path.cwd()) not in Path("hard/model.json").read_text()

    *checks, compare = (
        shlex.split(line)[1:] for line in done.out.splitlines() if "  brittle" in line
    )
    for words in checks:
        assert cli(*words, "--sample", 1).code == 0
    assert cli(*compare).code == 0
    (difference,) = brittle.compare("hard-before", "hard-after").differences["darker:strong"]
    assert (difference.before, difference.after) == (darker["before"], darker["after"])


def test_a_module_is_left_as_it_was(net):
    net.train().scores.requires_grad_(False)
    state, seed = {k: v.clone() for k, v in net.state_dict().items()}, torch.get_rng_state()
    trained = brittle.train("photos", net, out="hard", **OPTIONS, **QUICKLY)
    assert not changed(state, net.state_dict()) and changed(state, trained.net.state_dict())
    assert net.training and not net.scores.weight.requires_grad and net.body[0].weight.grad is None
    assert torch.equal(seed, torch.get_rng_state())
    names = {"brittle": brittle, "model": net, "trained": trained, "data": "photos"}
    with pytest.MonkeyPatch.context() as patched:  # the same calls, on clean images alone
        patched.setattr(brittle, "check", partial(brittle.evaluate, eps=0))
        (difference,) = eval(trained.summary.splitlines()[-1], names).differences
    assert difference.before == difference.after == difference.total == 12
    with pytest.raises(BrittleError, match=r"FILE\.py:FACTORY --weights hard"):
        brittle.load_model("hard")
    assert brittle.load_model("net.py:Net", weights="hard").digest() == trained.digest()


def test_hardening_stays_within_its_passes(net):
    passes = []

    def count(module, inputs, logits):
        passes.append(len(logits))
        if logits.requires_grad:
            logits.register_hook(lambda gradient: passes.append(len(gradient)))

    net.register_forward_hook(count)
    totals = []
    for epochs in (1, 2):
        brittle.train(
            "photos", net, out=f"m{epochs}", **OPTIONS, **QUICKLY | {"epochs": epochs, "eps": 0.5}
        )
        totals.append(sum(passes) - sum(totals))
    assert (totals[1] - totals[0]) / record("m1")["images"] == pytest.approx(7, abs=0.5)


def test_the_attack_in_training_drives_features_away_within_its_budget(net):
    model, x = brittle.Model(net, "net"), 0.2 + 0.6 * torch.rand(6, 3, 16, 16)
    student = learner.Learner(model, Scorer(model, (3, 16, 16), x.device, Batches(6)), x[:2])
    x, lesson = Anchored.of(student.anchor(), x, torch.arange(6) % 3)
    assert torch.allclose(lesson.features, net.body(x).mean((2, 3)), atol=1e-5)
    attack = Hardening.parse("pgd", "linf", 0.1).brisk()
    attacked = attack.perturb(lesson.guide(student), (0, 1), x, lesson.labels, 0)
    assert (attacked - x).abs().max() == pytest.approx(0.1, abs=1e-6)
    noisy = x + 0.1 * torch.randn_like(x).sign()
    assert lesson.loss(student(attacked)) > 3 * lesson.loss(student(noisy))


def test_hardening_resumes_to_the_same_weights(net, monkeypatch):
    options, epoch = OPTIONS | QUICKLY | {"epochs": 2, "against": "noise"}, loop.Trainer._epoch
    whole = brittle.train("photos", net, out="whole", **options)

    def stopping(self, shared, number, update):
        if number:
            raise KeyboardInterrupt
        epoch(self, shared, number, update)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(loop.Trainer, "_epoch", stopping)
        brittle.train("photos", net, out="m", **options)
    assert brittle.train("photos", net, out="m", **options).digest() == whole.digest()
    nn.init.zeros_(net.unused.bias)
    with pytest.raises(BrittleError, match="differs in: model"):
        brittle.train("photos", net, out="m", **options)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda net: Wrapped(net, after=lambda z: z.softmax(1)),
        lambda net: Wrapped(net, after=lambda z: {"other": z[:, :2] * 0, "scores": z}),
        lambda net: Wrapped(net, before=lambda x: x.view(len(x), -1).view(x.shape)),
        lambda net: net.double(),
        lambda net: Moody(net),
        lambda net: nn.utils.weight_norm(net.body[3]) and net,
    ],
    ids=[
        "probabilities",
        "several outputs",
        "contiguous only",
        "float64",
        "other in training",
        "weight norm",
    ],
)
@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_awkward_modules_are_trained_in_their_own_form(net, wrap):
    model = wrap(net)
    trained = brittle.train("photos", model, out="m", **OPTIONS, **QUICKLY)
    moved = changed(model.state_dict(), weights := load_file("m/model.safetensors"))
    assert any("body.0" in key for key in moved) and not any("scores" in key for key in moved)
    assert all(weights[key].dtype == value.dtype for key, value in model.state_dict().items())
    assert brittle.evaluate(trained, "photos", eps=0).accuracy(0) == 1


def test_small_images_train_on_labels_in_the_form_that_ships(net):
    brittle.train("photos", model := Moody(net), out="m", epochs=2, **OPTIONS | {"size": 16})
    assert record("m")["accuracy"] == 1
    assert "model.body.1.running_mean" in changed(
        model.state_dict(), load_file("m/model.safetensors")
    )


@pytest.mark.parametrize("batch", [1, 4])
def test_an_export_for_a_fixed_batch_gives_every_image_its_own_features(net, batch):
    x = torch.rand(6, 3, 16, 16)
    torch.export.save(torch.export.export(net, (x[:batch],)), "net.pt2")
    model = brittle.load_model("net.pt2").cpu()
    student = learner.Learner(model, Scorer(model, (3, 16, 16), x.device, Batches(6)), x[:2])
    assert torch.allclose(student(x).features, net.body(x).mean((2, 3)), atol=1e-5)


def test_a_loaded_model_that_was_edited_is_not_built_again(net):
    model = brittle.load_model("net.py:Net", weights="own.pt", **OPTIONS)
    brittle.train("photos", model, out="same", epochs=1)
    assert brittle.load_model("same").classes == model.classes
    model.net.body[3].stride = (2, 2)
    assert brittle.train("photos", model, out="edited", epochs=1).net.body[3].stride == (2, 2)
    with pytest.raises(BrittleError, match="holds no code"):
        brittle.load_model("edited")


def test_copies_of_training_images_are_not_held_out(net):
    shutil.copytree("photos", "data/train")
    write_colours(Path("data/val"), NAMES, 20)
    trained = brittle.train("data", net, out="m", epochs=1, **OPTIONS)
    assert record("m")["held_out"] == 12 and "48 held-out images are training" in trained.summary


def test_bfloat16_learns_as_float32_does(net, monkeypatch):
    steps = []
    for is_fast in (False, True):
        monkeypatch.setattr(learner, "_has_fast_bfloat16", lambda _, is_fast=is_fast: is_fast)
        trained = brittle.train(
            "photos", net, out=f"{is_fast}", against="darker", epochs=1, **OPTIONS
        )
        steps.append((trained.net.body[0].weight.cpu() - net.body[0].weight).flatten())
    assert 0.8 < torch.cosine_similarity(*steps, dim=0) < 1


def test_one_logit_and_tensors_in_another_range(tmp_path):
    labels = torch.arange(80) % 2
    x = (torch.rand(80, 6) + labels[:, None] - 1).view(80, 1, 2, 3)
    model = nn.Sequential(nn.Flatten(), nn.Linear(6, 1))
    aim = {"adversarial": "pgd", "eps": 0.1, "learning_rate": 0.03}
    trained = brittle.train((x, labels), model, out=tmp_path, bounds=(-1, 1), epochs=30, **aim)
    assert trained.bounds == (-1, 1) and record(tmp_path)["attacked_accuracy"] == 1


def exported(net):
    free = {"x": {0: torch.export.Dim.AUTO}}
    torch.export.save(
        torch.export.export(net, (torch.rand(2, 3, 80, 80),), dynamic_shapes=free), "net.pt2"
    )
    return "net.pt2", OPTIONS


def on_the_hub(_):
    layers = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.ViTConfig(
        image_size=32, patch_size=8, intermediate_size=16, id2label=dict(enumerate(NAMES)), **layers
    )
    hf.ViTForImageClassification(config).save_pretrained("vit")
    hf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("vit")
    return "hf:vit", {"size": 48}


@pytest.mark.parametrize("publish", [exported, on_the_hub])
def test_a_folder_from_any_form_opens_elsewhere_and_trains_again(net, publish, monkeypatch):
    spec, options = publish(net)
    original = brittle.load_model(spec, **options)
    first = brittle.train("photos", spec, out="first", **options, **QUICKLY)
    assert first.classes == original.classes and first.digest() != original.digest()
    assert first.preprocessing.size == original.preprocessing.size
    monkeypatch.chdir("photos")
    assert brittle.load_model("../first").digest() == first.digest()
    second = brittle.train(".", "../first", out="../second", epochs=1)
    assert second.digest() != first.digest() and second.trained_on == first.trained_on


def test_a_shared_folder_runs_no_code_of_its_own(net, monkeypatch, tmp_path):
    trained = brittle.train("photos", "net.py:Net", weights="own.pt", out="m", epochs=1, **OPTIONS)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert brittle.load_model("m").digest() == trained.digest()
    shutil.copy("net.py", "m")
    monkeypatch.chdir("m")
    with pytest.raises(BrittleError, match="Name it as the MODEL"):
        brittle.load_model(".")


def test_images_that_the_original_may_have_seen_pass_no_gate(net):
    shutil.move("photos", "train")
    brittle.train("train", net, out="m", epochs=1, **OPTIONS)
    result = brittle.evaluate("net.py:Net", "train", weights="m", eps=0)
    assert len(result.run.images) == 12 and not codes(result)
    with pytest.raises(BrittleError, match="trained-on"):
        result.meets("1%@0")


def test_a_hub_model_keeps_its_classes_if_the_labels_are_among_them(resnet, tmp_path):
    def train(name, labels):
        data = write_colours(tmp_path / name, labels, 3)
        return brittle.train(data, resnet, out=data / ".m", size=32, against="blur")

    assert train("numbers", ["0", "1"]).classes == ["0", "1"]
    data = write_colours(tmp_path / "data", ["goldfish", "n01440764"], 3)
    trained = brittle.train(data, resnet, out=tmp_path / "m", size=32, against="blur", epochs=1)
    assert len(trained.classes) == 1000 and "only 2 of the model's 1,000" in trained.summary


def test_the_walk_from_a_checkpoint_to_a_gate(net, cli):
    """On a smaller network and smaller pictures than the page has."""
    page = Path(__file__).parents[1] / "docs/hardening.md"
    Path("net.py").write_text(NET + "build = Net")
    Path("own.pt").rename("best.pt")
    write_colours(Path("new"), NAMES, 30)
    shutil.move("photos", "old")
    shutil.copytree("old", "photos/train")
    for name in NAMES:
        for path in sorted(Path("new", name).iterdir(), key=lambda path: int(path.stem))[:16]:
            path.unlink()
    shutil.move("new", "photos/validation")
    printed = []
    for line in "".join(blocks(page, "console")).splitlines():
        line = re.sub(r"--size .* --std \S+", FLAGS.partition(".pt ")[2].replace("80", "16"), line)
        words = shlex.split(line.removeprefix("$ brittle "))
        done = cli(*words, *{"check": ["--sample", 1], "train": ["--epochs", 2]}.get(words[0], []))
        assert done.code == 0, (line, done.out, done.err)
        printed.append(done.out)
    assert not brittle.load("check").check.card.is_beside_training
    assert is_beside_training(["photos/validation"]) and not is_beside_training("photos/train")
    assert printed[-1].count("PASS") == 2 and Path("gain/comparison.html").exists()
    names = {"build": type(net)}
    exec(blocks(page, "python")[-1].replace("from net import build", ""), names)
    assert changed(net.state_dict(), names["net"].state_dict())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model model.onnx", "Give the torch model behind it"),
        ("--model net.py:answers --size 80", "Give the torch model behind it"),
        ("--model mlp --weights own.pt", "Name yours with --model"),
        (f"--model net.py:Net {FLAGS} --against blurr", "Did you mean 'blur'"),
        (f"--model net.py:Net {FLAGS} --adversarial pgd --eps 8", "8/255"),
        (f"--model net.py:Net {FLAGS} --classes a,b,c", "--label-map"),
        ("--model mlp --against ,", "names no change"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_the_way_forward(net, cli, arguments, message):
    done = cli("train", "photos", *arguments.split(), "--out", "m")
    assert done.code == 2 and message in done.err and not Path("m").exists()


def test_modules_with_no_gradient_are_refused(net):
    rounding = Wrapped(net, before=lambda x: x.round(decimals=1))
    with pytest.raises(BrittleError, match="no gradient to its input"):
        brittle.train("photos", rounding, out="m", **OPTIONS, **QUICKLY)
    with pytest.raises(BrittleError, match="no gradient reaches its weights"):
        brittle.train("photos", Wrapped(net, after=torch.detach), out="m", **OPTIONS)


@pytest.mark.parametrize(
    ("kind", "clean", "before", "after", "said"),
    [
        ("attack", 90, 0, 60, "it helped, and won back 67% of the loss."),
        ("attack", 90, 0, 0, "it did not help. Try a smaller --eps"),
        ("attack", 90, 10, 12, "which could be chance. Try"),
        ("attack", 70, 0, 60, "It cost 20.0 points of clean accuracy."),
        ("change", 90, 50, 62, "30% of the loss. A head can do only so much: add --fine-tune."),
        ("change", 90, 89, 89, "there was little to win back"),
        ("change", 90, 89, 84, "it did not help"),
        ("change", 90, 70, 40, "it did harm"),
        ("change", 100, 70, 78, "it gained no more than unchanged images did"),
    ],
)
def test_the_verdict_is_plain(kind, clean, before, after, said):
    scores = [
        Score(
            kind="unchanged", title="", total=100, before=90, after=clean, lost=max(0, 90 - clean)
        ),
        Score(
            kind=kind, title="", total=100, before=before, after=after, lost=max(0, before - after)
        ),
    ]
    course = "head" if kind == "change" else "own"
    training = Training(course=course, scores=scores, images=300, held_out=100, accuracy=0.9)
    assert said in " ".join(verdict(training))
