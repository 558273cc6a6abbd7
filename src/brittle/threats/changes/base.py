"""What the everyday changes share: one strength, and two numbers that chance decides."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from brittle.errors import BrittleError
from brittle.randomness import uniform
from brittle.runs.wording import Wording, is_photo_sized
from brittle.threats.base import Threat

_PHOTO_SIDE, _SMALL_SIDE = 224, 32  # what strengths in pixels are stated for
_LEAST_SIDE = 4


class Strengths(NamedTuple):
    mild: float
    strong: float
    most: float  # a person still sees the subject


class Change(Threat):
    """Parameters: the strength, and two numbers from 0 to 1, such as a direction or a place.

    One image's draw is the same at every strength, so it has one path from mild to strong.
    """

    has_few_parameters = True
    title: ClassVar[str]
    meaning: ClassVar[str]  # completes "ε is"
    phrase: ClassVar[str]  # in a sentence, with {} for the strength
    unit: ClassVar[str] = "%"
    on_photos: ClassVar[Strengths]
    on_small_images: ClassVar[Strengths]
    possible: ClassVar[float] = 1.0  # the largest strength that means anything
    # How a model's scores move as it grows: "smooth", "uneven" or "jagged".
    texture: ClassVar[str] = "smooth"
    channels: ClassVar[tuple[int, ...]] = ()  # the only numbers of them that it suits, if it minds

    @abstractmethod
    def apply(self, images: Tensor, parameters: Tensor) -> Tensor:
        """For [rows, channels, height, width] from 0 to 1. The result may leave that range."""

    @property
    def side(self) -> int:
        return min(self.image_shape[1:])

    @property
    def strengths(self) -> Strengths:
        usual = self.on_photos if self.sees_photos else self.on_small_images
        if self.unit != " px":
            return usual
        scale = self.side / (_PHOTO_SIDE if self.sees_photos else _SMALL_SIDE)
        return Strengths(*(float(f"{strength * scale:.2g}") for strength in usual))

    @property
    def sees_photos(self) -> bool:
        return is_photo_sized(self.image_shape)

    @property
    def ceiling(self) -> float:
        return self.possible * (self.side if self.unit == " px" else 1)

    def reached(self, strengths: Tensor) -> Tensor:
        """What is really done for each strength. A change that comes in steps stays within it."""
        return strengths

    def obstacle(self) -> str | None:
        """Why it cannot be applied to this model's input."""
        if len(self.shape) != 3 or self.side < _LEAST_SIDE:
            return f"The model's input, of shape {list(self.shape)}, is not a picture."
        if self.channels and self.shape[0] not in self.channels:
            takes = "grey images" if self.shape[0] == 1 else f"{self.shape[0]} channels"
            return f"The model takes {takes}."
        return None

    def unchanged(self, origin: Tensor) -> Tensor:
        return origin.new_zeros(len(origin), 3)

    def random(self, origin: Tensor, eps: Tensor, keys: Tensor) -> Tensor:
        return torch.cat([eps[:, None], uniform(keys, 2).to(eps)], 1).to(origin)

    def measure(self, origin: Tensor, parameters: Tensor) -> Tensor:
        asked = parameters[:, 0].abs()
        return self.reached(asked).minimum(asked)

    def render(self, origin: Tensor, parameters: Tensor) -> Tensor:
        """An 8-bit image stays one, so the example is exactly what its file holds."""
        changed, moves = origin.clone(), self.measure(origin, parameters) > 0
        if not moves.any():
            return changed
        levels = self.to_levels(origin[moves])
        is_eight_bit = (levels - levels.round()).abs().amax(1, keepdim=True) < 1e-3
        images = (levels / 255).view(-1, *self.image_shape)
        after = 255 * self.apply(images, parameters[moves]).clamp(0, 1).flatten(1)
        changed[moves] = self.clip(self.from_levels(after.round().where(is_eight_bit, after)))
        return changed

    def wording(self) -> Wording:
        size = " × ".join(map(str, self.shape[-2:]))
        return Wording(
            title=self.title,
            axis=f"ε ({self.title})",
            meaning=f"ε is {self.meaning}.",
            pixels=f"The change is made to the model's input, at {size}.",
            unit=self.unit,
            phrase=self.phrase,
            untested=[
                "Other everyday changes, several at once, and images unlike these.",
                "A real camera: the change was simulated.",
                "An attacker, who needs far smaller changes.",
            ],
        )

    def check(self, budgets: Sequence[float]) -> None:
        if (largest := max(budgets)) > self.ceiling:
            hint = f" Did you mean {largest:g}%?" if self.unit == "%" else ""
            words = self.wording()
            raise BrittleError(
                f"For {self.name}, {words.meaning[:-1]}, up to {words.short(self.ceiling)}. "
                f"{largest:g} is beyond that.{hint}"
            )

    def budgets_to_show(self, distances: Sequence[float]) -> list[float]:
        """Always the whole range, so that runs line up."""
        return [self.strengths.most * tenth / 10 for tenth in range(11)]

    def by_chance(self, budgets: Sequence[float] | None) -> list[float]:
        return [eps for eps in budgets or self.budgets_to_show([])[::2] if eps > 0]


def column(values: Tensor) -> Tensor:
    """One value for each image, shaped to act on all of its pixels."""
    return values.view(-1, 1, 1, 1)


def in_groups(images: Tensor, groups: Tensor, work: Callable[[Tensor, int], Tensor]) -> Tensor:
    """For operations that take one whole number for a batch. `work` gets a group's mask."""
    changed = torch.empty_like(images)
    for value in groups.unique().tolist():
        changed[groups == value] = work(groups == value, int(value))
    return changed
