"""The simulated accelerator takes over its process, so its cases run in another."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

import brittle
from brittle import workers


def test_the_main_paths_on_a_simulated_accelerator():
    cases = Path(__file__).with_name("simulated_cases.py")
    done = subprocess.run([sys.executable, "-m", "pytest", cases], capture_output=True, text=True)
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-8000:]


def test_cudnn_repeats_inside_a_run_and_is_left_as_it_was(linear, monkeypatch):
    cudnn, seen = torch.backends.cudnn, set()
    monkeypatch.setattr(cudnn, "benchmark", True)
    linear.model.register_forward_hook(lambda *_: seen.add((cudnn.deterministic, cudnn.benchmark)))
    brittle.evaluate(linear.model, linear.data, eps=0.01, attack="fgsm")
    assert seen == {(True, False)} and cudnn.benchmark and not cudnn.deterministic


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_seeded_run_repeats_under_cuda(digits):
    first, again = (
        brittle.evaluate(digits.model, digits.data, eps=0.1, device="cuda") for _ in range(2)
    )
    assert torch.equal(first.adversarials(), again.adversarials())


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_nccl_is_asked_for_only_where_torch_has_it(has_nccl, backend, monkeypatch):
    group = Mock(
        **{"is_initialized.return_value": False, "is_nccl_available.return_value": has_nccl}
    )
    monkeypatch.setattr(workers, "dist", group)
    monkeypatch.setattr(workers, "place_in_torchrun", lambda: (0, 2))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    workers.Workers.join()
    assert group.init_process_group.call_args.args == (backend,)
