from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import size
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from brittle.randomness import fork, image_keys, normal, uniform
from brittle.threats import make_ball

NORMS = ["linf", "l2", "l1", "l0"]
seeds = st.integers(0, 10_000)
ranges = st.sampled_from([(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)])


def problem(norm, seed, bounds=(0.0, 1.0), values=30):
    generator, threat = torch.Generator().manual_seed(seed), make_ball(norm, bounds)
    origin = threat.from_levels(
        torch.randint(-40, 296, (6, values), generator=generator).clamp(0, 255)
    )
    x = origin + threat.span * torch.randn(6, values, generator=generator)
    eps = torch.rand(6, generator=generator) * threat.diameter(values) / 5
    return threat, origin, x, eps.ceil() if norm == "l0" else eps


def assert_allowed(threat, origin, x, eps):
    assert (size(x - origin, threat.name) <= threat.allowance(eps)).all()
    assert threat.low <= x.min() and x.max() <= threat.high


@pytest.mark.parametrize("norm", NORMS)
@given(seeds, ranges)
def test_every_way_of_moving_stays_in_the_ball_and_the_box(norm, seed, bounds):
    threat, origin, x, eps = problem(norm, seed, bounds)
    projected = threat.project(origin, x, eps)
    assert_allowed(threat, origin, projected, eps)
    assert_allowed(threat, origin, threat.random(origin, eps, image_keys(origin, seed)), eps)
    assert_allowed(threat, origin, threat.advance(origin, projected, x, eps, 2.0), eps)
    again = threat.project(origin, projected, eps)
    assert torch.allclose(again, projected, atol=1e-4 * threat.span)


@pytest.mark.parametrize("norm", NORMS)
@given(seeds, ranges)
def test_rounding_gives_an_eight_bit_point_inside_the_budget(norm, seed, bounds):
    threat, origin, x, eps = problem(norm, seed, bounds)
    rounded = threat.to_eight_bit(origin, threat.project(origin, x, eps), eps)
    assert_allowed(threat, origin, rounded, eps)
    assert torch.equal(threat.from_levels(threat.to_levels(rounded).round()), rounded)


def test_rounding_keeps_a_change_that_is_under_half_a_level_everywhere():
    threat, origin = make_ball("l2"), torch.full((1, 400), 100 / 255)
    x = origin + torch.linspace(0.1, 0.4, 400) / 255
    eps = threat.size(x - origin)
    assert threat.size(threat.to_eight_bit(origin, x, eps) - origin) > 0.95 * eps


@pytest.mark.parametrize("norm", ["l2", "l1"])
@pytest.mark.parametrize("seed", range(3))
def test_projection_is_the_nearest_allowed_point(norm, seed):
    threat, origin, x, eps = problem(norm, seed, values=8)
    projected = threat.project(origin, x, eps)
    for start, far, ours, budget in zip(origin, x, projected, eps.tolist(), strict=True):
        wanted, room = (
            (far - start).abs().double().numpy(),
            threat.room(start, far - start).tolist(),
        )
        power = threat.order
        solved = minimize(
            lambda d, wanted=wanted: ((d - wanted) ** 2).sum(),
            np.zeros(8),
            bounds=[(0, limit) for limit in room],
            constraints={"type": "ineq", "fun": lambda d, b=budget, p=power: b**p - (d**p).sum()},
            tol=1e-12,
        )
        assert (ours - far).square().sum().item() == pytest.approx(solved.fun, rel=1e-4)


@pytest.mark.parametrize("norm", ["l2", "l1", "l0"])
@given(seeds, ranges, st.sampled_from([0, 1e-3, 1, 20]), st.sampled_from([1, 30, 3000]))
def test_an_accelerator_projects_to_the_same_point(norm, seed, bounds, scale, values):
    threat, origin, x, eps = problem(norm, seed, bounds, values)
    x[0], x[1, ::2], eps = origin[0], origin[1, ::2], eps * scale
    eps = eps.ceil() if norm == "l0" else eps
    expected = threat.project(origin, x, eps)
    with patch.object(torch.Tensor, "is_cpu", False):
        projected = threat.project(origin, x, eps)
    assert_allowed(threat, origin, projected, eps)
    assert torch.allclose(projected, expected, atol=2e-4 * threat.span)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_step_does_not_depend_on_the_gradients_scale(norm, scale):
    threat, origin, gradient, eps = problem(norm, 0)
    usual = threat.advance(origin, origin, gradient, eps, 1.0)
    assert torch.allclose(
        threat.advance(origin, origin, gradient * scale, eps, 1.0), usual, atol=1e-5
    )
    assert (usual != origin).any(1).all()


@pytest.mark.parametrize("norm", ["l2", "l1"])
def test_large_images_stay_within_the_allowance(norm):
    threat, origin, x, eps = problem(norm, 1, values=3 * 224 * 224)
    for budget in (eps, torch.full((6,), 0.05)):
        assert threat.contains(origin, threat.project(origin, x, budget), budget).all()
        assert threat.contains(
            origin, threat.random(origin, budget, image_keys(x, 0)), budget
        ).all()


def test_random_numbers_follow_the_image_and_the_seed_alone():
    images = torch.rand(50, 20, generator=torch.Generator().manual_seed(0))
    draws = uniform(image_keys(images, 3), 2000)
    assert torch.equal(uniform(image_keys(images[7:9], 3), 2000), draws[7:9])
    others = torch.cat(
        [
            draws,
            uniform(image_keys(images, 4), 2000),
            uniform(fork(image_keys(images, 3), "a"), 2000),
        ]
    )
    assert (torch.corrcoef(others) - torch.eye(150)).abs().max() < 0.12
    assert draws.mean().item() == pytest.approx(0.5, abs=0.005)
    assert normal(image_keys(images, 0), 2000).std().item() == pytest.approx(1, abs=0.01)
