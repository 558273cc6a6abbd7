"""Nothing is lost to an interruption, and sharing the work changes no verdict."""

import errno
import json
import os
import subprocess
import sys
import time
import weakref

import pytest
import torch
from helpers import Sign, Wrapped, linear_problem

import brittle
from brittle import BrittleError
from brittle.attacks import PGD

OPTIONS = {"eps": [0.05, 0.1], "attack": "pgd:steps=3", "batch_size": 2}


class Fuse:
    """Counts images through the model, and raises once it has seen enough."""

    def __init__(self, error=None, after=0):
        self.error, self.after, self.seen = error, after, 0

    def __deepcopy__(self, memo):
        return self

    def __call__(self, x):
        self.seen += len(x)
        if self.error and self.seen > self.after:
            raise self.error
        return x


@pytest.mark.parametrize("error", [KeyboardInterrupt(), ZeroDivisionError()])
def test_a_stopped_run_resumes_to_the_same_result(digits, tmp_path, error):
    whole = brittle.evaluate(Wrapped(digits.model, count := Fuse()), digits.data, **OPTIONS)
    with pytest.raises(type(error)):
        brittle.evaluate(
            Wrapped(digits.model, Fuse(error, count.seen * 3 // 4)),
            digits.data,
            out=tmp_path,
            **OPTIONS,
        )
    assert not (tmp_path / "result.json").exists()
    with pytest.raises(BrittleError, match="unfinished"):
        brittle.load(tmp_path)
    resumed = brittle.evaluate(
        Wrapped(digits.model, rest := Fuse()), digits.data, out=tmp_path, pictures=0, **OPTIONS
    )
    assert resumed.run.images == whole.run.images and rest.seen < 0.75 * count.seen
    assert torch.equal(resumed.adversarials(), whole.adversarials())
    assert not (tmp_path / "unfinished").exists()


@pytest.mark.parametrize("writes", [2, 5, 11, 13])
def test_a_full_disk_loses_nothing(digits, tmp_path, monkeypatch, writes):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    whole = brittle.evaluate(digits.model, digits.data, **OPTIONS)
    with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
        patched.setattr(os, "fsync", fsync)
        brittle.evaluate(digits.model, digits.data, out=tmp_path, **OPTIONS)
    assert (
        brittle.evaluate(digits.model, digits.data, out=tmp_path, **OPTIONS).run.images
        == whole.run.images
    )
    assert (tmp_path / "report.html").exists()


class Rounding(torch.nn.Sequential):
    def forward(self, x):
        return super().forward((x * 255).round() / 255)


def test_another_source_is_another_job(linear, tmp_path):
    brittle.evaluate(linear.model, linear.data, eps=0.1, source=linear.model, out=tmp_path)
    with pytest.raises(BrittleError, match="differs in: source model"):
        brittle.evaluate(
            linear.model, linear.data, eps=0.1, source=linear_problem(seed=1).model, out=tmp_path
        )


def test_another_job_is_refused_and_nothing_is_overwritten(linear, tmp_path):
    def evaluate(model=linear.model, data=linear.data, **options):
        return brittle.evaluate(model, data, out=tmp_path, **{"eps": 0.1} | options)

    first = evaluate()
    stored = (tmp_path / "result.json").read_bytes()
    same_weights = torch.nn.Sequential(*linear.model, torch.nn.LogSoftmax(1), torch.nn.Tanhshrink())
    for change, words in [
        ({"eps": 0.2}, "eps"),
        ({"seed": 1}, "seed"),
        ({"attack": "pgd"}, "attacks"),
        ({"data": (linear.x.flip(3), linear.y)}, "data"),
        ({"model": same_weights}, "model"),
        ({"model": Rounding(*linear.model)}, "model"),
    ]:
        with pytest.raises(BrittleError, match=f"differs in: {words}"):
            evaluate(**change)
    assert evaluate().run == first.run and (tmp_path / "result.json").read_bytes() == stored


def test_two_processes_cannot_write_one_folder(linear, tmp_path):
    from brittle.files import writing_to

    with writing_to(tmp_path), pytest.raises(BrittleError, match="Another process"):
        brittle.evaluate(linear.model, linear.data, eps=0, out=tmp_path)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), RuntimeError("can't allocate memory")])
def test_out_of_memory_halves_the_batch(digits, error):
    def cramped(x):
        if len(x) > 5:
            raise error
        return x

    roomy, tight = (
        brittle.evaluate(Wrapped(digits.model, before), digits.data, eps=0.1, attack="fgsm")
        for before in (None, cramped)
    )
    assert torch.equal(roomy.distances, tight.distances)


def test_no_more_than_a_few_batches_are_held_at_once(linear):
    held, most_held, reads_between_passes = weakref.WeakValueDictionary(), [0], [0]

    class Watched(torch.utils.data.Dataset):
        def __len__(self):
            return 600

        def __getitem__(self, index):
            held[index] = image = linear.x[index % 12].clone()
            most_held.append(len(held))
            reads_between_passes[-1] += 1
            return image, linear.y[index % 12]

    model = Wrapped(linear.model, lambda x: reads_between_passes.append(0) or x)
    brittle.evaluate(model, Watched(), eps=0.3, attack="fgsm", batch_size=10)
    # Before the first pass every image is checked, and let go again.
    assert max(most_held) <= 64
    assert 0 < max(reads_between_passes[1:]) <= 40


def torchrun(*arguments, program=("-m", "brittle")):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    return subprocess.Popen(
        [*launcher, *loopback, *program, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def verdicts(folder):
    run = brittle.load(folder).run
    return [(image.predicted, [bool(o.example) for o in image.outcomes]) for image in run.images]


@pytest.mark.skipif(sys.platform != "linux", reason="finds a worker through /proc")
def test_workers_share_a_run_and_survive_a_kill(digits, digits_file, cli, tmp_path):
    command = [
        "evaluate",
        digits.folder,
        digits_file,
        "--eps",
        0.1,
        "--attack",
        "pgd",
        "--batch-size",
        4,
    ]
    command += ["--limit", 160, "--out"]
    cli(*command, tmp_path / "alone")
    launched = torchrun(*command, shared := tmp_path / "shared")
    deadline = time.monotonic() + 120
    while len(list(shared.glob("unfinished/*.json"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.005)
    with open(f"/proc/{launched.pid}/task/{launched.pid}/children") as children:  # noqa: PTH123
        os.kill(int(children.read().split()[-1]), 9)
    launched.communicate(timeout=120)
    assert launched.returncode != 0 and not (shared / "result.json").exists()
    output, _ = torchrun(*command, shared).communicate(timeout=120)
    assert "Resuming" in output and output.count("Report:") == 1
    assert verdicts(shared) == verdicts(tmp_path / "alone")
    assert brittle.load(shared).run.provenance.workers == 2


ONE_RANK_EVALUATES = """
import sys, torch, brittle
torch.distributed.init_process_group("gloo")
if torch.distributed.get_rank() == 0:
    brittle.evaluate(sys.argv[1], sys.argv[2], eps=0.1, attack="fgsm", limit=20, out=sys.argv[3])
total = torch.ones(1)
torch.distributed.all_reduce(total)
assert total == 2
torch.distributed.destroy_process_group()
"""


def test_one_rank_of_a_users_own_job_waits_for_no_other(digits, digits_file, tmp_path):
    (script := tmp_path / "job.py").write_text(ONE_RANK_EVALUATES)
    launched = torchrun(digits.folder, digits_file, tmp_path / "run", program=[script])
    output, _ = launched.communicate(timeout=120)
    assert launched.returncode == 0, output
    run = brittle.load(tmp_path / "run").run
    assert len(run.images) == 20 and run.provenance.workers == 1


def test_two_workers_train_one_model(digits_file, tmp_path):
    launched = torchrun("train", digits_file, "--model", "mlp", "--epochs", 3, "--out", tmp_path)
    output, _ = launched.communicate(timeout=120)
    assert launched.returncode == 0, output
    assert json.loads((tmp_path / "model.json").read_text())["training"]["accuracy"] > 0.85


NOISE, STEP = 0.01, 1.0


class Shaky(Sign):
    def forward(self, model, x, y, eps):
        return super().forward(model, x, y, STEP * eps)


class Around(brittle.BaseAttack):
    def __init__(self, inner):
        self.inner = inner

    def forward(self, model, x, y, eps):
        return self.inner.forward(model, x, y, eps)


@pytest.mark.parametrize("eps", [0.001, 0.3], ids=["none broken", "all broken"])
@pytest.mark.parametrize("constant", ["NOISE", "STEP"])
def test_a_changed_constant_is_another_job(linear, tmp_path, monkeypatch, constant, eps):
    model = Wrapped(linear.model, after=lambda z: z + NOISE * torch.randn_like(z))

    def evaluate(**options):
        return brittle.evaluate(
            model, linear.data, eps=eps, attack=Shaky(), out=tmp_path, **options
        )

    assert evaluate().run == evaluate(batch_size=3).run
    monkeypatch.setitem(globals(), constant, {"NOISE": 0.05, "STEP": 0.98}[constant])
    with pytest.raises(BrittleError, match=r"differs in: model.*replay"):
        evaluate(batch_size=3)


def test_only_behaviour_tells_one_attack_from_another(linear, tmp_path):
    class Idle(Sign):
        def forward(self, model, x, y, eps):
            return x

    def evaluate(inner):
        return brittle.evaluate(
            linear.model, linear.data, eps=0.1, attack=Around(inner), out=tmp_path
        )

    assert evaluate(Sign()).run == evaluate(Shaky()).run
    with pytest.raises(BrittleError, match="differs in: model or attack"):
        evaluate(Idle())


def test_a_resume_takes_a_smaller_batch_size(digits, tmp_path):
    options = {"eps": 0.1, "attack": "pgd", "out": tmp_path}
    whole = brittle.evaluate(digits.model, digits.data, eps=0.1, attack="pgd")

    def stop(x):
        if list(tmp_path.glob("unfinished/*.json")):
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt):
        brittle.evaluate(Wrapped(digits.model, stop), digits.data, batch_size=5, **options)
    sizes = []
    watched = Wrapped(digits.model, lambda x: sizes.append(len(x)) or x)
    resumed = brittle.evaluate(watched, digits.data, batch_size=2, **options)
    assert len(list(tmp_path.glob("examples/*"))) > 3 and max(sizes) == 2
    assert torch.equal(resumed.distances.isinf(), whole.distances.isinf())
    assert (resumed.adversarials() - digits.x).abs().max() <= 0.1001


def test_an_attacks_own_tensors_may_run_out_of_memory(digits, tmp_path):
    class Greedy(PGD):
        def craft(self, oracle, rows):
            if len(rows) > 3:
                raise torch.OutOfMemoryError
            return super().craft(oracle, rows)

    roomy = brittle.evaluate(digits.model, digits.data, eps=0.1, attack="pgd")
    tight = brittle.evaluate(digits.model, digits.data, eps=0.1, attack=Greedy(), out=tmp_path)
    assert torch.equal(roomy.distances.isinf(), tight.distances.isinf()) and tight.run.gallery
