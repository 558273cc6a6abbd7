"""A model as one function: pixels in, logits out, a batch at a time, every pass counted."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from brittle.devices import placed
from brittle.errors import BrittleError
from brittle.models.outputs import Reading


@dataclass
class Meter:
    """Work done. It only counts."""

    forwards: int = 0
    backwards: int = 0
    model_seconds: float = 0.0
    till: Callable[[Tensor], None] | None = None  # is shown each batch before the model is

    @property
    def passes(self) -> int:
        return self.forwards + self.backwards


def is_out_of_memory(error: BaseException) -> bool:
    # Only CUDA has an exception of its own; the CPU and MPS allocators say it in words.
    words = any(text in str(error) for text in ("out of memory", "can't allocate memory"))
    is_named = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_named or (words and isinstance(error, RuntimeError))


@dataclass
class Batches:
    """How many rows go through at once. It only ever shrinks, when memory runs out."""

    size: int

    def each[T](self, count: int, work: Callable[[slice], T]) -> list[T]:
        """`work` on each batch of `count` rows."""
        results: list[T] = []
        start = 0
        while start < count:
            batches_left = math.ceil((count - start) / self.size)
            size = math.ceil((count - start) / batches_left)  # even, so that none is tiny
            try:
                results.append(work(slice(start, start + size)))
                start += size
            except (RuntimeError, MemoryError) as error:
                self._halve(error, size)
        return results

    def over[S: Sequence[int], T](
        self, items: S, work: Callable[[S], T], inner: Batches | None = None
    ) -> list[T]:
        """`work` on each batch of `items`. The `inner` batches that it uses shrink with these."""

        def on_part(part: slice) -> T:
            if inner and self.size < first_size:
                inner.size = min(inner.size, self.size)
            return work(items[part])  # type: ignore[arg-type]

        first_size = self.size
        return self.each(len(items), on_part)

    def _halve(self, error: Exception, size: int) -> None:
        if not is_out_of_memory(error):
            raise error
        if size == 1:
            raise BrittleError(
                "Out of memory with a single image. Use a smaller --size or a larger device."
            ) from error
        self.size = size // 2


@dataclass(frozen=True)
class Scorer:
    answer: Callable[[Tensor], Any]  # for one batch, [N, *shape]
    shape: tuple[int, ...]
    device: torch.device
    batches: Batches
    meter: Meter = field(default_factory=Meter)
    reading: Reading = field(default_factory=Reading)
    # What the preflight learns about the logits:
    scale: float = 0.0  # a few times the usual lead of the best class
    rounding: float = torch.finfo(torch.float32).eps
    draws: int = 1  # above 1, the model is random and its logits are averaged
    jitter: float = 0.0  # how far a random model's logits stray from one draw to the next

    def output(self, x: Tensor) -> Any:
        """Whatever the model returns for one batch."""
        images = x.reshape(-1, *self.shape)
        if self.meter.till:
            self.meter.till(images)
        output = self.answer(images)
        self.meter.forwards += len(images)
        return output

    def draw(self, x: Tensor) -> Tensor:
        """Logits for one batch, with at least two columns."""
        count = x.numel() // math.prod(self.shape)
        return placed(self.reading.logits(lambda: self.output(x), count, self.scale), self.device)

    def logits(self, x: Tensor) -> Tensor:
        """Logits for any number of images, with no graph."""
        with torch.no_grad():
            return self.averaged(len(x), lambda part: [self.draw(x[part])])[0]

    def margin(self, logits: Tensor, times: float = 1.0, plus: float = 0.0) -> Tensor:
        """For each row, a lead that rounding differences between batch sizes cannot undo."""
        top = logits.topk(2).values  # only these compete; a NaN sorts first
        size: Tensor = torch.linalg.vector_norm(top, torch.inf, 1).clamp_min(self.scale)
        return size * (times * 2 * self.rounding) + (times * 2e-5 * self.scale + plus)

    def behind(self, step: Callable[[Tensor], Tensor], shape: tuple[int, ...]) -> Self:
        """For inputs of `shape`, which `step` turns into the model's own."""
        return replace(self, answer=lambda x: self.answer(step(x)), shape=shape)

    def averaged(self, count: int, work: Callable[[slice], list[Tensor]]) -> list[Tensor]:
        """What `work` gives for each batch of `count` rows, as a mean over the model's draws."""

        def mean(part: slice) -> list[Tensor]:
            means = work(part)
            for draws in range(2, self.draws + 1):
                means = [a.lerp(b, 1 / draws) for a, b in zip(means, work(part), strict=True)]
            return means

        began = time.perf_counter()
        parts = self.batches.each(count, mean)
        self.meter.model_seconds += time.perf_counter() - began
        return parts[0] if len(parts) == 1 else [*map(torch.cat, zip(*parts, strict=True))]
