"""Which rules an attack's examples have broken, and by how much."""

import math
from collections.abc import Iterable, Iterator

from pydantic import BaseModel
from torch import Tensor

from brittle.attacks.oracle import Rows
from brittle.names import counted
from brittle.runs.schema import Finding, Run
from brittle.threats import Threat


class Faults(BaseModel):
    """The worst that was seen of each kind."""

    is_not_finite: bool = False
    extremes: list[float] = []  # pixel values outside the range
    excesses: list[tuple[float, float]] = []  # a change, and the budget that it exceeds

    @classmethod
    def of(cls, threat: Threat, rows: Rows, parameters: Tensor) -> Faults:
        x, sizes = threat.render(rows.origin, parameters), threat.measure(rows.origin, parameters)
        finite = x.isfinite().all(1)
        outside, over = finite & ~threat.in_range(x), finite & (sizes > threat.allowance(rows.eps))
        faults = cls(
            is_not_finite=not finite.all(),
            extremes=[float(end) for end in x[outside].aminmax()] if outside.any() else [],
            excesses=list(zip(sizes[over].tolist(), rows.eps[over].tolist(), strict=True)),
        )
        return cls.worst([faults])

    @classmethod
    def worst(cls, several: Iterable[Faults]) -> Faults:
        every = list(several)
        extremes = sorted(value for faults in every for value in faults.extremes)
        excesses = [pair for faults in every for pair in faults.excesses if math.isfinite(pair[0])]
        return cls(
            is_not_finite=any(faults.is_not_finite for faults in every),
            extremes=extremes[:1] + extremes[-1:],
            excesses=sorted(excesses, key=lambda pair: pair[1] / pair[0])[:1],
        )


def about_faults(run: Run, count: int, faults: Faults) -> Iterator[Finding]:
    if not count:
        return
    low, high = run.settings.bounds
    rules, remedies = [], []
    if faults.is_not_finite:
        rules.append("some values are NaN or infinite")
        remedies.append("Look for a division by a gradient of zero.")
    if faults.extremes:
        least, most = faults.extremes
        rules.append(f"pixels run from {least:.6g} to {most:.6g}, outside [{low:g}, {high:g}]")
        remedies.append("Clip the result to the range, as with .clamp(*self.bounds).")
    for size, eps in faults.excesses:
        times = f"{size / eps:.6g} times the budget of {eps:.4g}" if eps else "beyond a budget of 0"
        rules.append(f"a change measures {size:.6g} in {run.wording.title}, {times}")
        remedies.append(
            f"Keep the change within ε in that norm. If you clamp, do it to [{low:g}, {high:g}]: "
            "another range moves pixels too."
        )
    yield Finding(
        code="invalid-examples",
        message=f"For {counted(count, 'image')}, the attack broke the rules: {'; '.join(rules)}. "
        "That was not counted, so the accuracy says nothing about robustness.",
        advice=" ".join(remedies),
    )
