"""`auto` on a whole photograph: in floating point first, and then in whole 8-bit levels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from brittle.attacks.asking import Asking
from brittle.attacks.asking.oracle import Aids, QueryOracle
from brittle.attacks.auto import Auto
from brittle.attacks.eight_bit import search_eight_bit
from brittle.attacks.oracle import Oracle, Rows
from brittle.goals import margin
from brittle.models.scorer import Batches
from brittle.threats import Ball, Threat
from brittle.threats.photo import Photograph

# A lead, as a share of the logits' scale, that survives another library's resize.
_CUSHION = 0.02
_MOST_VALUES_IN_A_BATCH = 2**22


@dataclass(frozen=True)
class AutoOnPhoto(Auto):
    seed: int = 0
    opens_with_gradient = False  # not that of the model's input

    def suits(self, threat: Threat) -> bool:
        return isinstance(threat, Photograph)

    def minimise(self, oracle: Oracle[Any], rows: Rows) -> None:
        photo: Photograph = oracle.threat
        ball = photo.ball
        blocks = Rows.of(photo.unchanged(rows.origin), rows.goal, self.seed)
        clean_input = rows.origin.view(1, *photo.shape)
        drift = clean_input - photo.resized(blocks.origin.view(1, *ball.shape))

        def smooth(x: Tensor) -> Tensor:
            return photo.clip(photo.resized(x) + drift)

        def exact(x: Tensor) -> Tensor:
            near = smooth(x)
            return photo.render(x, x).view_as(near) + (near - near.detach())

        def through(step: Callable[[Tensor], Tensor]) -> Oracle[Ball]:
            guide = oracle.guide.behind(step, ball.shape)
            size = min(guide.batches.size, max(1, _MOST_VALUES_IN_A_BATCH // blocks.origin.numel()))
            kinds = guide.activations | {"saturating"} if guide.activations else frozenset()
            guide = replace(guide, batches=Batches(size), activations=kinds)  # the clip saturates
            return Oracle(guide, ball, blocks, cushion=_CUSHION * guide.scale)

        in_floats, in_levels = through(smooth), through(exact)
        # No file can be closer than the least 8-bit budget, so the search may stop there.
        super().minimise(in_floats, blocks.at(ball.eight_bit_budget(blocks.eps)))
        if (closest := in_floats.best).distance.isfinite().all():
            search_eight_bit(in_levels, blocks.at(closest.distance), closest.x, may_grow=True)
            oracle.score(rows, in_levels.best.x, margin)


@dataclass(frozen=True)
class AskingOnPhoto(Asking):
    """Every query is a whole 8-bit photograph, through the real resize."""

    seed: int = 0

    def suits(self, threat: Threat) -> bool:
        return isinstance(threat, Photograph)

    def minimise(self, oracle: Oracle[Any], rows: Rows) -> None:
        assert isinstance(oracle, QueryOracle)
        photo: Photograph = oracle.threat
        ball, hints = photo.ball, oracle.aids.hints
        blocks = Rows.of(photo.unchanged(rows.origin), rows.goal, self.seed)
        judge = oracle.guide.behind(lambda x: photo.render(x, x).view(-1, *photo.shape), ball.shape)
        aids = Aids(oracle.aids.gives_labels, hints and hints.behind(photo.resized, ball.shape))
        on_blocks = QueryOracle(judge, ball, blocks, oracle.clean_logits, oracle.purse, aids, None)
        super().minimise(on_blocks, blocks.at(ball.eight_bit_budget(blocks.eps)))
        if on_blocks.best.distance.isfinite().all():
            x = on_blocks.best.x
            oracle.best.offer(rows.image, x, photo.measure(rows.origin, x))
