"""Adversarial training, through the same attacks that `evaluate` uses."""

from dataclasses import dataclass, field, replace

from torch import Tensor

from brittle.attacks import BIM, FGSM, PGD, Attack, resolve_attacks
from brittle.attacks.base import cosine
from brittle.attacks.crafting import craft
from brittle.attacks.oracle import Rows, Search
from brittle.budgets import Bounds, Budget, parse_budget, parse_norm
from brittle.errors import BrittleError
from brittle.goals import Goal
from brittle.models.guide import Guide
from brittle.threats import Ball, make_ball

# Plain FGSM teaches a model to hide its gradients. A random start and a slightly long step put
# that off (Wong et al. 2020, arXiv 2001.03994).
FAST_FGSM = PGD(steps=1, step_size=1.25)


@dataclass(frozen=True)
class _Brisk(BIM):
    """A whole ε from the image itself, then less. On photographs two such steps are enough."""

    steps: int = 2

    def _step(self, threat: Ball, state: Search, way: Tensor, step: int) -> Tensor:
        pace = cosine(step, self.steps, 1, 0.2)
        return threat.advance(state.rows.origin, state.x, way, state.rows.eps, pace)


@dataclass(frozen=True)
class Hardening:
    attack: Attack
    norm: str
    eps: float
    is_as_usual: bool = field(default=False, repr=False)  # a bare name, with no settings

    @classmethod
    def parse(cls, attack: str | Attack | None, norm: str, eps: Budget | None) -> Hardening | None:
        if attack is None and eps is None:
            return None
        if attack is None or eps is None:
            raise BrittleError(
                "Adversarial training needs both, as in --adversarial pgd --eps 1/255."
            )
        norm, budget = parse_norm(norm), parse_budget(eps)
        if not budget:
            raise BrittleError("--eps is 0, which changes nothing. Use a budget such as 1/255.")
        chosen, *others = resolve_attacks(attack, make_ball(norm), "standard", targeted=False)
        if others or chosen.stops_at_boundary:
            raise BrittleError("Train against one attack that takes every step: pgd or fgsm.")
        is_as_usual = str(attack).strip().lower() in ("pgd", "fgsm")
        return cls(FAST_FGSM if chosen == FGSM() else chosen, norm, budget, is_as_usual)

    @property
    def steps(self) -> int:
        return getattr(self.attack, "steps", 1) * getattr(self.attack, "restarts", 1)

    def brisk(self) -> Hardening:
        """With the fewest steps that do for an anchored model, unless the user chose them."""
        return replace(self, attack=_Brisk(min(self.steps, 2))) if self.is_as_usual else self

    def perturb(
        self, guide: Guide, bounds: Bounds, x: Tensor, y: Tensor, seed: int, share: float = 1.0
    ) -> Tensor:
        """The batch under attack at `share` of the budget."""
        rows = Rows.of(x.flatten(1), Goal(y), seed, self.eps * share)
        return craft(guide, make_ball(self.norm, bounds, guide.shape), [self.attack], rows).view_as(
            x
        )
