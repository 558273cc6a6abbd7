"""A linear head on a frozen backbone. Features are computed once, not once an epoch."""

from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from brittle.files import write_whole
from brittle.models.preflight import Trial
from brittle.models.torch.heads import DECAY, linear_head, logistic_regression, without
from brittle.models.torch.model import Model
from brittle.progress import Reporter
from brittle.randomness import fork
from brittle.training.corpus import Corpus
from brittle.training.everyday import Everyday
from brittle.workers import Workers

_VIEWS = 3  # the plain one, and crops
_IMAGES_PER_FILE = 32
# Changed copies of each view: as many as make this many in all, within limits.
_CHANGED_IN_ALL, _MOST_COPIES = 6000, 8
_MORE_DECAY = 8 * DECAY
_RIDGE, _FEW = 0.3, 240  # of the features' variance; with more images than that, less will do


@dataclass(frozen=True)
class HeadFitter:
    model: Model
    corpus: Corpus
    seed: int
    work: Path
    workers: Workers
    reporter: Reporter

    def fit(self, everyday: Everyday | None = None) -> None:
        head, count = linear_head(self.model.net), len(self.corpus)
        views = self._features("features", None, 1)
        if everyday:
            copies = min(_MOST_COPIES, max(1, _CHANGED_IN_ALL // (_VIEWS * count)))
            views = torch.cat([views, self._features("changed", everyday, copies)], 2)
        labels = self.corpus.labels.repeat_interleave(views.shape[1:3].numel())
        inputs, decay, undo = views.flatten(0, 2), DECAY / count, None
        if everyday:
            undo = _undoing(views)
            inputs, decay = inputs @ undo, _MORE_DECAY / count
        device = head.weight.device
        weight, bias = logistic_regression(
            inputs.to(device), labels.to(device), len(head.weight), decay
        )
        weight = weight if undo is None else weight @ undo.T.to(device)
        with torch.no_grad():
            head.weight.copy_(weight.view_as(head.weight))
            head.bias.copy_(bias)

    def _features(self, name: str, everyday: Everyday | None, copies: int) -> Tensor:
        """[images, views, copies, features]. They are kept in files, so a stopped job resumes."""
        model, corpus, workers = self.model, self.corpus, self.workers
        blocks = torch.arange(len(corpus)).split(_IMAGES_PER_FILE)
        paths = [self.work / f"{name}-{number}.safetensors" for number in range(len(blocks))]
        todo = workers.from_leader(lambda: [i for i, path in enumerate(paths) if not path.exists()])
        done = (len(blocks) - len(todo)) * _IMAGES_PER_FILE
        title = "Computing features" + (" of changed images" if everyday else "")
        with (
            model.borrowed(),
            without(model, linear_head(model.net)),
            self.reporter.task(title, len(corpus), min(len(corpus), done)) as update,
        ):
            sample = corpus.views(blocks[0][:2], self.seed, 0, plain=True)[:, 0].to(model.home())
            backbone = model.examine(Trial(sample)).guide
            for number in todo[workers.rank :: workers.count]:
                views = corpus.views(blocks[number], self.seed, _VIEWS - 1, plain=True)
                x, found = views.flatten(0, 1).to(model.home()), []
                for copy in range(copies):
                    keys = fork(torch.arange(len(x)).int(), self.seed, number, copy)
                    found.append(backbone.logits(everyday.changed(x, keys) if everyday else x))
                features = torch.stack(found, 1).flatten(0, 1).cpu()
                write_whole(paths[number], save({"features": features}))
                done += workers.count * _IMAGES_PER_FILE
                update(min(len(corpus), done))
        workers.wait()
        features = torch.cat([load_file(path)["features"] for path in paths])
        return features.view(len(corpus), _VIEWS, copies, -1)


def _undoing(views: Tensor) -> Tensor:
    """The matrix that best takes the features of each copy back to the first, which is unchanged.

    An image gives it hundreds of numbers to learn from, where its label gives the head one.
    """
    given, wanted = (x.flatten(0, 2) for x in (views, views[:, :, :1].expand_as(views)))
    given, wanted = given - given.mean(0), wanted - wanted.mean(0)
    gram, ridge = given.T @ given, _RIDGE * min(1, _FEW / len(views))
    gram.diagonal().add_(ridge * gram.diagonal().mean().clamp_min(1e-12))
    undo: Tensor = torch.linalg.solve(gram, given.T @ wanted)
    return undo
