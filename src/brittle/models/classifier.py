"""Any module as one function: pixels in, logits out, a batch at a time, every pass counted."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointError

from brittle.errors import BrittleError
from brittle.models.outputs import class_scores
from brittle.models.surrogate import Kind, LastSquash, Surrogate
from brittle.randomness import image_keys, signs

# What stands in for the gradient when the model's own is dead.
Repair = Literal["none", "switched-on", "straight-through", "bridge", "estimate"]
# The loss of each row in a slice of the input, from that slice's logits.
SliceLoss = Callable[[Tensor, slice], Tensor]

T = TypeVar("T")

NO_ROOM = "Out of memory with a single image. Use a smaller --size or a larger device."
_ESTIMATE_PAIRS = 12


@dataclass
class Meter:
    """Work done, and the batch size that fits; shared by a model and its tuned copy."""

    batch_size: int = 64
    most_at_once: int | None = None  # images under attack, once memory has set a limit
    forwards: int = 0
    backwards: int = 0
    seconds: float = 0.0
    can_blur: bool = True
    activations: set[Kind] = field(default_factory=set)  # those that `Surrogate` has found


@dataclass(frozen=True)
class Classifier:
    module: nn.Module
    shape: tuple[int, ...]
    device: torch.device
    dtype: torch.dtype = torch.float32
    span: float = 1.0
    probabilities: bool = False  # whether the scores are those, and not logits
    masks: bool = False  # whether it rules classes out with a logit such as -1e9
    repair: Repair = "none"
    differentiable: bool = True  # False if the module cannot even be given a tensor with a graph
    draws: int = 1  # above 1, the model is random and its logits are averaged
    jitter: float = 0.0  # how far a random model's logits stray from one draw to the next
    scale: float = 0.0  # a few times the usual lead of the best class
    channels_last: bool = False
    autocast: torch.dtype | None = None
    meter: Meter = field(default_factory=Meter)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Channels, height and width, also for a model that takes flat vectors."""
        return (1, 1, *self.shape)[-3:]

    def safety_margin(self, logits: Tensor) -> Tensor:
        """For each row, a lead that rounding differences between batch sizes cannot undo."""
        top = logits.topk(2).values  # only these compete; a NaN sorts first
        rounding = torch.finfo(self.autocast or self.dtype).eps
        return 2e-5 * self.scale + 2 * rounding * top.abs().amax(1).clamp_min(self.scale)

    def output(self, x: Tensor) -> Any:
        """What the module returns for one batch."""
        pixels = x.reshape(-1, *self.shape).to(self.dtype)
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        # Always a copy: some models normalise their input in place.
        pixels = (pixels if self.differentiable else pixels.detach()).clone(memory_format=layout)
        with torch.autocast(self.device.type, self.autocast) if self.autocast else nullcontext():
            output = self.module(pixels)
        self.meter.forwards += len(pixels)
        return output

    def scores(self, x: Tensor) -> Tensor:
        """The module's own scores for one batch, as [N, scores]."""
        scores = class_scores(self.output(x), x.numel() // math.prod(self.shape))
        return scores.to(self.device, torch.promote_types(scores.dtype, torch.float32))

    def draw(self, x: Tensor) -> Tensor:
        """Logits for one batch, with at least two columns."""
        if self.probabilities:
            with LastSquash() as squash:
                scores = self.scores(x)
            logits = squash.undo(scores)
        else:
            logits = self.scores(x)
        if logits.shape[1] == 1:
            return torch.cat([torch.zeros_like(logits), logits], 1)
        return self._unmasked(logits) if self.masks else logits

    def ruled_out(self, logits: Tensor) -> Tensor:
        """The classes that are too far behind to have got there by anything but a mask."""
        top = logits.topk(2).values
        far = logits < top[:, 1:] - max(5000, 1000 * self.scale)
        return far | (logits == -torch.inf)

    def _unmasked(self, logits: Tensor) -> Tensor:
        """Ruled-out classes come just last, where they upset no loss."""
        out = self.ruled_out(logits)
        lowest = logits.detach().masked_fill(out, torch.inf).amin(1, keepdim=True)
        return torch.where(out, lowest - max(self.scale, 1.0), logits)

    def logits(self, x: Tensor) -> Tensor:
        """Logits for any number of images, with no graph."""
        return self.run(x)[0]

    def run(
        self, x: Tensor, loss: SliceLoss | None = None, blur: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Logits and, given a loss, its gradient, with activations blurred by `blur` per row."""
        if loss is not None and self.repair == "estimate":
            return self.logits(x), self._estimate(x, loss)

        def averaged(part: slice) -> tuple[Tensor, Tensor]:
            logits, gradient = self._pass(x, part, loss, blur)
            for count in range(2, self.draws + 1):
                more = self._pass(x, part, loss, blur)
                logits, gradient = (
                    logits.lerp(more[0], 1 / count),
                    gradient.lerp(more[1], 1 / count),
                )
            return logits, gradient

        parts = self.in_batches(len(x), averaged)
        if len(parts) == 1:
            return parts[0]
        return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])

    def in_batches(self, count: int, work: Callable[[slice], T]) -> list[T]:
        """`work` on each batch of `count` rows; running out of memory halves the batch."""
        results: list[T] = []
        start, began = 0, time.perf_counter()
        while start < count:
            left = count - start
            size = math.ceil(
                left / math.ceil(left / self.meter.batch_size)
            )  # even, so none is tiny
            try:
                results.append(work(slice(start, start + size)))
                start += size
            except (RuntimeError, MemoryError) as error:
                self._halve_batch(error, size)
        self.meter.seconds += time.perf_counter() - began
        return results

    def _pass(
        self, x: Tensor, part: slice, loss: SliceLoss | None, blur: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if loss is None:
            with torch.no_grad():
                return self.draw(x[part]), x[:0]
        if blur is not None and self.meter.can_blur:
            try:
                return self._gradient(x, part, loss, blur)
            except CheckpointError:  # its second forward pass would not be blurred
                self.meter.can_blur = False
                self.meter.activations.clear()
        return self._gradient(x, part, loss, None)

    def _gradient(
        self, x: Tensor, part: slice, loss: SliceLoss, blur: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        pixels = x[part].detach().requires_grad_()
        surrogate = Surrogate(
            None if blur is None else blur[part],
            bridge=pixels if self.repair == "bridge" else None,
            switch_on=self.repair == "switched-on",
        )
        with torch.enable_grad():
            with nullcontext() if blur is None and self.repair == "none" else surrogate:
                logits = self.draw(pixels)
            self.meter.activations |= surrogate.kinds
            if not logits.requires_grad:
                return logits, torch.zeros_like(pixels)
            total = loss(logits, part).sum()
        (gradient,) = torch.autograd.grad(total, pixels, materialize_grads=True)
        self.meter.backwards += len(pixels)
        return logits.detach(), gradient

    def _estimate(self, x: Tensor, loss: SliceLoss) -> Tensor:
        """A gradient from scores alone: central differences along random sign patterns."""
        keys, step = image_keys(x, 0), self.span / 32
        gradient = torch.zeros_like(x)
        for pair in range(_ESTIMATE_PAIRS):
            way = signs(keys + pair, x.shape[1])
            up, down = (loss(self.logits(x + s * way), slice(None)) for s in (step, -step))
            gradient += way * ((up - down) / (2 * step * _ESTIMATE_PAIRS))[:, None]
        return gradient

    def _halve_batch(self, error: Exception, size: int) -> None:
        if not is_out_of_memory(error):
            raise error
        if size == 1:
            raise BrittleError(NO_ROOM) from error
        self.meter.batch_size = size // 2


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an exception of its own; the CPU and MPS allocators say it in words.
    words = any(text in str(error) for text in ("out of memory", "can't allocate memory"))
    return words or isinstance(error, MemoryError | torch.OutOfMemoryError)
