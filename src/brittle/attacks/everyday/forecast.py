"""What the strengths or poses that have been tried say about the others: a Gaussian process."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from brittle.rows import Rowwise

UNKNOWN_LEVEL = 100.0  # added to a covariance, since a lead may lie at any height


@dataclass
class Forecast(Rowwise):
    """Each row's lead at every candidate, with a spread that it learns from its own surprises.

    It is on the CPU in float64, so that near ties fall the same way on any device.
    """

    covariance: tuple[Tensor]  # [candidates, candidates], which the rows share
    mean: Tensor
    variance: Tensor
    factors: Tensor  # [rows, leads heard, candidates]
    is_known: Tensor
    heard: Tensor
    surprise: Tensor  # the sum of squared errors, each in the spread that was expected
    least: Tensor  # of the sizes of the leads
    most: Tensor

    @classmethod
    def of(cls, covariance: Tensor, rows: int) -> Self:
        mean, none = covariance.new_zeros(rows, len(covariance)), covariance.new_zeros(rows)
        variance, factors = mean + covariance.diagonal(), mean[:, None][:, :0]
        return cls(
            (covariance,), mean, variance, factors, mean > 0, none, none, none + torch.inf, none
        )

    def hear(self, candidate: Tensor, lead: Tensor) -> None:
        """One more for each row. A lead that is not finite only marks its candidate as tried."""
        rows, lead = torch.arange(len(lead)), lead.cpu().double()
        counts = lead.isfinite() & ~self.is_known[rows, candidate]
        spread = self.variance[rows, candidate].clamp_min(1e-9).sqrt()
        explained = (self.factors[rows, :, candidate][:, None] @ self.factors)[:, 0]
        factor = (self.covariance[0][candidate] - explained) * (counts / spread)[:, None]
        error = ((lead - self.mean[rows, candidate]) / spread).where(counts, 0)
        self.factors = torch.cat([self.factors, factor[:, None]], 1)
        self.mean, self.variance = self.mean + factor * error[:, None], self.variance - factor**2
        self.heard, self.surprise = self.heard + counts, self.surprise + error**2
        self.least = self.least.minimum(lead.abs().where(counts, torch.inf))
        self.most = self.most.maximum(lead.abs().where(counts, 0))
        self.is_known[rows, candidate] = True

    @property
    def is_flat(self) -> Tensor:
        """Whether the leads have all had one size, as labels do, and so show no danger."""
        return self.least > 0.999 * self.most

    def promise(self) -> Tensor:
        """[rows, candidates]: the expected lead in standard deviations; −∞ where it is known."""
        surprise = self.surprise + self.is_flat * self.most**2 / 2
        scale = surprise / (self.heard - 1).clamp_min(1)
        deviation = (scale[:, None] * self.variance).clamp_min(1e-60).sqrt()
        # Rounded, so that of two equal candidates the first wins in any batch.
        return (self.mean / deviation).round(decimals=7).masked_fill(self.is_known, -torch.inf)
