"""The simulated accelerator takes over its process, so its cases run in another."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import brittle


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
