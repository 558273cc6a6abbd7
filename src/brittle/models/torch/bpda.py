"""Marking a step to be skipped on the backward pass (Athalye et al. 2018, arXiv 1802.00420)."""

from collections.abc import Callable

from torch import Tensor, nn


class BPDA(nn.Module):
    """Runs `step` on the forward pass, and counts it as the identity on the backward pass.

    `step` may leave PyTorch altogether, but has to keep the image's shape.

    >>> defended = nn.Sequential(brittle.BPDA(jpeg_round_trip), model)
    """

    def __init__(self, step: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.step = step

    def forward(self, x: Tensor) -> Tensor:
        return self.step(x.detach().clone()).detach().to(x) + (x - x.detach())
