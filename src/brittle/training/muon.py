"""Muon (Jordan et al. 2024), with each step in proportion to the weights that it moves.

A step of equal length in every direction of a layer lets a few hundred steps change a pretrained
network as thousands of Adam's would. torch's own takes no convolutions, and needs bfloat16.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_QUINTIC = 3.4445, -4.775, 2.0315  # which drives every singular value to about 1
_ITERATIONS = 5
_LEAST_RANK = 9  # a thinner matrix is left to Adam
_VECTOR_SHARE, _LEAST_SIZE = 0.3, 0.02


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.mul_(_MOMENTUM).add_(weight.grad)
                way = orthogonalised(weight.grad.add(velocity, alpha=_MOMENTUM).flatten(1))
                weight.sub_(way.view(weight.shape), alpha=group["lr"] * math.sqrt(max(way.shape)))


def orthogonalised(matrix: Tensor) -> Tensor:
    """By Newton-Schulz steps on its small Gram matrix, which is far cheaper for a convolution."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / matrix.norm().clamp_min(1e-20)
    gram, (a, b, c) = matrix @ matrix.T, _QUINTIC
    whole = None
    for left in reversed(range(_ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        whole = factor if whole is None else factor @ whole
        gram = factor @ gram @ factor if left else gram
    assert whole is not None
    return whole @ matrix


def optimisers(weights: Sequence[Tensor]) -> list[torch.optim.Optimizer]:
    """Each group's `scale` multiplies the learning rate. Early layers get more: attacks begin
    there, and the late ones hold what the model knows."""
    matrices, others = list[dict[str, Any]](), list[dict[str, Any]]()
    for place, weight in enumerate(weights):
        size = float(weight.detach().square().mean().sqrt())
        if weight.dim() < 2 or not size:
            size = _VECTOR_SHARE * max(size, _LEAST_SIZE)
        group = {"params": [weight], "scale": size * math.exp(-place / len(weights))}
        is_matrix = weight.dim() > 1 and min(len(weight), weight[0].numel()) >= _LEAST_RANK
        (matrices if is_matrix else others).append(group)
    return [
        *([Muon(matrices)] if matrices else []),
        *([torch.optim.Adam(others, 0.0, (0.9, 0.99), fused=True)] if others else []),
    ]
