"""Checks along the way of adversarial training: which epoch to keep, and whether to go on."""

import math
from dataclasses import dataclass, replace

import torch

from brittle.attacks import FGSM, PGD
from brittle.data.samples import Samples
from brittle.training.corpus import Corpus
from brittle.training.hardening import Hardening
from brittle.training.learner import Learner

_CHECK = PGD(steps=5)
_SHARE_OF_WORK = 0.07
# Fewer images cannot tell one epoch from the next, and small data cannot spare any.
_LEAST_TO_SET_ASIDE, _ONE_IN, _MOST_SET_ASIDE = 2000, 40, 500
_WATCHED = 32


def set_aside(training: Samples, hardening: Hardening | None) -> tuple[Samples, Samples | None]:
    """The images to train on, and those to watch, if any. None of them is held out."""
    if hardening and len(training) >= _LEAST_TO_SET_ASIDE:
        order, count = training.fair_order(), min(len(training) // _ONE_IN, _MOST_SET_ASIDE)
        return training.take(sorted(order[count:])), training.take(order[:count])
    if hardening and hardening.steps == 1:  # a collapse shows on training images too
        return training, training.take(training.fair_order()[:_WATCHED])
    return training, None


@dataclass(frozen=True)
class Watch:
    corpus: Corpus
    hardening: Hardening

    def epochs_between(self, images: int) -> int:
        passes = len(self.corpus) * sum(2 * each.steps + 1 for each in self._checks().values())
        return math.ceil(passes / (_SHARE_OF_WORK * images * (2 * self.hardening.steps + 2)))

    def measure(self, learner: Learner, batch_size: int) -> dict[str, float]:
        guide, right = learner.guide(batch_size), dict.fromkeys(self._checks(), 0)
        with learner.model.borrowed():
            for batch in torch.arange(len(self.corpus)).split(batch_size):
                x = self.corpus.plain(batch).to(guide.device)
                y = self.corpus.labels[batch].to(guide.device)
                for name, check in self._checks().items():
                    attacked = check.perturb(guide, self.corpus.bounds, x, y, 0)
                    right[name] += int((guide.logits(attacked).argmax(1) == y).sum())
        return {name: count / len(self.corpus) for name, count in right.items()}

    def is_worth_keeping(self, log: list[dict[str, float]]) -> bool:
        """The latest epoch, unless an earlier one was better by more than chance."""
        best = max(scores["attacked"] for scores in log)
        return log[-1]["attacked"] >= best - 1 / math.sqrt(len(self.corpus))

    def _checks(self) -> dict[str, Hardening]:
        checks = {"attacked": replace(self.hardening, attack=_CHECK)}
        if self.hardening.steps == 1:
            checks["one step"] = replace(self.hardening, attack=FGSM())
        return checks


def has_overfitted(scores: dict[str, float]) -> bool:
    """Catastrophic overfitting: the model has learnt to beat one step, and falls to several."""
    one_step = scores.get("one step", 0.0)
    return one_step > 0.3 and scores["attacked"] < one_step / 4
