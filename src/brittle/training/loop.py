"""Training every weight, an epoch at a time, with a checkpoint after each."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from brittle.errors import BrittleError
from brittle.files import write_whole
from brittle.progress import Reporter
from brittle.randomness import fork, private_state
from brittle.runs.training import History
from brittle.training import muon
from brittle.training.corpus import Corpus
from brittle.training.everyday import Everyday
from brittle.training.hardening import Hardening
from brittle.training.learner import Learner
from brittle.training.lesson import Anchored, Lesson
from brittle.training.plan import Recipe
from brittle.training.watch import Watch, has_overfitted
from brittle.workers import Workers

_WARM_UP = 0.2  # the share of training over which the learning rate rises, before it falls
_CHANGED = 0.75  # the share of the images that get an everyday change
# The least area of a crop. An anchor says what a small one shows; a label may not be true of it.
_LEAST_AREA, _LEAST_ANCHORED_AREA = 0.4, 0.15


@dataclass(kw_only=True)
class Trainer:
    learner: Learner
    original: Learner | None  # to anchor to
    corpus: Corpus
    recipe: Recipe
    hardening: Hardening | None
    everyday: Everyday | None
    watch: Watch | None
    seed: int
    workers: Workers
    reporter: Reporter

    def __post_init__(self) -> None:
        self._steps = max(1, len(self.corpus) // self.recipe.batch_size)  # in each epoch
        self._weights = self.learner.weights()
        self._device = self._weights[0].device
        self._optimisers = _optimisers(self._weights, self.recipe)

    def run(self, checkpoint: Path) -> History:
        """Leaves the learner as it was after the epoch to keep. It resumes from `checkpoint`."""
        epochs, net = self.recipe.epochs, self.learner.model.net
        history, kept = self._resumed(checkpoint) if checkpoint.exists() else (History(), None)
        shared = DistributedDataParallel(self.learner) if self.workers.count > 1 else self.learner
        total, done = epochs * self._steps, history.epochs * self._steps
        with self.reporter.task("Training", total, done) as update:
            while history.epochs < epochs and history.overfitted_at is None:
                with private_state(hash((self.seed, history.epochs)), self._device):
                    self._epoch(shared, history.epochs, update)
                history.epochs += 1
                if self._is_worth_keeping(history):
                    history.best_epoch = history.epochs
                    kept = {key: value.cpu().clone() for key, value in net.state_dict().items()}
                if self.workers.leads:
                    self._save(checkpoint, history, kept)
        if kept:
            net.load_state_dict(kept)
        history.best_epoch = history.best_epoch or history.epochs
        return history

    def _epoch(self, shared: nn.Module, epoch: int, update: Callable[[int, str], None]) -> None:
        steps, recipe = self._steps, self.recipe
        self.learner.set_training(not recipe.keeps_statistics)
        for number, batch in enumerate(torch.randperm(len(self.corpus)).tensor_split(steps)):
            step = epoch * steps + number
            done = (step + 0.5) / (recipe.epochs * steps)
            mine = batch.tensor_split(self.workers.count)[self.workers.rank]
            x, lesson = self._batch(mine, hash((self.seed, epoch)))
            if self.hardening:
                # At its full size from the start, a budget teaches one answer to everything.
                share, guide = min(1.0, done / recipe.ramp), lesson.guide(self.learner)
                with self.learner.model.borrowed():
                    x = self.hardening.perturb(
                        guide, self.corpus.bounds, x, lesson.labels, step, share
                    )
            loss = lesson.loss(shared(x))
            self._descend(loss, min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP)))
            update(step + 1, f"epoch {epoch + 1} of {recipe.epochs}")
        if not math.isfinite(loss.item()):
            raise BrittleError(
                "Training has diverged. Use a lower --learning-rate and a new --out."
            )

    def _batch(self, positions: Tensor, salt: int) -> tuple[Tensor, Lesson]:
        corpus, augmentation = self.corpus, self.recipe.augmentation
        if augmentation == "crop" and corpus.can_crop:
            least_area = _LEAST_ANCHORED_AREA if self.original else _LEAST_AREA
            x = corpus.views(positions, salt, 1, plain=False, least_area=least_area)[:, 0]
        elif augmentation == "none":
            x = corpus.plain(positions)
        else:
            x = corpus.shifted(positions, salt)
        x, labels = x.to(self._device), corpus.labels[positions].to(self._device)
        lesson = Lesson(labels, self.recipe.label_smoothing)
        if self.original:
            x, lesson = Anchored.of(self.original, x, labels)
        if self.everyday:
            x = self.everyday.changed(x, fork(positions.int(), salt, "change"), _CHANGED)
        return x, lesson

    def _descend(self, loss: Tensor, pace: float) -> None:
        self.learner.zero_grad()
        loss.backward()
        if self.original:
            nn.utils.clip_grad_norm_(self._weights, 1.0)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self.recipe.learning_rate * pace * group.get("scale", 1.0)
            optimiser.step()

    def _is_worth_keeping(self, history: History) -> bool:
        """Whether the latest epoch has been checked, and is the best to fall back on."""
        watch, epoch, recipe = self.watch, history.epochs, self.recipe
        if not watch or epoch < recipe.ramp * recipe.epochs:
            return False
        if (recipe.epochs - epoch) % watch.epochs_between(len(self.corpus)):
            return False
        scores = self.workers.from_leader(lambda: watch.measure(self.learner, recipe.batch_size))
        history.log.append(scores | {"epoch": epoch})
        if has_overfitted(scores):
            history.overfitted_at = epoch
            return False
        return watch.is_worth_keeping(history.log)

    def _save(self, checkpoint: Path, history: History, kept: dict[str, Tensor] | None) -> None:
        state = {
            "weights": self.learner.model.net.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
            "kept": kept,
            "history": history.model_dump(),
        }
        torch.save(state, file := io.BytesIO())
        write_whole(checkpoint, file.getvalue())

    def _resumed(self, checkpoint: Path) -> tuple[History, dict[str, Tensor] | None]:
        saved = torch.load(checkpoint, "cpu", weights_only=True)
        self.learner.model.net.load_state_dict(saved["weights"])
        for optimiser, state in zip(self._optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)
        history = History(**saved["history"])
        self.reporter.say(f"Resuming after epoch {history.epochs} of {self.recipe.epochs}.")
        return history, saved["kept"]


def _optimisers(weights: list[Tensor], recipe: Recipe) -> list[torch.optim.Optimizer]:
    if recipe.optimiser == "muon":
        return muon.optimisers(weights)
    if recipe.optimiser == "sgd":
        return [torch.optim.SGD(weights, 0.0, momentum=0.9, weight_decay=1e-3, nesterov=True)]
    return [torch.optim.AdamW(weights, 0.0, weight_decay=0.02, fused=True)]
