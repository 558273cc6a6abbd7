"""What may change about an image. Images are flat, [rows, values]; ε has one value per row."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from torch import Tensor

from brittle.budgets import Bounds
from brittle.data.preprocessing import Preprocessing
from brittle.data.samples import Samples
from brittle.runs.wording import Wording


class Threat(ABC):
    """It turns an attack's parameters into an image, measures the change, and words its unit.

    Parameters are a float tensor with one row per image. docs/extending.md has an example.
    """

    name = "custom"
    # The run's pixel range and input shape, which are set before any method is called.
    low = 0.0
    high = 1.0
    shape: tuple[int, ...] = ()
    images_at_once: int | None = None  # a limit, if it has one
    has_few_parameters = False  # so that an example's record can hold them

    @abstractmethod
    def unchanged(self, origin: Tensor) -> Tensor:
        """The parameters that leave each image as it is."""

    @abstractmethod
    def render(self, origin: Tensor, parameters: Tensor) -> Tensor:
        """The changed images, as the model gets them."""

    @abstractmethod
    def measure(self, origin: Tensor, parameters: Tensor) -> Tensor:
        """The size of each change, in the unit of ε."""

    @abstractmethod
    def random(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        """Parameters within the budget, drawn from each row's key by `uniform`."""

    def wording(self) -> Wording:
        meaning = f"ε is the size of the change, as {self.name} measures it."
        return Wording(title=self.name, axis=f"ε ({self.name})", meaning=meaning)

    def describe(self) -> str:
        """With its settings, which have to match for runs to be resumed or compared."""
        own = (f"{name}={value!r}" for name, value in vars(self).items() if not callable(value))
        return f"{type(self).__name__}({', '.join(own)})"

    def allowance(self, eps: Tensor) -> Tensor:
        """The largest measured size that counts as within `eps`, given float32 rounding."""
        return eps * (1 + 1e-5)

    def check(self, budgets: Sequence[float]) -> None:  # noqa: B027
        """Refuse budgets that can only be a mistake."""

    def budgets_to_show(self, distances: Sequence[float]) -> list[float]:
        """For a run without budgets, from the `distances` that it found, in rising order."""
        return sorted({0.0, *distances})

    def by_chance(self, budgets: Sequence[float] | None) -> list[float]:
        """The sizes at which every image also gets one random change, as it would in real use."""
        return []

    def on(self, samples: Samples, preprocessing: Preprocessing) -> Self:
        """The threat for one batch, where it needs more of the images than the model's input."""
        return self

    def within(self, bounds: Bounds, shape: tuple[int, ...] = ()) -> Self:
        return self._with(low=bounds[0], high=bounds[1], shape=shape)

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def image_shape(self) -> tuple[int, ...]:
        """Channels, height and width, also for a model that takes flat vectors."""
        return (1, 1, *self.shape)[-3:]

    def clip(self, x: Tensor) -> Tensor:
        return x.clamp(self.low, self.high)

    def in_range(self, x: Tensor) -> Tensor:
        """Whether each row is finite and within the pixel range."""
        return (x.amin(1) >= self.low) & (x.amax(1) <= self.high)

    def to_levels(self, x: Tensor) -> Tensor:
        """Pixel values on the 0 to 255 scale of an 8-bit file, not yet rounded."""
        return (x - self.low) * (255 / self.span)

    def from_levels(self, levels: Tensor) -> Tensor:
        """The pixel values that reading these 8-bit levels from a file gives."""
        # By a tensor, since CUDA would multiply by a plain number's rounded reciprocal.
        full = levels.new_full((), 255).float()
        return levels / full * self.span + self.low

    def _with(self, **attributes: object) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)  # which also suits a frozen dataclass
        return changed
