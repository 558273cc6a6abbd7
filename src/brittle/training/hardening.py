"""Adversarial training, through the same attacks that `evaluate` uses."""

from dataclasses import dataclass, replace

from torch import Tensor

from brittle.attacks import FGSM, PGD, Attack, resolve_attacks
from brittle.attacks.crafting import craft
from brittle.attacks.oracle import Rows
from brittle.budgets import Budget, check_budgets, parse_budget, parse_norm
from brittle.errors import BrittleError
from brittle.goals import Goal
from brittle.models.scorer import Batches
from brittle.models.torch.autograd import Autograd, Feed
from brittle.models.torch.model import Model
from brittle.threats import make_ball
from brittle.training.corpus import UNIT

# Plain FGSM teaches a model to hide its gradients. A random start and a slightly long step put
# that off (Wong et al. 2020, arXiv 2001.03994).
FAST_FGSM = PGD(steps=1, step_size=1.25)
_CHECK = PGD(steps=20)


@dataclass(frozen=True)
class Hardening:
    attack: Attack
    norm: str
    eps: float

    @classmethod
    def parse(
        cls, attack: str | Attack | None, norm: str, eps: Budget | None
    ) -> "Hardening | None":
        if attack is None and eps is None:
            return None
        if attack is None or eps is None:
            raise BrittleError(
                "Adversarial training needs both, as in --adversarial pgd --eps 8/255."
            )
        norm = parse_norm(norm)
        budget = parse_budget(eps)
        check_budgets([budget], norm, UNIT)
        chosen, *others = resolve_attacks(attack, make_ball(norm), "standard", targeted=False)
        if others or chosen.stops_at_boundary:
            raise BrittleError("Train against one attack that takes every step: pgd or fgsm.")
        return cls(FAST_FGSM if chosen == FGSM() else chosen, norm, budget)

    def checks(self) -> dict[str, "Hardening"]:
        """What the held-out images face after each epoch, by the name of its score."""
        checks = {"attacked": replace(self, attack=_CHECK)}
        if getattr(self.attack, "steps", None) == 1:
            checks["one step"] = replace(self, attack=FGSM())
        return checks

    def perturb(self, model: Model, x: Tensor, y: Tensor, seed: int, share: float = 1.0) -> Tensor:
        """The batch under attack at `share` of the budget."""
        shape = tuple(x.shape[1:])
        guide = Autograd(Feed(model), shape, x.device, Batches(len(x)))
        rows = Rows.of(x.flatten(1), Goal(y), seed, self.eps * share)
        with model.borrowed():
            ball = make_ball(self.norm, UNIT, shape)
            return craft(guide, ball, [self.attack], rows).view_as(x)
