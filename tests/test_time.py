"""A run can stop at a time limit with a fair sample, and go on from there."""

import shutil
import time
from datetime import timedelta

import pytest
import torch
from helpers import Wrapped, linear_problem

import brittle
from brittle import BrittleError, progress
from brittle.durations import parse_duration

AT_ONCE = 1e-9  # up before the first image


class Timed(Wrapped):
    """Under `clock`, each image through it takes a second, and nothing else takes any time."""

    seen = 0

    def forward(self, x):
        Timed.seen += len(x)
        return super().forward(x)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: float(Timed.seen))


@pytest.fixture(scope="module")
def problem():
    problem = linear_problem(count=120)
    assert problem.y.bincount().max() > 1.5 * problem.y.bincount().min()
    problem.model = Timed(problem.model)
    return problem


def evaluate(problem, data=None, **options):
    usual = {"eps": 0.01, "attack": "pgd:steps=20", "pictures": 0}
    return brittle.evaluate(
        problem.model, problem.data if data is None else data, **usual | options
    )


def assert_same(one, other):
    assert one.run.images == other.run.images and one.curve == other.curve
    assert one.run.data.digest == other.run.data.digest
    assert torch.equal(one.adversarials(), other.adversarials())


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (90, 90), (0.5, 0.5), ("120", 120), ("90s", 90), ("2m", 120), ("2 MIN", 120),
        ("1.5h", 5400), ("1h30m", 5400), ("1 hour 5 seconds", 3605), (timedelta(minutes=1), 60),
    ],
)  # fmt: skip
def test_times_are_read_as_people_write_them(given, seconds):
    assert parse_duration(given) == seconds


@pytest.mark.parametrize(
    "given", [0, -1, "0s", "-2m", "", "soon", "2x", "1h30", "nan", "inf", True]
)
def test_what_is_no_time_is_refused(linear, given):
    with pytest.raises(BrittleError, match="as a time limit"):
        brittle.evaluate(linear.model, linear.data, time=given)


@pytest.mark.parametrize("seconds", [AT_ONCE, 300, 900])
@pytest.mark.parametrize("kind", ["unbalanced", "unlabelled", "limited", "targeted"])
def test_a_stopped_run_is_the_run_with_that_limit(problem, clock, kind, seconds):
    data = problem.x if kind == "unlabelled" else problem.data
    options = {"target": (problem.y + 1) % 5} if kind == "targeted" else {"seed": 3}
    limit = 110 if kind == "limited" else None
    stopped = evaluate(problem, data, time=seconds, limit=limit, **options)
    count = len(stopped.distances)
    assert 1 <= count < stopped.run.stopped.total == (limit or 120)
    assert_same(stopped, evaluate(problem, data, limit=count, **options))
    assert f"holds {count} of {limit or 120} images" in " ".join(repr(stopped).split())


def test_it_stops_close_to_the_limit(problem, clock):
    assert 700 < evaluate(problem, time=900).run.provenance.seconds < 1100


@pytest.mark.parametrize("times", [[AT_ONCE, AT_ONCE], [900, 1200], [AT_ONCE, "1d"]])
def test_going_on_ends_with_the_uninterrupted_result(problem, clock, tmp_path, monkeypatch, times):
    monkeypatch.setattr(brittle.Result, "report", lambda _: None)
    whole = evaluate(problem, out=tmp_path / "whole", save_images=True)
    results = [evaluate(problem, out=tmp_path / "run", save_images=True, time=t) for t in times]
    assert len(results[0].distances) < len(results[1].distances)
    before = Timed.seen
    resumed = evaluate(problem, out=tmp_path / "run", save_images=True)
    assert AT_ONCE in times or Timed.seen - before < whole.run.provenance.forwards
    assert_same(resumed, whole)
    assert resumed.run.stopped is None and resumed.run.findings == whole.run.findings
    ours, theirs = (
        {p.relative_to(r.folder) for p in r.folder.rglob("*")} for r in (resumed, whole)
    )
    assert ours == theirs
    with pytest.raises(BrittleError, match="gone on since"):
        results[0].adversarials()


def test_ample_time_changes_nothing_even_for_a_random_model(problem):
    model = Wrapped(problem.model, after=lambda z: z + 0.01 * torch.randn_like(z))
    timed, plain = (
        brittle.evaluate(model, problem.data, eps=0.03, attack="fgsm", limit=30, time=limit)
        for limit in ("1h", None)
    )
    assert_same(timed, plain)
    assert timed.run.stopped is None


def test_a_slow_model_gets_batches_by_its_passes(problem, clock, tmp_path, monkeypatch):
    monkeypatch.setattr("brittle.models.preflight._MOST_ON_CPU", 4)
    monkeypatch.setattr(brittle.Result, "report", lambda _: None)
    options = {"eps": 0.001, "attack": "pgd:steps=20", "limit": 24}
    evaluate(problem, out=tmp_path, time=500, **options)
    sizes = [path.stem.split("-") for path in tmp_path.glob("unfinished/*.safetensors")]
    assert len(sizes) > 4 and max(int(stop) - int(start) for start, stop in sizes) == 2
    assert_same(evaluate(problem, out=tmp_path, **options), evaluate(problem, **options))


def test_labels_are_matched_on_all_the_images(problem):
    names = ["abcde"[label] for label in problem.y]
    assert evaluate(problem, (problem.x, names), time=AT_ONCE).accuracy(0) == 1


def test_a_stopped_run_can_fail_a_gate_but_passes_only_if_that_is_accepted(problem, clock):
    stopped = evaluate(problem, eps=[0, 0.2], time=500, accept="weak-attack")
    assert stopped.meets("90%@0.2").status == "fail"
    with pytest.raises(BrittleError, match="--accept unfinished"):
        stopped.meets("50%@0")
    assert "unfinished" in stopped.meets("50%@0", accept="unfinished").accepted


def test_stopped_runs_are_compared_on_the_images_that_they_share(problem, clock):
    short, long, whole = (evaluate(problem, time=seconds) for seconds in (400, 900, None))
    compared = brittle.compare(whole, long, short, names=["whole", "long", "short"])
    assert {(d.total, d.gained, d.lost) for d in compared.differences} == {
        (len(short.distances), 0, 0)
    }
    assert compared.runs[0].curve == short.curve and "long, short stopped" in repr(compared)
    with pytest.raises(BrittleError, match="unfinished"):
        compared.no_regression("50%", accept="weak-attack")
    with pytest.raises(BrittleError, match="different images"):
        brittle.compare(short, evaluate(problem, (problem.x, problem.y.roll(1))))


def test_the_command_stops_reports_and_goes_on(colours, cli, tmp_path):
    command = ["evaluate", colours.model, colours.data, "--eps", "60/255", "--attack", "pgd"]
    command += ["--save-images", "--out", run := tmp_path / "run"]
    assert cli(*command, "--time", "soon").code == 2 and not run.exists()
    stopped = cli(*command, "--time", AT_ONCE)
    assert stopped.code == 0
    for said in (stopped.out, (run / "report.html").read_text()):
        assert "holds 1 of" in said and "without --time" in said
    assert "1 of 1 files are valid" in cli("verify", run).out
    shutil.rmtree(run / "unfinished")  # without its stored work, it starts again
    assert "Stopped" not in cli(*command).out and cli("verify", run).code == 0


@pytest.mark.parametrize(
    ("eps", "words"), [("8/255", "accuracy so far"), (None, "median distance so far")]
)
def test_progress_shows_the_running_estimate(problem, capsys, monkeypatch, eps, words):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    options = {"eps": eps, "attack": "deepfool", "batch_size": 16}
    evaluate(problem, progress=True, **options)
    said, sample = capsys.readouterr().err, evaluate(problem, limit=48, **options)
    if eps:
        assert f"48/120, {words} {sample.accuracy(eps):.1%} at 8/255" in said
    else:
        assert (
            f"48/120, {words} {sample.run.wording.long(sample.run.summary.median_distance)}" in said
        )
