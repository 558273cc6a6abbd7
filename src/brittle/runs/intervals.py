"""95% intervals for the sample size. They say nothing about stronger attacks."""

import math
from statistics import NormalDist

_TAIL = 0.025
_Z = NormalDist().inv_cdf(1 - _TAIL)


def interval(count: float, total: float) -> tuple[float, float]:
    """The exact (Clopper-Pearson) interval for a share."""
    from scipy.special import betaincinv  # slow to import, and many runs never ask

    low = betaincinv(count, total - count + 1, _TAIL) if count > 0 else 0.0
    high = betaincinv(count + 1, total - count, 1 - _TAIL) if count < total else 1.0
    return float(low), float(high)


def paired_interval(gained: float, lost: float, total: float) -> tuple[float, float]:
    """For (gained − lost) / total on the same images, by Bonett and Price's adjusted Wald rule."""
    up, down = (gained + 1) / (total + 2), (lost + 1) / (total + 2)
    spread = _Z * math.sqrt((up + down - (up - down) ** 2) / (total + 2))
    return max(-1.0, up - down - spread), min(1.0, up - down + spread)
