"""How a threat and its unit are put into words. A run stores them, so its report needs no code."""

import math
from collections.abc import Sequence
from fractions import Fraction

from pydantic import BaseModel

from brittle.budgets import NORMS, Bounds

_NATURAL = "Everyday changes such as blur and JPEG, which brittle check tries; images unlike these."
_MEANINGS = {
    "linf": "the most that any one pixel value may change",
    "l2": "the length of the whole change: the root of the sum of its squares",
    "l1": "the sum of the changes to all pixel values",
    "l0": "how many values may change, each colour channel on its own",
}


def is_photo_sized(shape: Sequence[int]) -> bool:
    """Whether a model's input is a photograph, and not a thumbnail or a digit."""
    return len(shape) == 3 and min(shape[1:]) >= 80


class Wording(BaseModel):
    title: str  # as in "L∞"
    axis: str  # as in "ε (L∞)"
    meaning: str  # a sentence that says what ε is
    pixels: str = ""  # another, on the pixels that it is measured in
    unit: str = ""  # stands after a number; "%" shows a share as a percentage
    span: float | None = None  # the pixel range, if ε is also to be given in 8-bit levels
    untested: list[str] = ["Changes of any other kind, and images unlike these."]
    phrase: str = ""  # for an everyday change, as in "a blur of {}"
    is_lost_quality: bool = False  # ε counts down from a quality of 100

    def short(self, eps: float) -> str:
        """'2/255' where that is how the budget was meant, else a short decimal."""
        if self.unit == "%":
            return f"{eps * 100:.3g}%"
        levels = Fraction(eps * 255).limit_denominator(64)
        is_short_decimal = math.isclose(eps, round(eps, 3), rel_tol=1e-9)
        if self.span and not is_short_decimal and math.isclose(levels, eps * 255, rel_tol=1e-6):
            return f"{float(levels):.4g}/255"
        return (f"{eps:.4g}" if eps < 1000 else f"{eps:.0f}") + self.unit

    def long(self, eps: float) -> str:
        """Both ways where there are two, as in '0.0314 (8/255)'."""
        if self.is_lost_quality and eps:
            return f"{eps:.3g} ({self.plain(eps)})"
        if not self.span or eps == 0:
            return self.short(eps)
        return f"{eps:.3g} ({eps / self.span * 255:.3g}/255)"

    def plain(self, eps: float) -> str:
        """The one way that means most to a reader."""
        if self.is_lost_quality and eps:
            return f"quality {100 - math.floor(eps + 1e-3)}"
        return f"{eps / self.span * 255:.3g}/255" if self.span and eps else self.short(eps)


def norm_wording(norm: str, bounds: Bounds, shape: Sequence[int] | None) -> Wording:
    """Without a `shape`, the change is to the whole photograph."""
    low, high = bounds
    title = NORMS.get(norm, norm)
    size = " × ".join(map(str, shape[-2:])) if shape else "the photograph's own size"
    others = ", ".join(name for name in NORMS.values() if name != title)
    return Wording(
        title=title,
        axis=f"ε ({title})",
        meaning=f"ε is {_MEANINGS.get(norm, f'the {title} norm of the change')}.",
        pixels=f"Pixels run from {low:g} to {high:g}, at {size}, before normalisation.",
        span=high - low if norm == "linf" else None,
        untested=[f"Changes measured in other norms ({others}), and patches.", _NATURAL],
    )


def patch_wording(shape: str) -> Wording:
    return Wording(
        title=f"{shape} patch",
        axis="Patch area",
        meaning="Sizes are the share of the model's input that the patch covers.",
        unit="%",
        untested=["A printed patch: placement and lighting were simulated.", _NATURAL],
    )
