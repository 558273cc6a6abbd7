"""Finding guides in a module: a tuned copy, its own gradient, repaired if dead, or inner scores."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from brittle.errors import BrittleError, gist
from brittle.goals import Goal, log_odds
from brittle.models.guide import Estimate, Guide
from brittle.models.outputs import Reading
from brittle.models.preflight import Examined, Inside, Trial, agree, jitter
from brittle.models.scorer import Batches, Scorer
from brittle.models.torch.autograd import Autograd, Feed
from brittle.models.torch.choices import SoftChoices
from brittle.models.torch.inner import Tap, is_output, listen, taps
from brittle.models.torch.surrogate import Activations, Repair, Surrogate
from brittle.models.torch.tuning import Pair, tuned_copy
from brittle.paths import without_paths
from brittle.runs.schema import Finding

# From the least drastic, each with what a finding says of it.
_REPAIRS: dict[Repair, str] = {
    "none": "",
    "whole-backward": "",
    "straight-through": "Gradients were passed straight through its rounding steps",
    "switched-on": "",
    "bridge": "Whatever comes before its first layer was skipped on the backward pass",
}
_QUANTISED = "Gradients came from its quantised weights in floating point"
_TAPPED = "Class scores from inside it served as the guide"
_HIDDEN_BRANCH = "the gradient of a branch that hides it"
_INNER_SCORES = "class scores from inside the model"
_SOFT_CHOICES = "slopes across the jumps inside the model"
_ESTIMATED = "Gradients were estimated from its scores, which is slow and weaker"
_SAME_GRADIENT = 0.01  # of its length: a repair that changes it by less has found nothing
_ROUNDED_GRADIENT = 0.1  # as much may come of rounding, which switches a few units
_STEADY = 0.02  # of the logits' scale: the noise that may be left in a mean over draws


class _Tried(NamedTuple):
    guide: Guide
    feed: Feed
    logits: Tensor
    gradient: Tensor
    graph_bytes: float  # for one image
    repair: Repair = "none"
    tap: Tap | None = None

    @property
    def has_gradient(self) -> bool:
        return bool(self.gradient.any())


def with_guides(
    examined: Examined, feed: Feed, pairs: list[Pair], trial: Trial, span: float
) -> Examined:
    may_tune = trial.tune and examined.scorer.draws == 1 and not feed.twin
    tuned = _tuned(examined, feed, pairs) if may_tune else None
    best, finding = (tuned, None) if tuned else _repaired(examined, feed, span)
    batches = Batches(min(examined.scorer.batches.size, trial.fitting_batch(best.graph_bytes)))
    guide = own = replace(best.guide, batches=batches)
    judged = replace(best.feed, twin=None)
    if tuned:
        # On a CPU, handing the user's own model its input in this layout is a sixth faster.
        judged = replace(feed, channels_last=tuned.feed.channels_last and trial.sample.is_cpu)
        own = replace(guide, answer=judged)
    coarse = None
    if trial.mixed_precision and not (best.tap or feed.twin):
        in_bfloat16 = replace(best.feed, autocast=torch.bfloat16)
        coarse = replace(guide, answer=in_bfloat16, rounding=torch.finfo(torch.bfloat16).eps)
    examined = replace(
        examined,
        findings=[finding, *examined.findings] if finding else examined.findings,
        scorer=replace(examined.scorer, answer=judged, batches=batches),
        guide=guide,
        own_guide=own,
        coarse=coarse,
    )
    return replace(examined, look_inside=cache(lambda: _inside(examined, best)))


def _inside(examined: Examined, best: _Tried) -> Inside:
    """What `best` does not see: branches with no gradient, inner scores, and slopes for jumps."""
    if not best.has_gradient:
        return Inside()
    repair: Repair = "bridge" if best.repair == "bridge" else "rejoin"
    try:
        found, makes_choices = _taps(examined, best.feed, repair, only_new=True)
        others = (tap for tap in found if tap != best.tap)
        tried = [(_INNER_SCORES, _try(examined, best.feed, repair, tap)) for tap in others]
        if examined.scorer.draws == 1:
            whole = _try(examined, best.feed, repair, best.tap)
            tried = [(_HIDDEN_BRANCH, whole), *tried] if _sees_more(whole, best) else tried
        if makes_choices:
            choices = SoftChoices()
            softened = _try(examined, replace(best.feed, choices=choices), repair, best.tap)
            tried += [(_SOFT_CHOICES, softened)] if choices.has_softened else []
    except Exception:  # the model may not bear being listened to, and need not
        return Inside()
    batches = examined.guide.batches
    guides = [(name, replace(t.guide, batches=batches)) for name, t in tried if t.has_gradient]
    return Inside(tuple(guides), makes_choices)


def _sees_more(repaired: _Tried, plain: _Tried) -> bool:
    difference = (repaired.gradient - plain.gradient).norm()
    return bool(difference > _SAME_GRADIENT * plain.gradient.norm())


def _taps(
    examined: Examined, feed: Feed, repair: Repair, *, only_new: bool = False
) -> tuple[list[Tap], bool]:
    """With `only_new`, none that is just the model's output. Also whether it compares values."""
    scorer, pixels = replace(examined.scorer, answer=feed), examined.sample.clone().requires_grad_()
    with torch.enable_grad(), Surrogate(repair, pixels):
        logits, heard = listen(scorer, pixels.view(-1, *scorer.shape), examined.logits.shape[1])
    scorer.meter.forwards += len(pixels)
    found = taps(heard, logits.detach(), scorer.scale)
    if only_new and not heard.has_decided:
        found = [tap for tap in found if not is_output(tap, heard, logits)]
    return found, heard.has_chosen


def _try(examined: Examined, feed: Feed, repair: Repair = "none", tap: Tap | None = None) -> _Tried:
    """One gradient pass over the sample, and what was seen on the way."""
    goal = Goal(examined.logits.nan_to_num().argmax(1))
    scorer: Scorer = replace(examined.scorer, answer=feed)
    if tap:
        scorer = replace(scorer, answer=tap.into(scorer), reading=Reading())
    if tap and scorer.draws > 1:  # inner scores are often far steadier than a vote on them
        stray = jitter(scorer, examined.sample)
        draws = math.ceil((stray / (_STEADY * scorer.scale)) ** 2)
        scorer = replace(scorer, jitter=stray, draws=min(max(draws, 1), scorer.draws))
    guide = Autograd(**vars(scorer), repair=repair)
    saved: list[int] = []
    seen = Activations(saved)

    def weigh(tensor: Tensor) -> Tensor:
        is_activation = tensor.requires_grad and not isinstance(tensor, nn.Parameter)
        saved.append(tensor.nbytes if is_activation else 0)
        return tensor.detach()

    def watched(images: Tensor) -> Any:
        seen.images = images.shape
        with seen:
            return scorer.answer(images)

    with torch.autograd.graph.saved_tensors_hooks(weigh, lambda tensor: tensor):
        logits, gradient = replace(guide, answer=watched).gradient(
            examined.sample, lambda logits, part: log_odds(logits, goal[part])
        )
    kinds = frozenset(() if seen.are_recomputed else seen.kinds)
    guide = replace(guide, activations=kinds, can_blur=not seen.are_recomputed)
    graph_bytes = sum(saved) // guide.draws / len(logits)
    return _Tried(guide, feed, logits, gradient.nan_to_num(0, 0, 0), graph_bytes, repair, tap)


def _tuned(examined: Examined, feed: Feed, pairs: list[Pair]) -> _Tried | None:
    """A faster copy, if one can be made that gives the same logits and has gradients."""
    is_inference_only = any(p.is_inference() for p in feed.module.parameters())
    if not is_inference_only and not any(type(m) is nn.Conv2d for m in feed.module.modules()):
        return None
    layouts = (True, False) if len(examined.scorer.shape) == 3 else (False,)
    for channels_last in layouts:
        try:
            module = tuned_copy(feed.module, pairs, channels_last)
            tried = _try(examined, replace(feed, module=module, channels_last=channels_last))
        except Exception:  # whatever stops a copy, the original still works
            continue
        if not (tried.has_gradient and agree(tried.logits, examined.logits, examined.scorer)):
            return None
        if examined.sample.is_cpu or _has_the_same_gradient(tried, examined, feed):
            return tried
    return None


def _has_the_same_gradient(tuned: _Tried, examined: Examined, feed: Feed) -> bool:
    """An accelerator has other kernels for each layout, and some have been wrong backwards."""
    try:
        plain = _try(examined, feed).gradient
    except Exception:  # the copy may be all that has a gradient
        return True
    return bool((tuned.gradient - plain).norm() <= _ROUNDED_GRADIENT * plain.norm())


def _repaired(examined: Examined, feed: Feed, span: float) -> tuple[_Tried, Finding | None]:
    """With the least drastic repair that yields a gradient."""
    graph_bytes, failure = 0.0, None
    for repair in _REPAIRS:
        if repair == "whole-backward" and not failure:
            continue
        try:
            for tried in _attempts(examined, feed, repair):
                if tried.has_gradient:
                    is_healthy = repair == "whole-backward"
                    return tried, _finding(_words(tried), None if is_healthy else failure)
                graph_bytes = tried.graph_bytes
        except BrittleError:
            raise
        except Exception as error:
            leaves_torch = "numpy()" in str(error)  # that does hide the gradient
            if repair == "none" and not leaves_torch:
                failure = without_paths(gist(error))
            if repair == "switched-on":
                feed = replace(feed, differentiable=False)
    estimate = Estimate(
        **vars(replace(examined.scorer, answer=replace(feed, twin=None))), span=span
    )
    tried = _Tried(estimate, feed, examined.logits, torch.zeros_like(examined.sample), graph_bytes)
    return tried, _finding(_ESTIMATED, failure)


def _attempts(examined: Examined, feed: Feed, repair: Repair) -> Iterator[_Tried]:
    yield _try(examined, feed, repair)
    for tap in _taps(examined, feed, repair)[0][:1]:
        yield _try(examined, feed, repair, tap)


def _words(tried: _Tried) -> str:
    means = [_QUANTISED if tried.feed.twin else "", _REPAIRS[tried.repair]]
    return ". ".join(filter(None, [*means, _TAPPED if tried.tap else ""]))


def _finding(repair: str, failure: str | None) -> Finding | None:
    if failure:
        return Finding(
            code="gradient-error",
            message=f"Taking the model's gradient raises an error ({failure}). "
            f"{repair or 'It was taken another way'}.",
            advice="Put that right, or try another --device: attacks are weaker without it.",
        )
    if repair:
        return Finding(
            code="masked-gradients",
            message=f"The model hides its gradients, which stops no attacker. {repair}.",
            advice="Take the robust accuracy as optimistic. If one preprocessing step is the "
            "cause, wrap it in brittle.BPDA; also test the model without it.",
        )
    return None
