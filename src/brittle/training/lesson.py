"""What a batch is to teach: its labels, or what the original saw in its unchanged images."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from brittle.models.guide import Guide, SliceLoss
from brittle.training.learner import Learner, Seen

# Features tell far more about an image than its label does, so they carry most of the weight.
_ON_SCORES, _ON_FEATURES = 0.05, 2.0
_ORIGINALS_SAY = 0.5  # in the class scores, beside the label


@dataclass(frozen=True)
class Lesson:
    labels: Tensor
    smoothing: float = 0.0

    def loss(self, seen: Seen) -> Tensor:
        return F.cross_entropy(seen.logits, self.labels, label_smoothing=self.smoothing)

    def guide(self, learner: Learner) -> Guide:
        """For the attack that the batch is to withstand."""
        return learner.guide(len(self.labels))


@dataclass(frozen=True, kw_only=True)
class Anchored(Lesson):
    shares: Tensor  # of each class
    features: Tensor

    @classmethod
    def of(cls, original: Learner, x: Tensor, labels: Tensor) -> tuple[Tensor, Anchored]:
        """Each image is blended with its neighbour, so that few images make many (mixup)."""
        blend = torch.rand(len(x), 1).square().to(x) / 2
        x = x.flatten(1).lerp(x.flatten(1).roll(1, 0), blend).view_as(x)
        with torch.no_grad():
            logits, features = original(x)
        shares = F.one_hot(labels, logits.shape[1]).to(x)
        shares = shares.lerp(shares.roll(1, 0), blend).lerp(logits.softmax(1), _ORIGINALS_SAY)
        return x, cls(labels, shares=shares, features=features)

    def loss(self, seen: Seen) -> Tensor:
        drift = F.mse_loss(seen.features, self.features) / self.features.var().clamp_min(1e-12)
        return _ON_SCORES * F.cross_entropy(seen.logits, self.shares) + _ON_FEATURES * drift

    def guide(self, learner: Learner) -> Guide:
        own = super().guide(learner)
        return _Uphill(own.answer, own.shape, own.device, own.batches, learner=learner, lesson=self)


@dataclass(frozen=True, kw_only=True)
class _Uphill(Guide):
    """The gradient of a lesson's whole loss. An attack on the scores alone teaches far less."""

    has_gradient = sees_inside = True
    learner: Learner
    lesson: Lesson

    def logits(self, x: Tensor) -> Tensor:
        return self.learner.guide(len(x)).logits(x)

    def gradient(
        self, x: Tensor, loss: SliceLoss, blur: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        if len(x) != len(self.lesson.labels):  # an attack that does not take the batch as it is
            return self.learner.guide(len(x)).gradient(x, loss, blur)
        pixels = x.detach().requires_grad_()
        with torch.enable_grad():
            seen = self.learner(pixels.view(-1, *self.shape))
            (gradient,) = torch.autograd.grad(self.lesson.loss(seen), pixels)
        return seen.logits.detach(), gradient
