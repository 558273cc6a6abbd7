"""Trying a model on a few images before the long work: learn its habits, or refuse it."""

import math
import pickle
import random
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from brittle.budgets import Bounds
from brittle.data.labels import Classes
from brittle.devices import placed, room_beside
from brittle.errors import BrittleError, gist, refusing
from brittle.models.answers import Expected
from brittle.models.guide import Guide
from brittle.models.outputs import (
    LastSquash,
    SeveralOutputs,
    Truth,
    candidates,
    choose_output,
    in_unit_range,
    ruled_out,
)
from brittle.models.scorer import Batches, Meter, Scorer
from brittle.randomness import image_keys, signs
from brittle.runs.schema import Finding

_DRAWS_PER_GRADIENT = 8
_HALVINGS = 10
# Bytes of activations: about 9 photographs in a ResNet-18. More are no faster.
_ROOM_ON_CPU = 200 * 2**20
_MOST_ON_CPU, _MOST_ON_ACCELERATOR = 512, 4096

_MULTI_LABEL = Finding(
    code="multi-label",
    message="The model looks multi-label: each class has a probability of its own. Only its "
    "highest score was taken as its answer, so a label that is switched on or off beside that one "
    "is not counted.",
    advice="To test one label, make the model return that score alone.",
)
_RANDOM = Finding(
    code="random-model",
    message="The model is random: it scores one image differently from call to call. Attacks "
    "went by the mean of several draws, and an image counts as broken only if a clear "
    "majority of fresh draws is fooled.",
    advice="Someone who can simply try again needs less. If the randomness is not intended, "
    "switch it off.",
)
_BATCH_DEPENDENT = Finding(
    code="batch-dependent",
    message="The model's answer for an image depends on the others in its batch, so it was given "
    "one image at a time.",
    advice="Look for statistics taken over the batch; in use, it may behave otherwise.",
)


@dataclass(frozen=True)
class Trial:
    """What a model is tried on, and what for."""

    sample: Tensor
    batch_size: int | None = None
    mixed_precision: bool = False
    tune: bool = True  # whether a faster copy is worth making
    # More images and their labels, by which to tell a model's outputs apart. Few models need them.
    evidence: Callable[[], tuple[Tensor, Truth]] | None = None
    output: str | None = None  # the one to take in place of that, if it is known
    expected: Callable[[], Expected] = Expected
    needs_guide: bool = True  # False if the model is only to be asked
    is_frugal: bool = False  # whether queries are too few to look for faint randomness
    meter: Meter = field(default_factory=Meter)

    @property
    def x(self) -> Tensor:
        return self.sample.flatten(1)

    def scorer(self, answer: Callable[[Tensor], Any]) -> Scorer:
        if self.batch_size is not None and self.batch_size < 1:
            raise BrittleError(f"The batch size is {self.batch_size}. Use 1 or more, or none.")
        batches = Batches(self.batch_size or len(self.sample))
        return Scorer(answer, tuple(self.sample.shape[1:]), self.sample.device, batches, self.meter)

    def fitting_batch(self, graph_bytes: float = 0) -> int:
        most = _MOST_ON_CPU if self.sample.is_cpu else _MOST_ON_ACCELERATOR
        per_image = max(graph_bytes, 16 * self.sample[0].nbytes)  # a model may have no graph
        return self.batch_size or max(1, min(most, int(self.room() / per_image)))

    def room(self) -> int:
        return _ROOM_ON_CPU if self.sample.is_cpu else room_beside(self.sample)


class Inside(NamedTuple):
    """What a look inside a model offers for a second opinion."""

    guides: tuple[tuple[str, Guide], ...] = ()  # each after what a finding calls it
    makes_choices: bool = False  # it ranks or compares values, so its scores may jump


@dataclass(frozen=True, kw_only=True)
class Examined:
    """All that the preflight has learnt."""

    scorer: Scorer  # the judge, for verdicts
    guide: Guide  # for attacks
    own_guide: Guide  # the judge itself, for where `guide` has misled
    coarse: Guide | None = None  # `guide` in bfloat16, if mixed precision was asked for
    look_inside: Callable[[], Inside] = Inside  # costs passes, so only on demand
    sample: Tensor
    logits: Tensor  # of the sample
    room: int  # the bytes that an attack may take; read once, so that batches stay as planned
    findings: list[Finding]
    notes: list[str]
    gives_labels: bool = False  # and no scores
    class_names: Sequence[str] | None = None
    strangers: Collection[str] = ()  # fills with the answers that are none of those
    # The mean and std that it applies, if they are a user's and so worth a test against others.
    normalisation: tuple[Sequence[float], Sequence[float]] | None = None


class Look(NamedTuple):
    scorer: Scorer
    scores: Tensor
    squash: LastSquash
    generators_before: object


def sample_size(values: int) -> int:
    """How many images to try: more where they are small, and so cheap."""
    return max(2, min(16, 2**17 // values))


def first_look(
    scorer: Scorer,
    trial: Trial,
    classes: Sequence[str] | None,
    watchers: Sequence[AbstractContextManager[Any]] = (),
) -> Look:
    """The model's own scores for the sample, from one pass that `watchers` see."""
    generators = _generator_state(scorer.device)
    try:
        with ExitStack() as stack:
            for watcher in watchers:
                stack.enter_context(watcher)
            squash = stack.enter_context(LastSquash())
            return Look(scorer, _scores(scorer, trial.x), squash, generators)
    except SeveralOutputs:
        output = trial.output or _settle_output(scorer, trial, classes)
        reading = replace(scorer.reading, output=output)
        return first_look(replace(scorer, reading=reading), trial, classes, watchers)


def learn_habits(look: Look, trial: Trial, bounds: Bounds) -> Examined:
    """How to read the scores, and whether they are the same every time. It finds no gradient."""
    scorer, x, notes = look.scorer, trial.x, []
    findings = [_MULTI_LABEL] if _looks_multi_label(look) else []
    if (output := scorer.reading.output) is not None:
        notes.append(f"Of the model's outputs, {output!r} was taken as its class scores.")
    gives_labels = bool(((look.scores == 0) | (look.scores == 1)).all())
    if are_probabilities := _are_probabilities(look, x, bounds):
        scorer = replace(scorer, reading=replace(scorer.reading, probabilities=True))
    if are_probabilities and not gives_labels:
        notes.append("The model returns probabilities; they were turned back into logits.")
    logits = scorer.logits(x) if are_probabilities or look.scores.shape[1] == 1 else look.scores
    scorer = replace(scorer, scale=_logit_scale(logits))
    if ruled_out(logits, scorer.scale).any():
        scorer = replace(scorer, reading=replace(scorer.reading, masks=True))
        logits = scorer.logits(x)
    batch_size = trial.fitting_batch()
    has_drawn = _generator_state(scorer.device) != look.generators_before
    is_steady = _repeats(scorer, x[:1], logits[:1])
    # A vote of random copies is unanimous on most images, and so repeats.
    is_vote = len(look.scores.unique()) <= look.scores.numel() / 2
    is_random = (has_drawn or not is_steady) and _varies(scorer, x, logits)
    may_be_random = (has_drawn or is_vote) and not trial.is_frugal
    if is_random or (may_be_random and _varies_at_boundary(scorer, x, logits)):
        scorer = replace(scorer, draws=_DRAWS_PER_GRADIENT, jitter=jitter(scorer, x))
        findings.append(_RANDOM)
    elif not is_steady:
        batch_size = 1
        logits = replace(scorer, batches=Batches(1)).logits(x)
        findings.append(_BATCH_DEPENDENT)
    scorer = replace(scorer, batches=Batches(batch_size))
    guide = Guide(**vars(scorer))
    return Examined(
        scorer=scorer,
        guide=guide,
        own_guide=guide,
        sample=x,
        logits=logits,
        room=trial.room(),
        findings=findings,
        notes=notes,
        gives_labels=gives_labels,
    )


def jitter(scorer: Scorer, x: Tensor) -> float:
    """How far a random model's logits stray from one draw to the next."""
    one_draw = replace(scorer, draws=1)
    draws = [one_draw.logits(x) for _ in range(_DRAWS_PER_GRADIENT)]
    return float(torch.stack(draws).std(0).nanmean())


def agree(logits: Tensor, expected: Tensor, scorer: Scorer) -> bool:
    tolerance = 10 * scorer.margin(expected)[:, None] + 1e-5 * expected.abs()
    shift = (logits.amax(1) - expected.amax(1)).nan_to_num(0, 0, 0)[:, None]  # decides nothing
    same_gaps = (logits.isfinite() == expected.isfinite()).all()
    return bool(same_gaps and not ((logits - shift - expected).abs() > tolerance).any())


def _scores(scorer: Scorer, x: Tensor) -> Tensor:
    def scores(part: slice) -> Tensor:
        return placed(scorer.reading.scores(scorer.output(x[part]), len(x[part])), scorer.device)

    try:
        with torch.no_grad():
            return torch.cat(scorer.batches.each(len(x), scores))
    except BrittleError:
        raise
    except Exception as error:
        if "does not require grad" in str(error):
            raise BrittleError(
                "The model takes gradients in its own forward pass, as test-time adaptation does "
                f"({gist(error)}), but its weights are frozen here so that it stays as it was. "
                "Make it adapt a copy of them under torch.enable_grad(), or switch that off."
            ) from error
        raise BrittleError(
            f"The model fails on images of shape {list(scorer.shape)} ({gist(error)}). "
            "Give it [N, C, H, W] at its own size; for files, set --size and --channels, or a "
            "Judge's `preprocessing`."
        ) from error


def by_names_alone(classes: Sequence[str] | None) -> Truth:
    """Without labels, an output can still be ruled out by its number of classes."""

    def truth(count: int) -> None:
        Classes(count, classes)

    return truth


def _settle_output(scorer: Scorer, trial: Trial, classes: Sequence[str] | None) -> str:
    x, truth = trial.evidence() if trial.evidence else (trial.x, by_names_alone(classes))
    with torch.no_grad():
        parts = scorer.batches.each(len(x), lambda p: candidates(scorer.output(x[p]), len(x[p])))
    whole = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    return choose_output(whole, truth)


def _looks_multi_label(look: Look) -> bool:
    """A probability for each class on its own, as from a sigmoid."""
    scores = look.scores
    if scores.shape[1] == 1 or not in_unit_range(scores):
        return False
    is_squashed = look.squash.source_of(scores)[1].any() or ((scores > 0.5).sum(1) > 1).any()
    return bool(is_squashed and ((scores.sum(1) - 1).abs() > 0.02).any())


def _are_probabilities(look: Look, x: Tensor, bounds: Bounds) -> bool:
    scores = look.scores
    if not in_unit_range(scores) or not scores.isfinite().any():
        return False
    if look.squash.source_of(scores)[1].any():
        return True
    if scores.shape[1] > 1:
        return not ((scores.sum(1) - 1).abs() > 1e-2).any()
    # One score from 0 to 1 may be a logit by chance, but hardly on these images as well.
    low, high = bounds
    noise = signs(image_keys(x[:1], 0) + torch.arange(16, device=x.device).int(), x.shape[1])
    extremes = torch.cat([noise, noise[:1].abs(), -noise[:1].abs()]).to(x)
    return in_unit_range(look.scorer.logits((low + high) / 2 + extremes * (high - low) / 2)[:, 1])


def _logit_scale(logits: Tensor) -> float:
    """Rounded to a power of 4, so that another sample nearly always gives the same."""
    first, second = logits.topk(2).values.unbind(1)
    lead = float((first - second).nan_to_num(torch.nan, torch.nan).nanmean())
    return 4.0 ** math.ceil(math.log(lead, 4)) if lead > 0 else 0.0


def _generator_state(device: torch.device) -> object:
    """A model may give the same answer twice by luck, but it cannot hide drawing numbers."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return random.getstate(), pickle.dumps(np.random.get_state()), [s.tolist() for s in states]


def _varies(scorer: Scorer, x: Tensor, logits: Tensor) -> bool:
    return not all(_repeats(scorer, x, logits) for _ in range(_DRAWS_PER_GRADIENT))


def _varies_at_boundary(scorer: Scorer, x: Tensor, logits: Tensor) -> bool:
    """On the way from the first image to one of another class, or else to its negative."""
    labels = logits.argmax(1)
    others = x[labels != labels[0]]
    near, far = x[:1], others[:1] if len(others) else x.amax() + x.amin() - x[:1]
    for _ in range(_HALVINGS):
        middle = (near + far) / 2
        seen = scorer.logits(middle)
        near, far = (middle, far) if seen.argmax() == labels[0] else (near, middle)
    return _varies(scorer, middle, seen)


def _repeats(scorer: Scorer, x: Tensor, expected: Tensor) -> bool:
    problem = f"The model fails on a batch of {len(x)}"
    remedy = (
        "Make it take any number of images, each on its own; a .squeeze() or batch statistics are "
        "the usual causes."
    )
    with refusing(problem, remedy, ValueError, RuntimeError, IndexError):
        return agree(scorer.logits(x), expected, scorer)
