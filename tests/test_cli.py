import inspect
import subprocess
import sys

import pytest
from helpers import write_colours

import brittle
from brittle.attacks import BY_NAME
from brittle.cli import commands


def test_help_and_usage_errors_do_not_wait_for_torch():
    for arguments in (["--help"], ["evaluate", "m", "d", "--out", "o", "--eps", "8"], ["evaluate"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "brittle", *arguments],
            capture_output=True,
            text=True,
        )
        assert done.returncode == (0 if arguments == ["--help"] else 2)
        assert (
            "typer" in done.stderr and " torch" not in done.stderr and " numpy" not in done.stderr
        )


def test_the_command_has_the_librarys_names_and_defaults(cli):
    assert all(
        name in cli("evaluate", "--help").out.replace("-\n", "-").replace(" ", "")
        for name in BY_NAME
    )
    for command, function in [
        (commands.evaluate, brittle.evaluate),
        (commands.check, brittle.check),
        (commands.attack, brittle.attack_photos),
        (commands.patch, brittle.patch),
        (commands.train, brittle.train),
        (commands.verify, brittle.verify),
    ]:
        flags, keywords = (inspect.signature(f).parameters for f in (command, function))
        assert keywords.keys() - flags.keys() <= {"progress", "pictures", "distributed"}
        shared = flags.keys() - {"out", "keep_examples"}
        assert len(shared) > 6 and all(flags[k].default == keywords[k].default for k in shared)


def test_from_folder_to_report(colours, cli, tmp_path):
    done = cli(
        "evaluate",
        colours.model,
        colours.data,
        "--attack",
        "fgsm,pgd",
        "--eps",
        "0,1/255,0.3",
        "--out",
        tmp_path,
    )
    assert done.code == 0
    assert all(
        text in done.out
        for text in ("12/12", "73.5–100.0%", "1/255", "0/12", "fgsm", "pgd", "noise")
    )
    assert brittle.load(tmp_path).run.provenance.command.startswith("brittle evaluate ")
    for name in ("report.html", "curve.png", "curve.svg", "images.csv"):
        (tmp_path / name).unlink()
    assert cli("report", tmp_path).code == 0 and len(list(tmp_path.glob("curve.*"))) == 2


def test_the_demo(cli, tmp_path):
    done = cli("demo", "--out", tmp_path)
    result = brittle.load(tmp_path / "run")
    assert done.code == 0 and "Accuracy" in done.out and (tmp_path / "run/report.html").exists()
    assert result.accuracy() > 0.92 and result.accuracy("weights") < 0.5 and not result.findings
    assert "Fit to ship? For everyday use, but not" in done.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate {model} {tmp}/nowhere", "no folder or file"),
        ("evaluate {data} {model}", "no images"),
        ("evaluate {model} {data} --eps -1", "negative"),
        ("evaluate {model} {data} --eps 8", "8/255"),
        ("evaluate {model} {data} --attack magic", "Unknown attack"),
        ("evaluate {model} {data} --target purple", "blue, green, red"),
        ("evaluate {model} {data} --limit 0", "1 or more"),
        ("evaluate {model} {tmp}/one", "match none"),
        ("evaluate {model} {tmp}/bad.png", "bad.png is not in an image format"),
        ("evaluate {model} {data} --change fog", "Unknown change"),
        ("evaluate {model} {data} --change darker --eps 50", "Did you mean 50%?"),
        ("evaluate {model} {data} --change noise --eps 8", "8/255"),
        ("evaluate {model} {data} --change blur --norm l2", "only one"),
        ("evaluate {model} {data} --change blur --attack pgd", "auto, noise"),
        ("evaluate {model} {data} --through jpeg:0", "from 1 to 100"),
        ("evaluate {model} {data} --through jpeg --norm l0", "linf, l2 and l1"),
        ("check {model} {data} --require 80%@blurr", "Did you mean 'blur'"),
        ("check {model} {data} --require 80%", "80%@blur:mild"),
        ("check {model} {data} --sample 0", "1 or more"),
        ("train {tmp}/one --model mlp", "only one class"),
        ("train {tmp}/one/only --model mlp", "no labels"),
        ("train {data} --model resnet", "cifar-resnet"),
        ("train {data} --model mlp --adversarial pgd", "--eps"),
        ("train {data} --epochs 3", "--fine-tune"),
        ("patch {model} {data} --target red --area 90%", "40%"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(colours, cli, tmp_path, arguments, message):
    write_colours(tmp_path / "one", ["only"], 3)
    (tmp_path / "bad.png").write_text("text")
    words = arguments.format(model=colours.model, data=colours.data, tmp=tmp_path).split()
    done = cli(*words, "--out", tmp_path / "out")
    assert done.code == 2 and message in done.err and done.err.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "name", ["thesis.tex", "check.json", "job.json", "result.json", "model.json"]
)
def test_a_folder_with_other_work_is_left_alone(colours, cli, tmp_path, name):
    (tmp_path / name).write_text("{}")
    for words in (
        ["evaluate", colours.model, colours.data],
        ["train", colours.data, "--model", "mlp"],
        ["attack", colours.model, colours.data / "red/0.png"],
        ["check", colours.model, colours.data],
        ["demo"],
    ):
        assert cli(*words, "--out", tmp_path).code == 2
        assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_a_crash_is_an_error_and_never_a_verdict(colours, cli, tmp_path):
    (tmp_path / "net.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        assert len(x) < 20, 'boom'\n"
        "        return x.mean((2, 3)).flip(1)\n"
    )
    words = [
        "evaluate",
        f"{tmp_path}/net.py:Net",
        colours.data,
        "--require",
        "1%@0.01",
        "--out",
        tmp_path / "r",
    ]
    done = cli(*words)
    assert (
        done.code == 2
        and "boom" in done.err
        and "Traceback" not in done.err
        and "PASS" not in done.out
    )
    assert "Traceback" in cli("--traceback", *words).err
