"""What the user has asked to train, checked, and the recipe that suits it."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from brittle.config import TrainConfig
from brittle.data.preprocessing import parse_size
from brittle.errors import BrittleError, unknown
from brittle.models.loaders.architectures import FROM_SCRATCH
from brittle.training.hardening import Hardening


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int
    learning_rate: float
    optimiser: Literal["adamw", "sgd"] = "adamw"
    augmentation: Literal["none", "shift", "crop"] = "none"
    label_smoothing: float = 0.0


_RECIPES = {
    "mlp": Recipe(8, 128, 3e-3),
    "small-cnn": Recipe(10, 128, 3e-3),
    "cifar-resnet": Recipe(24, 64, 0.15, "sgd", "shift", label_smoothing=0.1),
    "timm": Recipe(5, 16, 1e-4, augmentation="crop"),
}
_LEAST_STEPS = 600  # from scratch, small data needs more epochs


class Plan:
    def __init__(self, config: TrainConfig) -> None:
        """Its attributes are stored, and have to match for training to resume."""
        self.architecture, self.fine_tune = config.model, config.fine_tune
        self.hardening = Hardening.parse(config.adversarial, config.norm, config.eps)
        self.size = None if config.size is None else parse_size(config.size)
        self.epochs, self.batch_size = config.epochs, config.batch_size
        self.learning_rate, self.seed = config.learning_rate, config.seed
        if self.architecture not in FROM_SCRATCH and not self.is_pretrained:
            raise unknown("model", self.architecture, [*FROM_SCRATCH, "timm:NAME"])
        for name in ("epochs", "batch_size", "learning_rate"):
            if (value := getattr(self, name)) is None:
                continue
            flag = "--" + name.replace("_", "-")
            if not 0 < value < math.inf:
                raise BrittleError(f"{flag} is {value}. Use a number above 0.")
            if self.is_head_only:
                raise BrittleError(f"A head is solved exactly, with no {flag}. Add --fine-tune.")

    @property
    def is_pretrained(self) -> bool:
        return self.architecture.startswith("timm:")

    @property
    def is_head_only(self) -> bool:
        return self.is_pretrained and not (self.fine_tune or self.hardening)

    def recipe(self, images: int, workers: int) -> Recipe:
        usual = _RECIPES[self.architecture.partition(":")[0]]
        batch_size = max(self.batch_size or usual.batch_size, 2 * workers)
        needed = 0 if self.is_pretrained else _LEAST_STEPS // max(1, images // batch_size)
        return replace(
            usual,
            epochs=self.epochs or max(usual.epochs, min(needed, 60)),
            batch_size=batch_size,
            learning_rate=self.learning_rate or usual.learning_rate,
        )
