"""What the user has asked to train, checked, and the recipe that suits it."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from brittle.config import TrainConfig
from brittle.errors import BrittleError
from brittle.names import flag_of
from brittle.runs.wording import is_photo_sized
from brittle.training.everyday import Everyday
from brittle.training.hardening import Hardening


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    optimiser: Literal["adamw", "sgd", "muon"] = "adamw"
    augmentation: Literal["none", "shift", "crop"] = "none"
    label_smoothing: float = 0.0
    ramp: float = 0.3  # the share of training over which an attacker's budget grows
    is_anchored: bool = False  # to the original's features, and not to labels alone
    keeps_statistics: bool = False  # BatchNorm's, which small batches of few images would upset
    least_steps: int = 0  # for which small data gets more epochs


_FROM_SCRATCH = {
    "mlp": Recipe(8, 128, 3e-3, least_steps=600),
    "small-cnn": Recipe(10, 128, 3e-3, least_steps=600),
    "cifar-resnet": Recipe(24, 64, 0.15, "sgd", "shift", label_smoothing=0.1, least_steps=600),
}
_FINE_TUNING = Recipe(5, 16, 1e-4, augmentation="crop")
_RELEARNING = Recipe(10, 64, 1e-3, augmentation="shift", least_steps=600)
_ANCHORED = Recipe(18, 16, 5e-3, "muon", "crop", ramp=0.15, is_anchored=True, keeps_statistics=True)
_ONE_STEP_EPOCHS = 24  # for as many passes as two steps take
_EVERYDAY_EPOCHS, _EVERYDAY_RATE = 12, 2e-3
_MOST_EPOCHS = 60


class Plan:
    def __init__(self, config: TrainConfig) -> None:
        self.config, self.seed = config, config.seed
        self.hardening = Hardening.parse(config.adversarial, config.norm, config.eps)
        self.everyday = Everyday.parse(config.against)
        for flag, value in self._overrides().items():
            if not 0 < value < math.inf:
                raise BrittleError(f"{flag} is {value}. Use a number above 0.")

    @property
    def hardens(self) -> bool:
        return bool(self.hardening or self.everyday)

    @property
    def may_freeze_backbone(self) -> bool:
        return not (self.config.fine_tune or self.hardening)

    def require_no_schedule(self) -> None:
        for flag in self._overrides():
            raise BrittleError(f"A head is solved exactly, with no {flag}. Add --fine-tune.")

    def usual_recipe(self, architecture: str | None, shape: tuple[int, ...], knows: bool) -> Recipe:
        """`architecture` is for a new network. `knows` is whether the model is already of use."""
        if architecture:
            return _FROM_SCRATCH[architecture]
        if not is_photo_sized(shape):
            # Grey thumbnails are often digits, which a model expects in the middle.
            is_colour = len(shape) == 3 and shape[0] == 3
            recipe = _RELEARNING if is_colour else replace(_RELEARNING, augmentation="none")
            return replace(recipe, learning_rate=1e-4) if knows and not self.hardens else recipe
        if not (knows and self.hardens):
            return replace(_FINE_TUNING, keeps_statistics=knows)
        if not self.hardening:
            return replace(_ANCHORED, epochs=_EVERYDAY_EPOCHS, learning_rate=_EVERYDAY_RATE)
        is_one_step = self.hardening.steps == 1
        return replace(_ANCHORED, epochs=_ONE_STEP_EPOCHS) if is_one_step else _ANCHORED

    def recipe(self, usual: Recipe, images: int, workers: int) -> Recipe:
        config = self.config
        batch_size = max(config.batch_size or usual.batch_size, 2 * workers)
        needed = usual.least_steps // max(1, images // batch_size)
        return replace(
            usual,
            epochs=config.epochs or max(usual.epochs, min(needed, _MOST_EPOCHS)),
            batch_size=batch_size,
            learning_rate=config.learning_rate or usual.learning_rate,
        )

    def _overrides(self) -> dict[str, float]:
        names = ("epochs", "batch_size", "learning_rate")
        given = {flag_of(name): getattr(self.config, name) for name in names}
        return {flag: value for flag, value in given.items() if value is not None}
