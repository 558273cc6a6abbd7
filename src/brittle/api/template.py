"""`BaseAttack`: write `forward` in plain PyTorch, and get everything else."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from brittle.api.evaluation import evaluate
from brittle.api.result import Result
from brittle.attacks import Attack
from brittle.attacks.oracle import Oracle, Rows
from brittle.budgets import NORMS, Budget
from brittle.data.sources import Data
from brittle.errors import BrittleError
from brittle.files import PathLike
from brittle.models.scorer import Scorer
from brittle.threats import Ball

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from brittle.config import ModelSpec


class BaseAttack(Attack):
    """Your own attack. Whatever `forward` returns goes through the same verifier as ours.

    >>> class Sign(brittle.BaseAttack):
    ...     def forward(self, model, x, y, eps):
    ...         x.requires_grad_()
    ...         (gradient,) = torch.autograd.grad(F.cross_entropy(model(x), y), x)
    ...         return (x + eps * gradient.sign()).clamp(*self.bounds)
    >>> Sign().test(model, (images, labels), eps=0.1)
    """

    norms = tuple(NORMS)
    weak = True
    norm = "linf"  # what `test` and `visualize` measure ε in
    targeted = False  # if True, `y` is the class to reach, not the one to leave
    bounded = True  # if False, ε is a step size, and the change may be larger than it
    bounds = (0.0, 1.0)  # the run's pixel range, set before each call of `forward`

    @abstractmethod
    def forward(self, model: nn.Module, x: Tensor, y: Tensor, eps: float) -> Tensor:
        """The attacked images. `model` turns pixels `x` [N, C, H, W] into logits."""

    def test(
        self,
        model: ModelSpec,
        data: Data,
        eps: Budget,
        *,
        against: ModelSpec | None = None,
        **options: Any,
    ) -> float:
        """The success rate on the images that are right when clean.

        With `against`, examples are crafted on `model` and judged on that one. Other options
        go to `brittle.evaluate`.
        """
        judged, source = (model, None) if against is None else (against, model)
        return self._evaluate(judged, data, eps, source=source, **options).success_rate(eps)

    def visualize(
        self,
        model: ModelSpec,
        data: Data,
        eps: Budget,
        *,
        count: int = 8,
        path: PathLike | None = None,
        **options: Any,
    ) -> Figure:
        """Originals, attacked images framed green (fooled) or red, and the difference × 10."""
        options = {"limit": 4 * count, "pictures": count} | options
        return self._evaluate(model, data, eps, **options).panels(eps, path)

    @property
    def label(self) -> str:
        return type(self).__name__

    def settings(self) -> dict[str, str]:
        return {k: repr(v) for k, v in vars(self).items() if isinstance(v, int | float | str)}

    def check_goal(self, targeted: bool) -> None:
        if targeted != self.targeted:
            raise BrittleError(
                f"{self.label} has targeted = {self.targeted}, but the run has "
                f"{'a' if targeted else 'no'} target. With targeted = True, `y` is the target."
            )

    def craft(self, oracle: Oracle[Ball], rows: Rows) -> Tensor:
        self.bounds = oracle.threat.low, oracle.threat.high
        crafted = rows.origin.clone()

        def attack(eps: float, chosen: list[int]) -> None:
            x = rows.origin[chosen].view(-1, *oracle.guide.shape)
            model = _Logits(oracle.guide, partial(oracle.bill, rows[torch.tensor(chosen)])).eval()
            with torch.enable_grad():
                result = self.forward(model, x, rows.goal.pivot[chosen], eps)
            if not isinstance(result, Tensor) or result.shape != x.shape:
                raise BrittleError(f"{self.label}.forward has to return a tensor shaped like x.")
            crafted[chosen] = result.detach().flatten(1).to(crafted)

        for eps in rows.eps.unique().tolist():
            same = rows.slots()[rows.eps == eps].tolist()
            oracle.guide.batches.over(same, partial(attack, eps))
        return crafted

    def _evaluate(self, model: ModelSpec, data: Data, eps: Budget, **options: Any) -> Result:
        options.setdefault("norm", self.norm)
        result = evaluate(model, data, eps=eps, attack=self, keep_examples=False, **options)
        for finding in result.run.findings:
            if finding.code == "invalid-examples":  # a bare number would hide the mistake
                raise BrittleError(str(finding))
            if finding.code == "wrong-way":
                warnings.warn(str(finding), stacklevel=3)
        return result


class _Logits(nn.Module):
    """The model as an ordinary module, with its passes still counted."""

    def __init__(self, scorer: Scorer, bill: Callable[[int], None]) -> None:
        super().__init__()
        self.scorer, self.bill = scorer, bill
        # Other libraries look at a model's first parameter to find its device.
        self.anchor = nn.Parameter(torch.zeros(1, device=scorer.device))

    def forward(self, x: Tensor) -> Tensor:
        self.bill(x.numel() // math.prod(self.scorer.shape))
        logits = self.scorer.draw(x)
        if logits.requires_grad:
            logits.register_hook(self._count_backward)
        return logits

    def _count_backward(self, gradient: Tensor) -> None:
        self.scorer.meter.backwards += len(gradient)
