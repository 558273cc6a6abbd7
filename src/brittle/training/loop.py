"""Training the head, then every weight an epoch at a time, with a checkpoint after each."""

import io
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from brittle.errors import BrittleError
from brittle.files import write_whole
from brittle.models.torch.heads import linear_head
from brittle.models.torch.model import Model
from brittle.progress import Reporter
from brittle.randomness import private_state
from brittle.training.corpus import Corpus
from brittle.training.hardening import Hardening
from brittle.training.head import fit_head
from brittle.training.plan import Plan, Recipe
from brittle.workers import Workers

_RAMP = 0.3  # the share of training over which the budget grows; at full size from the start,
# a small network learns to give one answer to everything
_MOST_ATTACKED = 500  # held-out images, in each epoch's check


@dataclass
class History:
    epochs: int = 0
    best_epoch: int = 0
    accuracy: float = -1.0
    attacked_accuracy: float | None = None
    overfitted_at: int | None = None  # the epoch after which one-step training had collapsed
    log: list[dict[str, float]] = field(default_factory=list)


@dataclass
class Trainer:
    model: Model
    train: Corpus
    held_out: Corpus
    plan: Plan
    workers: Workers
    reporter: Reporter

    def __post_init__(self) -> None:
        self._recipe = self.plan.recipe(len(self.train), self.workers.count)
        self._steps = max(1, len(self.train) // self._recipe.batch_size)  # in each epoch
        self._device = next(self.model.parameters()).device

    def run(self, work: Path) -> History:
        """Leaves the model with the weights of its best epoch. It resumes from `work`."""
        # Fine-tuning starts from a solved head, so that a random one does not wreck the features.
        if linear_head(self.model.net):
            fit_head(self.model, self.train, self.plan.seed, work, self.workers, self.reporter)
        self.model.to(memory_format=torch.channels_last)
        if self.plan.is_head_only:
            return History(accuracy=self._accuracy(8))
        return self._all_epochs(work / "checkpoint.pt")

    def _all_epochs(self, checkpoint: Path) -> History:
        recipe, net = self._recipe, self.model.net
        self._optimiser = _optimiser(net, recipe)
        history, best = History(), net.state_dict()
        if checkpoint.exists():
            saved = torch.load(checkpoint, "cpu", weights_only=True)
            net.load_state_dict(saved["weights"])
            self._optimiser.load_state_dict(saved["optimiser"])
            history, best = History(**saved["history"]), saved["best"]
            self.reporter.say(f"Resuming after epoch {history.epochs} of {recipe.epochs}.")
        shared = DistributedDataParallel(self.model) if self.workers.count > 1 else self.model
        total, done = recipe.epochs * self._steps, history.epochs * self._steps
        with self.reporter.task("Training", total, done) as update:
            while history.epochs < recipe.epochs and history.overfitted_at is None:
                with private_state(hash((self.plan.seed, history.epochs)), self._device):
                    self._epoch(shared, history.epochs, update)
                scores = self.workers.from_leader(self._measure)
                if self._record(history, scores):
                    best = {key: value.cpu().clone() for key, value in net.state_dict().items()}
                if self.workers.leads:
                    state = {"weights": net.state_dict(), "optimiser": self._optimiser.state_dict()}
                    progress = {"best": best, "history": asdict(history)}
                    torch.save(state | progress, file := io.BytesIO())
                    write_whole(checkpoint, file.getvalue())
        net.load_state_dict(best)
        return history

    def _epoch(self, shared: nn.Module, epoch: int, update: Callable[[int], None]) -> None:
        self.model.train()
        steps, recipe = self._steps, self._recipe
        for number, batch in enumerate(torch.randperm(len(self.train)).tensor_split(steps)):
            step = epoch * steps + number
            done = (step + 0.5) / (recipe.epochs * steps)
            mine = batch.tensor_split(self.workers.count)[self.workers.rank]
            x = self._batch(mine, hash((self.plan.seed, epoch)))
            y = self.train.labels[mine].to(self._device)
            if self.plan.hardening:
                x = self.plan.hardening.perturb(self.model, x, y, step, min(1.0, done / _RAMP))
            for group in self._optimiser.param_groups:  # up for a fifth of the way, then down
                group["lr"] = recipe.learning_rate * min(done / 0.2, (1 - done) / 0.8)
            loss = F.cross_entropy(shared(x), y, label_smoothing=recipe.label_smoothing)
            self._optimiser.zero_grad()
            loss.backward()
            self._optimiser.step()
            update(step + 1)
        if not math.isfinite(loss.item()):
            raise BrittleError(
                "Training has diverged. Use a lower --learning-rate and a new --out."
            )

    def _batch(self, positions: Tensor, salt: int) -> Tensor:
        if self._recipe.augmentation == "crop":
            x = self.train.views(positions, salt, 1, plain=False)[:, 0]
        elif self._recipe.augmentation == "shift":
            x = self.train.shifted(positions, salt)
        else:
            x = self.train.plain(positions)
        return x.to(self._device, memory_format=torch.channels_last)

    def _measure(self) -> dict[str, float]:
        scores = {"accuracy": self._accuracy(self._recipe.batch_size)}
        if self.plan.hardening:
            for name, check in self.plan.hardening.checks().items():
                scores[name] = self._accuracy(self._recipe.batch_size, check)
        return scores

    def _accuracy(self, batch_size: int, check: Hardening | None = None) -> float:
        corpus, right = self.held_out, 0
        chosen = corpus.samples.across_classes(_MOST_ATTACKED if check else len(corpus), 0)
        with self.model.borrowed(), torch.no_grad():
            for batch in torch.tensor(chosen).split(batch_size):
                x, y = corpus.plain(batch).to(self._device), corpus.labels[batch].to(self._device)
                if check:
                    x = check.perturb(self.model, x, y, 0)
                logits = self.model(x.contiguous(memory_format=torch.channels_last))
                right += int((logits.argmax(1) == y).sum())
        return right / len(chosen)

    def _record(self, history: History, scores: dict[str, float]) -> bool:
        """Whether this epoch is the best so far."""
        history.epochs += 1
        history.log.append(scores)
        attacked = scores.get("attacked")
        text = f"Epoch {history.epochs}/{self._recipe.epochs}: {scores['accuracy']:.1%} right"
        self.reporter.say(text + ("" if attacked is None else f", {attacked:.1%} under PGD"))
        at_full_budget = history.epochs >= _RAMP * self._recipe.epochs
        if at_full_budget and has_overfitted(scores):
            history.overfitted_at = history.epochs
        best_so_far = history.attacked_accuracy or 0.0, history.accuracy
        is_best = (attacked or 0.0, scores["accuracy"]) >= best_so_far
        if is_best:
            history.best_epoch = history.epochs
            history.accuracy, history.attacked_accuracy = scores["accuracy"], attacked
        return is_best


def has_overfitted(scores: dict[str, float]) -> bool:
    """Catastrophic overfitting: the model has learnt to beat one step, and falls to several."""
    one_step = scores.get("one step", 0.0)
    return one_step > 0.3 and scores["attacked"] < one_step / 4


def _optimiser(net: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    weights = net.parameters()
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(weights, 0.0, momentum=0.9, weight_decay=1e-3, nesterov=True)
    return torch.optim.AdamW(weights, 0.0, weight_decay=0.02, fused=True)
