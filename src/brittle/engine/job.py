"""A job: a config in which every choice has been made, with the model, the data and the threat."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from brittle import plugins
from brittle.attacks import Attack, Oracle, Rows
from brittle.attacks.asking.oracle import Purse
from brittle.attacks.auto.audit import Means
from brittle.config import Config
from brittle.data.labels import Classes
from brittle.data.preprocessing import Preprocessing
from brittle.data.samples import Samples
from brittle.devices import placed
from brittle.engine.inputs import Given
from brittle.engine.memory import Memory
from brittle.engine.verifier import DRAWS
from brittle.errors import BrittleError
from brittle.goals import log_odds
from brittle.models.guide import Guide
from brittle.models.judge import Judge
from brittle.models.preflight import Examined
from brittle.paths import without_paths
from brittle.progress import Reporter
from brittle.randomness import fork
from brittle.rows import Rowwise
from brittle.runs.gate import Gates
from brittle.runs.schema import AttackInfo, Settings
from brittle.threats import Threat
from brittle.threats.changes import Change
from brittle.threats.upload import Upload

# Images are attacked several model batches at a time, so batches stay full as images drop out.
_BATCHES_AT_ONCE = 4
_MOST_AT_ONCE = 512
# On an accelerator a late round takes as long for two rows as for hundreds, so more share it.
_BATCHES_POOLED, _MOST_POOLED = 16, 16384
_COPIES_HELD = 32  # of each image, by an attack


@dataclass
class Clean(Rowwise):
    """Unchanged images, with their goals, their logits and the gradient that attacks open with."""

    rows: Rows
    logits: Tensor
    gradient: Tensor | None
    purse: Purse | None = None  # under a cap

    @property
    def answered(self) -> Tensor:
        return self.logits.isfinite().all(1)

    @property
    def eligible(self) -> Tensor:
        """Right when clean, and not of the target class: worth attacking."""
        goal = self.rows.goal
        right = self.answered & (self.logits.argmax(1) == goal.label)
        return right if goal.target is None else right & (goal.target != goal.label)

    def only(self, chosen: Tensor) -> Clean:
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
    sources: Sequence[Judge]  # other models, on which examples are crafted instead
    crafting_guide: Guide  # theirs, or else `guide`
    # If set, each image is tried this often, with other random numbers and further positions.
    repeats: int | None = None
    # Set for a part of a job, whose own images might not show how the labels match the classes.
    inherited: Given | None = None
    upload: Upload | None = None  # which the judge and the guides already stand behind
    is_checked: bool = False  # whether `findings` has those of the first checks
    # Shared by the rows of a check:
    known_pixels: Memory | None = None
    known_logits: Memory | None = None  # of unchanged images
    shows_weakest: bool = False  # in its pictures, and not a seeded sample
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
            "change": self.threat.name if isinstance(self.threat, Change) else None,
            "by_chance": self.by_chance,
            "through": self.upload and str(self.upload),
            "bounds": self.model.bounds,
            "eps": self.budgets,
            "attacks": _described(self.attacks),
            "target": self.given.target_name,
            "source": ", ".join(source.name for source in self.sources) or None,
            "queries": self.cap,
            "reject_class": self.given.reject,
        }
        return Settings.model_validate(vars(self.config) | settled)

    @property
    def by_chance(self) -> list[float]:
        """In a pointwise run, chance is all there is."""
        return [] if self.config.pointwise else self.threat.by_chance(self.budgets)

    @property
    def cap(self) -> int | None:
        """The most queries for an image."""
        return None

    def queries_beside(self, positions: Collection[int]) -> int:
        """Those that have gone to other images before any attack."""
        return 0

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
        if not self.sample.is_cpu and self.config.batch_size is None:
            fitting = self.room // (_COPIES_HELD * self.sample[0].nbytes)
            batch = max(batch, min(_BATCHES_POOLED * batch, _MOST_POOLED, fitting))
        elif self.budgets is not None:  # otherwise none drops out early, and each is much to lose
            batch = max(batch, min(_BATCHES_AT_ONCE * batch, _MOST_AT_ONCE))
        return self.threat.images_at_once or batch

    def images(self, positions: Sequence[int]) -> Samples:
        return self.samples.take([position % len(self.samples) for position in positions])

    def only(self, positions: Sequence[int]) -> Job:
        """With these images alone, at positions 0, 1, 2, …"""
        given = self.given[torch.tensor(positions)]
        return replace(self, samples=self.samples.take(positions), inherited=given)

    def on(self, positions: Sequence[int]) -> Self:
        """With the threat as it is for these images."""
        threat = self.threat.on(self.images(positions), self.preprocessing)
        return self if threat is self.threat else replace(self, threat=threat)

    def pixels(self, positions: Sequence[int]) -> Tensor:
        """Flat, on the model's device."""
        samples = self.images(positions)

        def read(places: Sequence[int]) -> Tensor:
            return samples.take(places).pixels(self.preprocessing, self.model.bounds)

        known = self.known_pixels
        images = known.recall(samples.keys, read) if known else read(range(len(samples)))
        if images.shape[1:] != self.scorer.shape:
            raise BrittleError(f"The images in {self.samples.name} differ in shape. Give --size.")
        return placed(images, self.scorer.device).flatten(1)

    def clean(self, positions: Sequence[int], *, gradient: bool = False) -> Clean:
        x = self.pixels(positions)
        given = self.given[torch.tensor(positions) % len(self.samples)]
        if self.known_logits and not gradient:
            keys, slope = self.images(positions).keys, None
            logits = self.known_logits.recall(keys, lambda i: self._opening(x[i], given, False)[0])
        else:
            logits, slope = self._opening(x, given, gradient)
        rows = Rows.of(x, given.goal(logits), self.config.seed)
        if self.repeats:
            for row, position in enumerate(positions):
                rows.key[row] = fork(rows.key[row], "test", position // len(self.samples))
        return Clean(rows, logits, slope)

    def oracle(self, clean: Clean) -> Oracle[Any]:
        if self.sources:
            return self.transfer_oracle(clean)
        known = clean.logits, clean.gradient
        return Oracle(
            self.guide,
            self.threat,
            clean.rows,
            clean=known,
            coarse=self.coarse,
            budgets=self.budgets,
        )

    def transfer_oracle(self, clean: Clean) -> Oracle[Any]:
        """Examples that only just fool one model seldom fool another."""
        return Oracle(self.crafting_guide, self.threat, clean.rows, stops_early=False)

    def _opening(self, x: Tensor, given: Given, gradient: bool) -> tuple[Tensor, Tensor | None]:
        if self.scorer.draws > 1:
            logits, slope = replace(self.scorer, draws=DRAWS).logits(x), None
        elif gradient and not self.sources:
            logits, slope = self.guide.first_pass(x, lambda z, p: log_odds(z, given[p].goal(z)))
        else:
            logits, slope = self.guide.logits(x), None
        # The guide's word is good enough, except on a close call.
        first, second = logits.topk(2).values.unbind(1)
        is_clear = first - second > 20 * self.scorer.margin(logits)  # which NaN is not
        if not is_clear.all():
            logits[~is_clear] = self.scorer.logits(x[~is_clear])
        return logits, slope


def _described(attacks: Sequence[Attack]) -> list[AttackInfo]:
    labels = [_telling_label(attack, attacks) for attack in attacks]
    return [
        AttackInfo(
            label=label if labels.count(label) == 1 else f"{label} #{number}",
            settings={key: without_paths(text) for key, text in attack.settings().items()},
            bounded=attack.bounded,
            weak=attack.weak,
            custom=plugins.is_own(attack),
        )
        for number, (attack, label) in enumerate(zip(attacks, labels, strict=True), 1)
    ]


def _telling_label(attack: Attack, attacks: Sequence[Attack]) -> str:
    """With the settings in which it differs from others of the same label."""
    alike = [other.settings() for other in attacks if other.label == attack.label]
    own = attack.settings().items()
    telling = [f"{key}={text}" for key, text in own if any(s.get(key) != text for s in alike)]
    words = without_paths(", ".join(telling)).replace("'", "").replace("=None", "=default")
    return f"{attack.label} ({words})" if telling else attack.label
