"""Finding the best guide inside a module: a tuned copy, or its own gradient, repaired if dead."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from brittle.errors import BrittleError, gist
from brittle.goals import Goal, log_odds
from brittle.models.guide import Estimate, Guide
from brittle.models.preflight import Examined, Trial, agree
from brittle.models.scorer import Batches
from brittle.models.torch.autograd import Autograd, Feed, Repair
from brittle.models.torch.surrogate import Activations
from brittle.models.torch.tuning import Pair, tuned_copy
from brittle.paths import without_paths
from brittle.runs.schema import Finding

# From the least drastic, each with what a finding says of it.
_REPAIRS: dict[Repair, str] = {
    "none": "",
    "straight-through": "Gradients were passed straight through its rounding steps",
    "switched-on": "",
    "bridge": "Whatever comes before its first layer was skipped on the backward pass",
}
_ESTIMATED = "Gradients were estimated from its scores, which is slow and weaker"


class _Tried(NamedTuple):
    guide: Guide
    feed: Feed
    logits: Tensor
    has_gradient: bool
    graph_bytes: float  # for one image


def with_guides(
    examined: Examined, feed: Feed, pairs: list[Pair], trial: Trial, span: float
) -> Examined:
    may_tune = trial.tune and examined.scorer.draws == 1
    tuned = _tuned(examined, feed, pairs) if may_tune else None
    best, finding = (tuned, None) if tuned else _repaired(examined, feed, span)
    batches = Batches(min(examined.scorer.batches.size, trial.fitting_batch(best.graph_bytes)))
    guide = own = replace(best.guide, batches=batches)
    if tuned:
        # Handing the user's own model its input in this layout is a sixth faster.
        own = replace(guide, answer=replace(feed, channels_last=tuned.feed.channels_last))
    in_bfloat16 = replace(
        guide,
        answer=replace(best.feed, autocast=torch.bfloat16),
        rounding=torch.finfo(torch.bfloat16).eps,
    )
    return replace(
        examined,
        findings=[finding, *examined.findings] if finding else examined.findings,
        scorer=replace(examined.scorer, answer=own.answer, batches=batches),
        guide=guide,
        own_guide=own,
        coarse=in_bfloat16 if trial.mixed_precision else None,
    )


def _try(examined: Examined, feed: Feed, repair: Repair = "none") -> _Tried:
    """One gradient pass over the sample, and what was seen on the way."""
    goal = Goal(examined.logits.nan_to_num().argmax(1))
    guide = Autograd(**vars(replace(examined.scorer, answer=feed)), repair=repair)
    saved: list[int] = []
    seen = Activations(saved)

    def weigh(tensor: Tensor) -> Tensor:
        is_activation = tensor.requires_grad and not isinstance(tensor, nn.Parameter)
        saved.append(tensor.nbytes if is_activation else 0)
        return tensor.detach()

    def watched(images: Tensor) -> Any:
        seen.rows = len(images)
        with seen:
            return feed(images)

    with torch.autograd.graph.saved_tensors_hooks(weigh, lambda tensor: tensor):
        logits, gradient = replace(guide, answer=watched).gradient(
            examined.sample, lambda logits, part: log_odds(logits, goal[part])
        )
    kinds = frozenset(() if seen.are_recomputed else seen.kinds)
    guide = replace(guide, activations=kinds, can_blur=not seen.are_recomputed)
    has_gradient = bool(gradient.nan_to_num(0, 0, 0).any())
    return _Tried(guide, feed, logits, has_gradient, sum(saved) // guide.draws / len(logits))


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
        is_sound = tried.has_gradient and agree(tried.logits, examined.logits, examined.scorer)
        return tried if is_sound else None
    return None


def _repaired(examined: Examined, feed: Feed, span: float) -> tuple[_Tried, Finding | None]:
    """With the least drastic repair that yields a gradient."""
    graph_bytes, failure = 0.0, None
    for repair, words in _REPAIRS.items():
        try:
            tried = _try(examined, feed, repair)
        except BrittleError:
            raise
        except Exception as error:
            leaves_torch = "numpy()" in str(error)  # that does hide the gradient
            if repair == "none" and not leaves_torch:
                failure = without_paths(gist(error))
            if repair == "straight-through":
                feed = replace(feed, differentiable=False)
            continue
        if tried.has_gradient:
            return tried, _finding(words, failure)
        graph_bytes = tried.graph_bytes
    estimate = Estimate(**vars(replace(examined.scorer, answer=feed)), span=span)
    tried = _Tried(estimate, feed, examined.logits, False, graph_bytes)
    return tried, _finding(_ESTIMATED, failure)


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
