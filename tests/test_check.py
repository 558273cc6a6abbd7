"""`brittle check`, from the command and from Python."""

import json
import shlex
import shutil

import pytest
import torch
from helpers import Wrapped

import brittle
from brittle.report.check.decision import decide
from brittle.threats.changes import CHANGES


def counts(checked):
    return {name: (line.correct, line.total) for name, line in checked.check.lines.items()}


def test_each_row_is_the_run_that_evaluate_makes(checks, digits):
    checked = brittle.load(checks.good)
    assert set(checked.left_out) == {"colour-cast"} and not checked.findings
    assert {*CHANGES, "unchanged", "worst-pose", "weights", "upload", "outsider"} == {
        *checked.rows, *checked.left_out,
    }  # fmt: skip
    same = {
        "zoom": {"change": "zoom", "pointwise": True},
        "worst-pose": {"change": "pose", "limit": 8},
        "weights": {"limit": 8},
        "upload": {"through": "jpeg:75", "limit": 8},
        "outsider": {"queries": 100, "limit": 8},
    }
    for name, options in same.items():
        row = brittle.load(checks.good / "rows" / name)
        alone = brittle.evaluate(digits.folder, checks.data, eps=row.run.settings.eps, **options)
        assert row.curve == alone.curve and row.run.data.digest == alone.run.data.digest
    assert checked.accuracy() > checked.accuracy("zoom:mild") - 0.01 > checked.accuracy("zoom")
    assert checked.accuracy("strong") <= checked.accuracy("Zoom strong")
    assert brittle.verify(checks.good).valid > 0


def test_gates_on_rows_and_their_exit_codes(checks, cli, tmp_path):
    folder = shutil.copytree(checks.good, tmp_path / "check")
    gates = ["--require", "50%@mild", "--require", "99%@weights:strong"]
    done = cli(*checks.command, *gates, "--out", folder)
    assert done.code == 1 and "PASS: blur:mild" in done.out and "FAIL: weights:strong" in done.out
    assert "No: it fails your gate" in done.out and done.err.startswith("Unchanged images: ")
    assert f"brittle evaluate {checks.command[1]} {checks.data} --change" in done.out
    page = (folder / "report.html").read_text()
    assert "evaluate PATH/TO/model PATH/TO/new.npz" in page and str(checks.data) not in page
    checked = brittle.load(folder)
    assert counts(checked) == counts(brittle.load(checks.good)) and len(checked.verdicts) == 12
    assert checked.meets("at least 80% at unchanged") and not checked.meets("99%@zoom")
    assert "raise --sample" in checked.meets("70%@weights:mild").message
    with pytest.raises(brittle.BrittleError, match="--accept queries"):
        checked.meets("1%@outsider")
    with pytest.raises(brittle.BrittleError, match=r"left out.*grey"):
        checked.meets("1%@color-cast:mild")
    (folder / "report.html").unlink()
    assert cli("report", folder).code == cli("report", folder / "rows/blur").code == 0
    assert len(list(folder.rglob("report.html"))) == 2
    assert cli(*checks.command, "--sample", 9, "--out", folder).code == 2
    assert cli(*checks.command, "--limit", 50, "--out", folder).code == 2
    assert json.loads((folder / "check.json").read_text())["gates"]


def test_the_next_commands_run_as_written(checks, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(checks.good.parent)
    explore, *remedies, gate = decide(brittle.load(checks.good).check).steps
    assert remedies[-1].command == (
        "brittle train new.npz --model model --adversarial pgd --eps 26/255 --out hardened"
    )
    for number, remedy in enumerate(remedies):
        words = shlex.split(remedy.command)[1:-1]
        assert cli(*words, tmp_path / f".{number}", "--epochs", 1).code == 0
    assert cli(*shlex.split(explore.command)[1:-1], tmp_path).code == 0
    assert brittle.load(checks.good).meets(shlex.split(gate.command)[-3])


def test_training_takes_the_folder_above_a_validation_folder_and_a_new_name(checks):
    check = brittle.load(checks.good).check
    check.card.is_beside_training = True
    steps = decide(check, ["runs/hardened", "photos/val", "--reject-class", "0"]).steps
    assert steps[-2].command == (
        "brittle train photos --model runs/hardened --adversarial pgd --eps 26/255 "
        "--out hardened-again"
    )


def test_a_time_limit_gives_a_page_and_the_same_call_finishes(checks, digits, tmp_path):
    def run(model=digits.folder, **options):
        return brittle.check(model, checks.data, sample=8, out=tmp_path, **options)

    first = run(time=0.001, require="1%@blur:mild")
    assert list(first.rows) == ["unchanged"] and first.verdicts[0].status == "refused"
    assert "This check is unfinished" in (tmp_path / "report.html").read_text()
    assert run(time=0.001).check.lines["unchanged"].total > first.check.lines["unchanged"].total
    with pytest.raises(brittle.BrittleError, match="differs in: model"):
        run(Wrapped(digits.model, after=lambda z: z.roll(1, 1)))
    assert counts(run()) == counts(brittle.load(checks.good))
    assert not list(tmp_path.rglob("unfinished"))


def test_a_model_that_gives_only_labels_gets_the_rows_that_it_can(checks):
    checked = brittle.load(checks.labels)
    assert set(checked.left_out) == {"colour-cast", "weights", "upload"}
    assert checked.rows["outsider"].run.model.gives_labels
    assert "weights was not tried" in repr(checked) and "Left out: upload" in repr(checked)


def test_checks_compare_row_by_row(checks, cli, tmp_path):
    compared = brittle.compare(checks.good, checks.labels, no_regression=True)
    (worse,) = compared.differences["darker:strong"]
    assert worse.lost > 50 and not any(d.lost for d in compared.differences["brighter:mild"])
    assert "labels is worse than" in repr(compared) and "weights is not compared" in repr(compared)
    statuses = {v.message.split(": ")[0]: v.status for v in compared.verdicts}
    assert (statuses["darker:strong"], statuses["unchanged"]) == ("fail", "pass")
    assert "refused" in statuses.values() and "outsider" not in statuses
    assert cli("compare", checks.good, checks.labels, "--no-regression").code == 1
    assert (
        cli("compare", checks.good, checks.good, "--no-regression", "--tolerance", "40%").code == 0
    )
    assert (
        cli("compare", checks.labels, checks.good, "--no-regression", "--tolerance", "40%").code
        == 2
    )
    assert "with other checks" in cli("compare", checks.good, checks.good / "rows/blur").err


def test_the_decision_follows_the_mild_changes(checks):
    good, labels = (decide(brittle.load(folder).check) for folder in (checks.good, checks.labels))
    assert good.verdict.startswith("For everyday use") and labels.verdict.startswith("Not yet")
    assert "an image 40% darker, costs" in labels.everyday


def test_colour_images_without_labels_or_a_folder(colours):
    checked = brittle.check(brittle.load_model(colours.model), torch.rand(3, 3, 16, 16), sample=1)
    assert not checked.left_out and checked.accuracy() == 1
    assert "No decision: put the findings right" in repr(checked) and "require" not in repr(checked)
    assert "fit to ship" in checked._repr_html_()
