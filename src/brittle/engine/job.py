"""From a config to a job, in which every choice is made. What is cheap to refuse comes first."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from brittle import plugins
from brittle.attacks import Attack, MinimalAttack, Oracle, Rows, require_guidance, resolve_attacks
from brittle.attacks.auto.audit import Means
from brittle.budgets import doubling_budgets, parse_budgets
from brittle.config import Config
from brittle.data.labels import Classes
from brittle.data.preprocessing import Preprocessing
from brittle.data.samples import Samples
from brittle.data.sources import open_data
from brittle.durations import parse_duration
from brittle.engine import inputs, transfer
from brittle.engine.inputs import Given
from brittle.engine.threat import open_threat, try_threat
from brittle.engine.verifier import DRAWS
from brittle.errors import BrittleError
from brittle.goals import log_odds
from brittle.models.guide import Guide
from brittle.models.isolation import isolated
from brittle.models.judge import Judge
from brittle.models.loaders import open_judge
from brittle.models.preflight import Examined
from brittle.paths import without_paths
from brittle.progress import Reporter
from brittle.randomness import fork
from brittle.rows import Rowwise
from brittle.runs.gate import Gates
from brittle.runs.schema import AttackInfo, Settings
from brittle.threats import Ball, Threat

# Images are attacked several model batches at a time, so batches stay full as images drop out.
_BATCHES_AT_ONCE = 4
_MOST_AT_ONCE = 512


@dataclass
class Clean(Rowwise):
    """Unchanged images, with their goals, their logits and the gradient that attacks open with."""

    rows: Rows
    logits: Tensor
    gradient: Tensor | None

    @property
    def answered(self) -> Tensor:
        return self.logits.isfinite().all(1)

    @property
    def eligible(self) -> Tensor:
        """Right when clean, and not of the target class: worth attacking."""
        goal = self.rows.goal
        right = self.answered & (self.logits.argmax(1) == goal.label)
        return right if goal.target is None else right & (goal.target != goal.label)

    def only(self, chosen: Tensor) -> "Clean":
        """Those rows, as images 0, 1, 2, …, which is how an oracle wants them."""
        some = self[chosen]
        return replace(some, rows=replace(some.rows, image=some.rows.slots()))


@dataclass(frozen=True, kw_only=True)
class Job(Examined):
    """What is to be done, on top of what the preflight has learnt: `scorer`, `guide` and the rest.

    Positions count through `samples`.
    """

    config: Config
    began: float
    deadline: float  # on the clock of `began`; ∞ without a time limit
    reporter: Reporter
    folder: Path
    model: Judge
    preprocessing: Preprocessing
    classes: Classes
    samples: Samples
    threat: Threat
    attacks: list[Attack]
    budgets: list[float] | None  # None to find each image's smallest change
    gates: Gates
    source: Judge | None  # another model, on which examples are crafted instead
    crafting_guide: Guide  # the source's, or else `guide`
    # If set, each image is tried this often, with other random numbers and further positions.
    repeats: int | None = None
    # Set for a part of a job, whose own images might not show how the labels match the classes.
    inherited: Given | None = None
    adopted: Sequence[Means] = ()  # by the second opinion, once it has been given

    def __len__(self) -> int:
        return len(self.samples) * (self.repeats or 1)

    @cached_property
    def given(self) -> Given:
        if self.inherited is not None:
            return self.inherited
        return Given.of(self.samples, self.classes, self.config)

    @cached_property
    def order(self) -> list[int]:
        """The position that is attacked at each step. However many are done, they are fair."""
        once = self.samples.fair_order()
        return [turn * len(once) + i for turn in range(self.repeats or 1) for i in once]

    @cached_property
    def settings(self) -> Settings:
        """The options of the same name, unless the job has settled them."""
        is_own = plugins.is_own(self.threat)
        settled = {
            "norm": self.threat.name,
            "threat": without_paths(self.threat.describe()) if is_own else None,
            "bounds": self.model.bounds,
            "eps": self.budgets,
            "attacks": _described(self.attacks),
            "target": self.given.target_name,
            "source": self.source and self.source.name,
            "reject_class": self.given.reject,
        }
        return Settings.model_validate(vars(self.config) | settled)

    @property
    def opens_with_gradient(self) -> bool:
        return self.budgets != [0] and any(attack.opens_with_gradient for attack in self.attacks)

    @property
    def model_batch(self) -> int:
        return min(self.scorer.batches.size, self.crafting_guide.batches.size)

    @property
    def at_once(self) -> int:
        """The most images that are attacked together."""
        batch = self.model_batch
        if self.budgets is not None:  # otherwise none drops out early, and each is much to lose
            batch = max(batch, min(_BATCHES_AT_ONCE * batch, _MOST_AT_ONCE))
        return self.threat.images_at_once or batch

    def images(self, positions: Sequence[int]) -> Samples:
        return self.samples.take([position % len(self.samples) for position in positions])

    def only(self, positions: Sequence[int]) -> "Job":
        """With these images alone, at positions 0, 1, 2, …"""
        given = self.given[torch.tensor(positions)]
        return replace(self, samples=self.samples.take(positions), inherited=given)

    def on(self, positions: Sequence[int]) -> "Job":
        """With the threat as it is for these images."""
        threat = self.threat.on(self.images(positions), self.preprocessing)
        return self if threat is self.threat else replace(self, threat=threat)

    def pixels(self, positions: Sequence[int]) -> Tensor:
        """Flat, on the model's device."""
        images = self.images(positions).pixels(self.preprocessing, self.model.bounds)
        if images.shape[1:] != self.scorer.shape:
            raise BrittleError(f"The images in {self.samples.name} differ in shape. Give --size.")
        return images.to(self.scorer.device).flatten(1)

    def clean(self, positions: Sequence[int], *, gradient: bool = False) -> Clean:
        x = self.pixels(positions)
        given = self.given[torch.tensor(positions) % len(self.samples)]
        if self.scorer.draws > 1:
            logits, slope = replace(self.scorer, draws=DRAWS).logits(x), None
        elif gradient and self.source is None:
            logits, slope = self.guide.first_pass(x, lambda z, p: log_odds(z, given[p].goal(z)))
        else:
            logits, slope = self.guide.logits(x), None
        # The guide's word is good enough, except on a close call.
        first, second = logits.topk(2).values.unbind(1)
        is_clear = first - second > 20 * self.scorer.margin(logits)  # which NaN is not
        if not is_clear.all():
            logits[~is_clear] = self.scorer.logits(x[~is_clear])
        rows = Rows.of(x, given.goal(logits), self.config.seed)
        if self.repeats:
            for row, position in enumerate(positions):
                rows.key[row] = fork(rows.key[row], "test", position // len(self.samples))
        return Clean(rows, logits, slope)

    def oracle(self, clean: Clean) -> Oracle[Any]:
        if self.source:  # examples that only just fool one model seldom fool another
            return Oracle(self.crafting_guide, self.threat, clean.rows, stops_early=False)
        known = clean.logits, clean.gradient
        return Oracle(self.guide, self.threat, clean.rows, clean=known, coarse=self.coarse)


@contextmanager
def open_job(config: Config, folder: Path, reporter: Reporter) -> Iterator[Job]:
    """The model is borrowed for as long as the job is open."""
    began, gates = time.perf_counter(), Gates.parse(config.require, config.accept)
    seconds = math.inf if config.time is None else parse_duration(config.time)
    threat, targeted = open_threat(config), config.target is not None
    attacks = resolve_attacks(config.attack, threat, config.effort, targeted)
    if config.source is not None:
        attacks = transfer.transferable(attacks, threat, targeted)
    asked = [] if config.eps is None else parse_budgets(config.eps)
    budgets = sorted({*asked, *(wanted.eps for wanted in gates.requirements)}) or None

    are_chosen = isinstance(config.data, Samples)
    samples = config.data if are_chosen else open_data(config.data)
    model = open_judge(config.model, config, for_pictures=samples.reader.holds_pictures)
    source = transfer.open_source(config, samples, model)
    if not are_chosen:
        samples = inputs.choose_images(samples, model, config, reporter)
    preprocessing = inputs.settle_input(samples, model)

    with (
        isolated(model, config.device, config.seed) as device,
        source.borrowed(device) if source else nullcontext(),
    ):
        examined = model.examine(inputs.trial(samples, model, preprocessing, config, device))
        classes = Classes(examined.logits.shape[1], model.classes)
        guide = transfer.as_guide(source, classes, examined) if source else examined.guide
        job = Job(
            **vars(examined),
            config=config,
            began=began,
            deadline=began + seconds,
            reporter=reporter,
            folder=folder,
            model=model,
            preprocessing=preprocessing,
            classes=classes,
            samples=samples,
            threat=threat.within(model.bounds, examined.scorer.shape),
            attacks=attacks,
            budgets=budgets,
            gates=gates,
            source=source,
            crafting_guide=guide,
        )
        _require_workable(job)
        can_minimise = all(isinstance(attack, MinimalAttack) for attack in attacks)
        if budgets is None and (config.pointwise or not can_minimise):
            job = replace(job, budgets=_suitable_budgets(job))
        yield job


def _require_workable(job: Job) -> None:
    require_guidance(job.attacks, job.crafting_guide)
    settings = job.settings  # a label or a target that does not fit is refused here
    if job.budgets and settings.eps_is_budget:
        job.threat.check(job.budgets)
    if job.budgets and settings.threat:
        try_threat(job.threat, job.sample, job.budgets[-1])


def _suitable_budgets(job: Job) -> list[float]:
    """Around the distance at which a seeded sample would break if the model were linear."""
    if not isinstance(threat := job.threat, Ball):
        raise BrittleError(f"There are no usual budgets for {threat.name}. Give --eps.")
    clean = job.clean(job.samples.across_classes(8, job.config.seed), gradient=True)
    linear = job.oracle(clean).linear_distance(clean.rows)
    ceiling = threat.diameter(clean.rows.origin.shape[1]) * 0.51
    least = 1 if threat.order == 0 else ceiling * 1e-6
    typical = float(linear.median().clamp(least, ceiling))
    return doubling_budgets(typical, threat.name, job.model.bounds, ceiling)


def _described(attacks: Sequence[Attack]) -> list[AttackInfo]:
    labels = [attack.label for attack in attacks]
    return [
        AttackInfo(
            label=attack.label if labels.count(attack.label) == 1 else f"{attack.label} #{number}",
            settings={key: without_paths(text) for key, text in attack.settings().items()},
            bounded=attack.bounded,
            weak=attack.weak,
            custom=plugins.is_own(attack),
        )
        for number, attack in enumerate(attacks, 1)
    ]
