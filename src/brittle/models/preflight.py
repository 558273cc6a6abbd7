"""Trying the model on a few images before the long work: repair what can be, refuse the rest."""

import math
import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from brittle.budgets import Bounds
from brittle.data.labels import Classes
from brittle.errors import BrittleError, gist
from brittle.goals import Goal, log_odds
from brittle.models.classifier import Classifier, Meter, Repair
from brittle.models.model import Model
from brittle.models.outputs import SeveralOutputs, Truth, candidates, choose_output
from brittle.models.state import Snapshot, require_stateless
from brittle.models.surrogate import LastSquash
from brittle.models.tuning import FoldFinder, Pair, tuned_copy
from brittle.paths import without_paths
from brittle.randomness import image_keys, signs

_DRAWS_PER_GRADIENT = 8
# Of activations: about 9 photographs in a ResNet-18. Larger batches are no faster on a CPU.
_CPU_BATCH_BYTES = 200 * 2**20
_MOST_IN_A_BATCH = 512
_REPAIRS: tuple[Repair, ...] = ("none", "straight-through", "switched-on", "bridge")

# Flat images and their labels, by which to tell a model's outputs apart. Few models need them.
Evidence = Callable[[], tuple[Tensor, Truth]]


@dataclass(frozen=True)
class Examined:
    trusted: Classifier  # the user's own model, for verdicts
    fast: Classifier  # for attacks
    sample: Tensor
    logits: Tensor  # of the sample
    depends_on_batch: bool = False
    coarse: Classifier | None = None  # `fast` in bfloat16, if mixed precision was asked for
    gradient_error: str | None = None  # why the model's own gradient cannot be taken
    rescales: bool = False  # whether its first layer was seen to get values outside the range
    looks_multi_label: bool = False

    @property
    def class_count(self) -> int:
        return self.logits.shape[1]


def sample_size(values: int) -> int:
    """How many images to try: more where they are small, and so cheap."""
    return max(2, min(16, 2**17 // values))


def examine(
    model: Model,
    sample: Tensor,
    *,
    batch_size: int | None = None,
    mixed_precision: bool = False,
    tune: bool = True,
    evidence: Evidence | None = None,
) -> Examined:
    if batch_size is not None and batch_size < 1:
        raise BrittleError(f"The batch size is {batch_size}. Use 1 or more, or leave it out.")
    trusted = Classifier(
        model,
        tuple(sample.shape[1:]),
        sample.device,
        model.placement()[1] or sample.dtype,
        span=model.bounds[1] - model.bounds[0],
        meter=Meter(batch_size or len(sample)),
    )
    x, state, snapshot = sample.flatten(1), _generator_state(sample.device), Snapshot(model)
    try:
        scores, finder, squash = _first_pass(trusted, x)
    except SeveralOutputs:
        model.output = _settle_output(trusted, model, *(evidence() if evidence else (x, None)))
        scores, finder, squash = _first_pass(trusted, x)
    require_stateless(trusted, x, snapshot)
    trusted = replace(trusted, probabilities=_are_probabilities(trusted, x, scores, squash, model))
    logits = trusted.logits(x) if trusted.probabilities or scores.shape[1] == 1 else scores
    trusted, depends_on_batch = replace(trusted, scale=_logit_scale(logits)), False
    if trusted.ruled_out(logits).any():
        logits = (trusted := replace(trusted, masks=True)).logits(x)
    if _generator_state(sample.device) != state or not _same(trusted, x[:1], logits[:1]):
        if not all(_same(trusted, x, logits) for _ in range(8)):
            spread = torch.stack([trusted.logits(x) for _ in range(_DRAWS_PER_GRADIENT)]).std(0)
            trusted = replace(trusted, draws=_DRAWS_PER_GRADIENT, jitter=float(spread.nanmean()))
        elif depends_on_batch := not _same(trusted, x[:1], logits[:1]):
            trusted.meter.batch_size = batch_size = 1
            logits = trusted.logits(x)
    tunable, gradient_error = tune and trusted.draws == 1, None
    fast, saved_bytes = _tuned(trusted, finder.pairs, x, logits) if tunable else (None, 0)
    if fast is None:
        trusted, saved_bytes, gradient_error = _with_gradients(trusted, x, logits)
        fast = trusted
    # Handing the user's own model its input in this layout is a sixth faster, and changes nothing.
    trusted = replace(trusted, channels_last=fast.channels_last)
    trusted.meter.batch_size = batch_size or _fitting_batch(sample, saved_bytes / len(x))
    return Examined(
        trusted,
        fast,
        x,
        logits,
        depends_on_batch,
        coarse=replace(fast, autocast=torch.bfloat16) if mixed_precision else None,
        gradient_error=gradient_error,
        rescales=_leaves_range(finder.first_range, model.bounds),
        looks_multi_label=_looks_multi_label(scores, squash),
    )


def _first_pass(classifier: Classifier, x: Tensor) -> tuple[Tensor, FoldFinder, LastSquash]:
    """The scores, and what was seen on the way."""
    try:
        with FoldFinder(classifier.module) as finder, LastSquash() as squash, torch.no_grad():
            batches = classifier.in_batches(len(x), lambda part: classifier.scores(x[part]))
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
            f"The model fails on images of shape {list(classifier.shape)} ({gist(error)}). "
            "Give it [N, C, H, W] at its own size; for files, set --size and --channels."
        ) from error
    return torch.cat(batches), finder, squash


def _settle_output(classifier: Classifier, model: Model, x: Tensor, truth: Truth | None) -> str:
    def outputs(part: slice) -> dict[str, Tensor]:
        return candidates(classifier.output(x[part]), len(x[part]))

    def by_names_alone(count: int) -> None:
        Classes(count, model.classes)

    with torch.no_grad():
        batches = classifier.in_batches(len(x), outputs)
    whole = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
    return choose_output(whole, truth or by_names_alone)


def _leaves_range(seen: Bounds | None, bounds: Bounds) -> bool:
    slack = 0.1 * (bounds[1] - bounds[0])  # a resize may overshoot
    return seen is not None and (seen[0] < bounds[0] - slack or seen[1] > bounds[1] + slack)


def _looks_multi_label(scores: Tensor, squash: LastSquash) -> bool:
    """A probability for each class on its own, as from a sigmoid."""
    if scores.shape[1] == 1 or ((scores < 0) | (scores > 1)).any():
        return False
    is_squashed = squash.source_of(scores)[1].any() or ((scores > 0.5).sum(1) > 1).any()
    return bool(is_squashed and ((scores.sum(1) - 1).abs() > 0.02).any())


def _are_probabilities(
    classifier: Classifier, x: Tensor, scores: Tensor, squash: LastSquash, model: Model
) -> bool:
    def in_unit_range(values: Tensor) -> bool:
        return not ((values < 0) | (values > 1)).any()

    if not in_unit_range(scores) or not scores.isfinite().any():
        return False
    if squash.source_of(scores)[1].any():
        return True
    if scores.shape[1] > 1:
        return not ((scores.sum(1) - 1).abs() > 1e-2).any()
    # One score from 0 to 1 may be a logit by chance, but hardly on these images as well.
    low, high = model.bounds
    noise = signs(image_keys(x[:1], 0) + torch.arange(16, device=x.device).int(), x.shape[1])
    extremes = torch.cat([noise, noise[:1].abs(), -noise[:1].abs()]).to(x)
    others = classifier.logits((low + high) / 2 + extremes * (high - low) / 2)[:, 1]
    return in_unit_range(others)


def _logit_scale(logits: Tensor) -> float:
    """Rounded to a power of 4, so that another sample nearly always gives the same."""
    first, second = logits.topk(2).values.unbind(1)
    lead = float((first - second).nan_to_num(torch.nan, torch.nan).nanmean())
    return 4.0 ** math.ceil(math.log(lead, 4)) if lead > 0 else 0.0


def _generator_state(device: torch.device) -> tuple[Any, ...]:
    """A model may give the same answer twice by luck, but it cannot hide drawing numbers."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    return random.getstate(), pickle.dumps(np.random.get_state()), [s.tolist() for s in states]


def _agree(logits: Tensor, expected: Tensor, classifier: Classifier) -> bool:
    tolerance = 10 * classifier.safety_margin(expected)[:, None] + 1e-5 * expected.abs()
    shift = (logits.amax(1) - expected.amax(1)).nan_to_num(0, 0, 0)[:, None]  # decides nothing
    same_gaps = (logits.isfinite() == expected.isfinite()).all()
    return bool(same_gaps and not ((logits - shift - expected).abs() > tolerance).any())


def _same(classifier: Classifier, x: Tensor, expected: Tensor) -> bool:
    try:
        return _agree(classifier.logits(x), expected, classifier)
    except (ValueError, RuntimeError, IndexError) as error:
        raise BrittleError(
            f"The model fails on a batch of {len(x)} ({gist(error)}). Make it take any number of "
            "images, each on its own; a .squeeze() or batch statistics are the usual causes."
        ) from error


def _gradient_check(classifier: Classifier, x: Tensor, clean: Tensor) -> tuple[Tensor, bool, int]:
    """The logits, whether any image has a gradient, and the bytes that the graph held."""
    goal, sizes = Goal(clean.nan_to_num().argmax(1)), []

    def weigh(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, nn.Parameter) and tensor.requires_grad:
            sizes.append(tensor.nbytes)
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(weigh, lambda tensor: tensor):
        logits, gradient = classifier.run(x, lambda z, part: log_odds(z, goal[part]))
    return logits, bool(gradient.nan_to_num(0, 0, 0).any()), sum(sizes) // classifier.draws


def _tuned(
    trusted: Classifier, pairs: list[Pair], x: Tensor, expected: Tensor
) -> tuple[Classifier | None, int]:
    """A faster copy, if one can be made that gives the same logits and has gradients."""
    is_inference_only = any(p.is_inference() for p in trusted.module.parameters())
    if not is_inference_only and not any(type(m) is nn.Conv2d for m in trusted.module.modules()):
        return None, 0
    for channels_last in (len(trusted.shape) == 3, False):
        try:
            module = tuned_copy(trusted.module, pairs, channels_last)
            fast = replace(trusted, module=module, channels_last=channels_last)
            logits, has_gradient, saved_bytes = _gradient_check(fast, x, expected)
        except Exception:  # whatever stops a copy, the original still works
            continue
        if has_gradient and _agree(logits, expected, trusted):
            return fast, saved_bytes
        break
    return None, 0


def _with_gradients(
    trusted: Classifier, x: Tensor, logits: Tensor
) -> tuple[Classifier, int, str | None]:
    """With the least drastic repair that yields a gradient, and the error if its own raises one."""
    saved_bytes, failure = 0, None
    for repair in _REPAIRS:
        attempt = replace(trusted, repair=repair)
        try:
            _, has_gradient, saved_bytes = _gradient_check(attempt, x, logits)
        except BrittleError:
            raise
        except Exception as error:
            leaves_torch = "numpy()" in str(error)  # that does hide the gradient
            if repair == "none" and not leaves_torch:
                failure = without_paths(gist(error))
            if repair == "straight-through":
                trusted = replace(trusted, differentiable=False)
            continue
        if has_gradient:
            return attempt, saved_bytes, failure
    return replace(trusted, repair="estimate"), saved_bytes, failure


def _fitting_batch(sample: Tensor, graph_bytes: float) -> int:
    room = _CPU_BATCH_BYTES if sample.is_cpu else 2**31
    if sample.is_cuda:
        room = torch.cuda.get_device_properties(sample.device).total_memory // 5
    # The graph's size is unknown for a model without one, so the images set a floor.
    per_image = max(graph_bytes, 16 * sample[0].nbytes)
    return max(1, min(_MOST_IN_A_BATCH, int(room / per_image)))
