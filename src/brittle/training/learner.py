"""A private copy of a model to train: in float32, in its fastest layout, with its features."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from brittle.errors import BrittleError, gist, refusing
from brittle.models.outputs import call_name
from brittle.models.scorer import Batches, Scorer, is_out_of_memory
from brittle.models.torch.autograd import Autograd, Feed
from brittle.models.torch.model import Model
from brittle.runs.wording import is_photo_sized

_REMEDY = "Train the plain floating-point model that it came from, and convert that afterwards."


class Seen(NamedTuple):
    logits: Tensor
    features: Tensor


class _Features(TorchFunctionMode):
    """Finds the layers that give class scores by watching one pass, so any class will do."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width
        # The inputs of each, by its weight. An export may call it on several parts of a batch.
        self._of_heads: dict[Tensor, list[Tensor]] = {}
        self._of_last: list[Tensor] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if len(args) > 1 and call_name(func) in ("linear", "conv2d"):
            if output.shape[1:].numel() == self._width:
                self._of_heads.setdefault(args[1], []).append(args[0])
            elif self._of_heads and args[0].shape[1:].numel() == self._width:
                self._of_heads.popitem()  # a hidden layer that happens to be as wide
            self._of_last = [args[0]]
        return output

    def of(self, logits: Tensor) -> Tensor:
        """The inputs of those layers, or else of the last one, or else `logits` themselves."""
        layers = [*self._of_heads.values()] or filter(None, [self._of_last])
        inputs = [torch.cat(parts)[: len(logits)] for parts in layers]  # an export pads, too
        rows = [x.reshape(len(x), -1).float() for x in inputs if len(x) == len(logits)]
        return torch.cat(rows, 1) if rows else logits


class Learner(nn.Module):
    def __init__(self, model: Model, scorer: Scorer, sample: Tensor) -> None:
        """`scorer` knows how to read the model. `sample` is two images on the device to use."""
        super().__init__()
        self.model = copied(model).to(sample.device).float().requires_grad_(True)
        self._scorer, self._sample = scorer, sample
        self.set_training(False)
        self._settle(sample)

    def forward(self, x: Tensor) -> Seen:
        with _Features(self._width) as features:
            logits = replace(self._scorer, answer=self._feed).draw(x)
        return Seen(logits, features.of(logits))

    def guide(self, rows: int) -> Autograd:
        return Autograd(**vars(replace(self._scorer, answer=self._feed, batches=Batches(rows))))

    def anchor(self) -> Learner | None:
        """A frozen copy to learn from, if there is more to train than the layers that give scores.

        Those are frozen here too, so that features which stay the same mean the same.
        """
        features = self(self._sample).features
        if not features.requires_grad:
            return None
        features.sum().backward()
        self._freeze_the_unreached()
        return Learner(self.model, self._scorer, self._sample).requires_grad_(False)

    def set_training(self, mode: bool) -> None:
        """For single layers. A whole model may return something else in training, or want more."""
        for layer in self.model.modules():
            is_single = isinstance(layer, _BatchNorm) or not any(True for _ in layer.children())
            layer.training = mode and is_single and layer is not self.model.net

    def weights(self) -> list[Tensor]:
        return [weight for weight in self.parameters() if weight.requires_grad]

    def _settle(self, sample: Tensor) -> None:
        """Take the first form in which it has gradients, and freeze the weights that get none."""
        feeds = [Feed(self.model)]
        if sample.dim() == 4 and sample.device.type in ("cpu", "cuda"):  # MPS has got it wrong
            feeds.insert(0, Feed(self.model, channels_last=True))
        if is_photo_sized(sample.shape[1:]) and _has_fast_bfloat16(sample.device):
            feeds.insert(0, replace(feeds[0], autocast=torch.bfloat16))
        for self._feed in feeds:
            try:
                self._try(sample)
                break
            except Exception as error:  # each model fails in its own way
                if is_out_of_memory(error):
                    raise
                failure = error
        else:
            raise BrittleError(f"{self.model.name} cannot be trained ({gist(failure)}). {_REMEDY}")
        self._freeze_the_unreached()

    def _freeze_the_unreached(self) -> None:
        for weight in self.parameters():
            weight.requires_grad_(weight.grad is not None)
            weight.grad = None

    def _try(self, sample: Tensor) -> None:
        layout = torch.channels_last if self._feed.channels_last else torch.contiguous_format
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=layout)
        with torch.no_grad():
            scores = self._scorer.reading.scores(self._feed(sample), len(sample))
        self._width = scores.shape[1]
        logits = self(sample).logits
        if not logits.requires_grad:
            raise ValueError("no gradient reaches its weights")
        logits.logsumexp(1).sum().backward()

    def require_input_gradient(self) -> None:
        pixels = self._sample.clone().requires_grad_()
        problem = f"{self.model.name} has no gradient to its input, which --adversarial needs"
        remedy = "Train it without its rounding or other preprocessing, or wrap that in BPDA."
        with refusing(problem, remedy, RuntimeError):
            (slope,) = torch.autograd.grad(self(pixels).logits[:, -1].sum(), pixels)
            if not slope.any():
                raise RuntimeError("it is zero everywhere")


def copied(model: Model) -> Model:
    # A tensor that was computed from weights, as weight_norm keeps one, cannot be deep-copied.
    held = (value for module in model.modules() for value in vars(module).values())
    computed = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    remedy = "It is trained as a copy: leave locks, open files and the like out of the module."
    # With gradients on, TorchScript would copy its weights as results of the original's.
    with refusing(f"Cannot copy {model.name}", remedy, Exception), torch.no_grad():
        return copy.deepcopy(model, computed)


def _has_fast_bfloat16(device: torch.device) -> bool:
    """A GPU gains nothing on such small batches, and most CPUs would be far slower."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
