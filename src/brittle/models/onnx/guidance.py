"""From a converted graph to a guide, once it has been checked against ONNX Runtime."""

from dataclasses import replace

import torch
from torch import Tensor

from brittle.errors import BrittleError
from brittle.goals import Goal, log_odds
from brittle.models.guide import Guide
from brittle.models.outputs import Reading
from brittle.models.preflight import Examined, agree
from brittle.models.scorer import Meter, Scorer

_RESOLVED = 2.3  # in logits: a rounded probability under a tenth of the best one says little
_JUST_BEHIND = 0.01
_LEAST_LIKENESS = 0.5  # the correlation of the two sets of scores, which a poor int8 export lowers
_STEPS = (1 / 255, 4 / 255, 16 / 255)  # of the pixel range
_IMAGES_STEPPED = 4


def guided(judged: Examined, twin: Examined, span: float, *, is_rounded: bool) -> Examined:
    """Raises BrittleError, with the reason, if the twin is not to be trusted."""
    if twin.logits.shape != judged.logits.shape:
        raise BrittleError("its scores have another shape")
    if not twin.guide.sees_inside:
        raise BrittleError("it has no gradient")
    _require_like_scores(judged, twin)
    guide = anchored = _with_scores_of(judged.scorer, twin.guide)
    _require_useful_gradient(anchored, judged, span)
    coarse = None
    if not is_rounded and agree(_as_judged(judged, twin.logits), judged.logits, judged.scorer):
        guide, coarse = twin.guide, twin.coarse
    return replace(
        judged,
        guide=guide,
        own_guide=anchored,
        coarse=coarse,
        look_inside=twin.look_inside,
        findings=list({f.code: f for f in [*twin.findings, *judged.findings]}.values()),
    )


def _as_judged(judged: Examined, logits: Tensor) -> Tensor:
    """What the judge cannot show, since a probability has underflowed, is no disagreement."""
    if not judged.scorer.reading.probabilities:
        return logits
    shifted = logits - (logits.amax(1) - judged.logits.amax(1))[:, None]
    return torch.where(judged.logits < -80, judged.logits, shifted)


def _with_scores_of(judge: Scorer, twin: Guide) -> Guide:
    """The judge's own values, so that no example only fools the twin, and the twin's slopes."""
    quiet_judge, quiet_twin = (replace(each, meter=Meter()) for each in (judge, twin))

    def answer(images: Tensor) -> Tensor:
        values = quiet_judge.draw(images.detach())
        if not (images.requires_grad or judge.reading.probabilities):
            return values
        judge.meter.forwards += len(images)
        slopes = quiet_twin.draw(images)
        if judge.reading.probabilities:
            top, best = values.max(1, keepdim=True)
            behind = slopes.detach() - slopes.detach().gather(1, best)
            values = values.where(values > top - _RESOLVED, top + behind.clamp_max(-_JUST_BEHIND))
        return values + (slopes - slopes.detach())

    return replace(twin, answer=answer, reading=Reading(), rounding=judge.rounding)


def _require_like_scores(judged: Examined, twin: Examined) -> None:
    ours, theirs = twin.logits, judged.logits
    if judged.scorer.reading.probabilities:
        ours, theirs = ours.softmax(1), theirs.softmax(1)
    ours, theirs = ((z - z.mean(1, keepdim=True)).flatten() for z in (ours, theirs))
    likeness = float(torch.cosine_similarity(ours, theirs.to(ours), dim=0))
    # On images that the model is unsure of, a label or a sharp softmax may go either way.
    best = twin.logits.topk(min(3, twin.logits.shape[1] - 1)).indices
    is_among_best = (best == judged.logits.argmax(1, keepdim=True)).any(1).float().mean() >= 0.75
    if not (likeness >= _LEAST_LIKENESS or (judged.scorer.reading.probabilities and is_among_best)):
        raise BrittleError("its scores differ from ONNX Runtime's")


def _require_useful_gradient(guide: Guide, judged: Examined, span: float) -> None:
    """A step along it has to hurt the judge more than a step against it, on most images."""
    x, goal = judged.sample[:_IMAGES_STEPPED], Goal(judged.logits[:_IMAGES_STEPPED].argmax(1))
    way = guide.gradient(x, lambda logits, part: log_odds(logits, goal[part]))[1].sign()
    for step in _STEPS:
        up, down = (goal.lead(guide.logits(x + side * step * span * way)) for side in (1, -1))
        if (up > down).float().mean() >= 0.75:
            return
    raise BrittleError("its gradient does not move ONNX Runtime's scores")
