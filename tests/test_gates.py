"""Any run can fail a gate; only a trustworthy one can pass."""

import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from helpers import Sign, Wrapped, codes, linear_problem, write_colours
from torch.nn import functional as F

import brittle
from brittle import BrittleError
from brittle.attacks import APGD, Square
from brittle.runs.intervals import interval

EPS = 0.005
LOW, HIGH = f"20%@{EPS}", f"99.9%@{EPS}"


@pytest.fixture(scope="module")
def problem():
    return linear_problem(count=100)


def needed_names(check):
    """What the refusal says has to be accepted."""
    with pytest.raises(BrittleError, match="cannot pass") as refusal:
        check()
    return re.search(r"--accept ([\w,-]+)", str(refusal.value))[1].split(",")


def test_a_default_run_passes_with_nothing_accepted(problem):
    result = brittle.evaluate(problem.model, problem.data, require=[LOW, HIGH])
    assert [(v.status, v.accepted) for v in result.verdicts] == [("pass", []), ("fail", [])]
    assert result.meets(LOW) and not result.meets(HIGH)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"attack": "fgsm"}, "weak-attack"),
        ({"attack": APGD(steps=1)}, "weak-attack"),
        ({"attack": Square(steps=20)}, "weak-attack"),
        ({"attack": "fmn:steps=20"}, "weak-attack"),
        ({"attack": Sign()}, "weak-attack"),
        ({"effort": "quick"}, "weak-attack"),
        ({"target": 0}, "targeted"),
        ({"source": linear_problem(count=100).model}, "transfer"),
    ],
)
def test_a_weaker_run_can_fail_but_passes_only_if_that_is_accepted(problem, options, name):
    result = brittle.evaluate(problem.model, problem.data, eps=EPS, **options)
    assert needed_names(lambda: result.meets(LOW)) == [name]
    assert result.meets(HIGH).status == "fail"
    verdict = result.meets(LOW, accept=name)
    assert verdict and verdict.accepted == [name] and name in verdict.message


def test_auto_beside_a_weaker_attack_still_passes(problem):
    assert brittle.evaluate(problem.model, problem.data, eps=EPS, attack="fgsm,auto").meets(LOW)


def test_one_answer_to_unlabelled_images_does_not_pass(problem):
    cat = Wrapped(problem.model, after=lambda z: z + 1000 * torch.eye(5)[3])
    result = brittle.evaluate(cat, problem.x[:20], eps=EPS)
    assert result.accuracy(EPS) == 1 and "unlabelled" in needed_names(lambda: result.meets(LOW))


def test_a_model_that_returns_only_its_label_does_not_pass(linear):
    model = Wrapped(linear.model, after=lambda z: F.one_hot(z.argmax(1), 5).float())
    result = brittle.evaluate(model, linear.data, eps=0.03, effort="quick", accept="weak-attack")
    assert needed_names(lambda: result.meets("1%@0.03")) == ["masked-gradients"]


@pytest.mark.parametrize(
    ("disguise", "norm", "words"),
    [
        ({"before": lambda x: 2 * x.detach() - x}, "l1", "wrong way"),
        ({"after": lambda z: F.one_hot(z.argmax(1), 5) + 1e-3 * z.flip(1)}, "linf", "scores jump"),
    ],
)
def test_misleading_gradients_do_not_pass(linear, disguise, norm, words):
    result = brittle.evaluate(Wrapped(linear.model, **disguise), linear.data, norm=norm, eps=EPS)
    assert needed_names(lambda: result.meets(LOW)) == ["masked-gradients"]
    assert words in result.findings[0]


def test_copies_of_one_image_do_not_pass(linear):
    copies = linear.x[:3].repeat(20, 1, 1, 1), linear.y[:3].repeat(20)
    result = brittle.evaluate(linear.model, copies, eps=EPS)
    assert needed_names(lambda: result.meets(LOW)) == ["duplicates"]


def test_findings_do_not_depend_on_out(problem, tmp_path):
    model = Wrapped(problem.model, before=lambda x: 2 * x.detach() - x)
    bare, stored = (
        brittle.evaluate(model, problem.data, eps=0.1, attack="fmn:steps=10", out=out)
        for out in (None, tmp_path)
    )
    assert bare.findings == stored.findings and "no-better-than-noise" in codes(bare)
    assert needed_names(lambda: bare.meets("1%@0.1", "weak-attack")) == ["no-better-than-noise"]


def test_training_images_do_not_pass(colours, tmp_path):
    shutil.copytree(colours.data / "red", tmp_path / "some/red")
    part = brittle.evaluate(colours.model, tmp_path / "some", eps=EPS)
    assert needed_names(lambda: part.meets(LOW)) == ["trained-on"]
    for name in ("train", "validation"):
        write_colours(tmp_path / "copied" / name, ["blue", "green"], 8)
    model = brittle.train(tmp_path / "copied", "mlp", out=tmp_path / "model", epochs=30)
    copied = brittle.evaluate(model, tmp_path / "copied", eps=EPS)
    assert needed_names(lambda: copied.meets(LOW)) == ["trained-on"]


def test_a_training_folder_does_not_pass_for_a_model_from_elsewhere(colours, tmp_path):
    model = Wrapped(brittle.load_model(colours.model))
    shutil.copytree(colours.data, tmp_path / "train")
    result = brittle.evaluate(model, tmp_path, eps=EPS, size=16)
    assert needed_names(lambda: result.meets(LOW)) == ["trained-on"]
    shutil.copytree(colours.data, tmp_path / "val")
    result = brittle.evaluate(model, tmp_path, eps=EPS, size=16)
    assert needed_names(lambda: result.meets(LOW)) == ["trained-on"]


def test_skipped_files_do_not_pass(colours, cli, tmp_path):
    data = shutil.copytree(colours.data, tmp_path / "data")
    (data / "red/lost.png").write_text("version https://git-lfs.github.com/spec/v1\n")
    gate = ["evaluate", colours.model, data, "--skip-unreadable", "--require", LOW]
    refused = cli(*gate, "--out", tmp_path / "run")
    assert refused.code == 2 and "--accept skipped-files" in refused.err
    assert "Gate refused" in (tmp_path / "run/report.html").read_text()
    accepted = cli(*gate, "--accept", "skipped-files", "--out", tmp_path / "run")
    assert accepted.code == 0 and "Accepted: skipped-files" in accepted.out
    (verdict,) = json.loads((tmp_path / "run/result.json").read_text())["gates"]
    assert (verdict["status"], verdict["accepted"]) == ("pass", ["skipped-files"])
    assert "Accepted: skipped-files" in (tmp_path / "run/report.html").read_text()
    assert cli(*gate, "--out", tmp_path / "run").code == 2


def test_a_misspelt_finding_is_refused_before_any_work():
    with pytest.raises(BrittleError, match="Did you mean 'weak-attack'"):
        brittle.evaluate("no model", "no data", accept=["weak_attack"])


def test_every_finding_can_be_accepted_and_is_explained():
    root = Path(brittle.__file__).parent
    source = "".join(path.read_text() for path in root.rglob("*.py"))
    names = set(re.findall(r'(?:code=|shortfall\()"([\w-]+)"', source))
    page = (Path(__file__).parents[1] / "docs/reading-results.md").read_text()
    problem = linear_problem(count=2)
    assert len(names) > 18 and not [name for name in names if f"`{name}`" not in page]
    assert (
        set(brittle.evaluate(problem.model, problem.x, eps=0, accept=names).run.accepted) == names
    )


def test_a_patch_gate_counts_images_and_not_placements(colours, tmp_path):
    result = brittle.patch(colours.model, colours.data, target="red", steps=1, out=tmp_path)
    assert result.run.repeats == 8
    names = needed_names(lambda: result.meets("50%@0"))
    low, _ = interval(12, 12)
    assert f"({low:.1%} to 100.0%)" in result.meets("50%@0", names).message
    assert result.meets("90%@0", names).status == "undecided"


def statuses(*runs, **options):
    return {v.status for v in brittle.compare(*runs, no_regression=True, **options).verdicts}


def test_an_unchanged_model_passes_only_on_enough_images(problem, tmp_path):
    usual, few = (brittle.evaluate(problem.model, problem.data, limit=n) for n in (60, 5))
    assert statuses(usual, usual, out=tmp_path) == {"pass"}
    assert "Gate passed" in (tmp_path / "comparison.html").read_text()
    assert statuses(few, few) == {"undecided"}


def test_by_default_a_loss_that_shows_fails_however_small():
    many = linear_problem(count=1500)
    worse = Wrapped(many.model, after=lambda z: z + 0.2 * torch.eye(5)[0])
    runs = [brittle.evaluate(model, many.data, eps=0) for model in (many.model, worse)]
    assert -0.04 < brittle.compare(*runs).differences[0].change < 0
    assert statuses(*runs) == {"fail"} and statuses(*runs, tolerance="6%") == {"pass"}


def test_a_comparison_needs_like_attacks_and_something_to_lose(problem):
    auto, fgsm = (
        brittle.evaluate(problem.model, problem.data, eps=EPS, attack=a) for a in ("auto", "fgsm")
    )
    mixed = brittle.compare(auto, fgsm)
    assert needed_names(mixed.no_regression) == ["different-attacks", "weak-attack"]
    assert all(mixed.no_regression(accept="different-attacks,weak-attack"))
    none_left = brittle.evaluate(problem.model, problem.data, eps=0.5)
    assert needed_names(brittle.compare(none_left, none_left).no_regression) == ["nothing-tested"]


def test_what_one_run_has_accepted_does_not_excuse_the_other(problem):
    excused, plain = (
        brittle.evaluate(problem.model, problem.data, eps=EPS, attack="fgsm", accept=accept)
        for accept in ("weak-attack", None)
    )
    assert statuses(excused, excused) == {"pass"} and statuses(excused, plain) == {"refused"}
