"""A model's mean and std, in whichever pixel range a run uses."""

from collections.abc import Sequence

from brittle.budgets import Bounds
from brittle.errors import BrittleError

Statistics = tuple[list[float] | None, list[float] | None]


def require_statistics(mean: Sequence[float] | None, std: Sequence[float] | None) -> None:
    if (mean is None) != (std is None) or (std is not None and min(std) <= 0):
        raise BrittleError("Give both mean and std, or neither, and every std above 0.")


def rescaled(
    mean: list[float] | None, std: list[float] | None, own: Bounds, bounds: Bounds
) -> Statistics:
    """Those that make the same network input out of pixels within `bounds`."""
    if mean is None or std is None:
        if bounds == own:
            return None, None
        mean, std = [0.0], [1.0]
    scale = (bounds[1] - bounds[0]) / (own[1] - own[0])
    return [bounds[0] + (m - own[0]) * scale for m in mean], [s * scale for s in std]


def unnormalised_note(bounds: Bounds) -> str:
    return (
        f"No normalisation was applied: the model got pixels from {bounds[0]:g} to {bounds[1]:g}. "
        "If it was trained with one, give --mean and --std."
    )
