"""Budgets (ε) as people type and read them."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from brittle.errors import BrittleError, unknown

Budget = float | str
Bounds = tuple[float, float]

NORMS = {"linf": "L∞", "l2": "L2", "l1": "L1", "l0": "L0"}
MOST_BUDGETS = 1000
_UNIT = re.compile(r"(px|°|deg)\s*$")


def parse_norm(norm: str) -> str:
    name = str(norm).lower()
    if name not in NORMS:
        raise unknown("norm", norm, NORMS)
    return name


def parse_budget(value: Budget) -> float:
    try:
        if isinstance(value, str) and value.strip().endswith("%"):
            budget = float(value.strip()[:-1]) / 100
        elif isinstance(value, str) and "/" in value:
            top, bottom = value.split("/")
            budget = float(top) / float(bottom)
        else:
            budget = float(_UNIT.sub("", value) if isinstance(value, str) else value)
    except ValueError, TypeError, ZeroDivisionError:
        raise BrittleError(
            f"Cannot read {value!r} as a number. Write it as 0.03 or 8/255."
        ) from None
    if not 0 <= budget < math.inf:
        raise BrittleError(f"The budget {value} is negative or not finite. Use an ε of 0 or more.")
    return budget


def parse_budgets(eps: Budget | Iterable[Budget]) -> list[float]:
    """One budget, several, or a comma-separated string, as distinct floats in rising order."""
    given: Any = eps.tolist() if hasattr(eps, "tolist") else eps
    if isinstance(given, str):
        given = [part for part in given.split(",") if part.strip()]
    values = given if isinstance(given, Iterable) else [given]
    budgets = sorted({parse_budget(value) for value in values})
    if not 0 < len(budgets) <= MOST_BUDGETS:
        raise BrittleError(
            f"Got {len(budgets)} budgets. Give between 1 and {MOST_BUDGETS}, "
            "or none to find the whole curve."
        )
    return budgets


def check_budgets(budgets: Sequence[float], norm: str, bounds: Bounds, what: str = "L∞") -> None:
    """Refuse budgets that can only be a mistake in units."""
    largest = max(budgets)
    if norm == "linf" and largest > bounds[1] - bounds[0]:
        raise BrittleError(
            f"The {what} budget {largest:g} is wider than the pixel range [{bounds[0]:g}, "
            f"{bounds[1]:g}]. Did you mean {largest:g}/255?"
        )
    if norm == "l0" and not all(float(budget).is_integer() for budget in budgets):
        raise BrittleError("An L0 budget counts changed values. Use whole numbers, such as 1,5,20.")


def doubling_budgets(typical: float, norm: str, bounds: Bounds, ceiling: float) -> list[float]:
    """Zero and eight doubling budgets that bracket a `typical` distance, up to `ceiling`."""
    unit = (bounds[1] - bounds[0]) / 255 if norm == "linf" else 1.0
    top = min(round(math.log2(typical / unit)) + 4, math.floor(math.log2(ceiling / unit)))
    steps = [unit * 2.0**power for power in range(top - 7, top + 1)]
    return [0.0, *(step for step in steps if norm != "l0" or step >= 1)]


def even_budgets(largest: float, norm: str, bounds: Bounds) -> list[float]:
    """About ten round, evenly spaced budgets from zero to at least `largest`."""
    span = bounds[1] - bounds[0]
    unit = span / 255 if norm == "linf" and largest < span / 5 else 1.0
    rough = max(largest / unit / 12, 1.0 if norm == "l0" else 1e-12)
    decade = 10.0 ** math.floor(math.log10(rough))
    step = next(decade * digit for digit in (1, 2, 5, 10) if decade * digit >= rough)
    return [round(step * i, 12) * unit for i in range(math.ceil(largest / unit / step) + 1)]
