"""The model folder that `train` writes; docs/formats.md describes it."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from safetensors.torch import save
from torch import nn

from brittle.budgets import Bounds
from brittle.data.preprocessing import Preprocessing
from brittle.errors import BrittleError, refusing
from brittle.files import UNFINISHED, write_whole
from brittle.models.loaders.architectures import FROM_SCRATCH
from brittle.models.loaders.checkpoint import read_state
from brittle.models.loaders.origin import Origin
from brittle.models.loaders.published.from_timm import create_timm
from brittle.models.loaders.weights import load_strictly
from brittle.models.torch.adapter import unwrapped
from brittle.models.torch.model import Model

FORMAT = 2
CARD = "model.json"
WEIGHTS = "model.safetensors"
TRAINED_ON = "trained-on.txt"


class Card(BaseModel):
    format: int = FORMAT
    architecture: str
    origin: Origin | None = None  # null if `architecture` is enough to build it
    classes: list[str] | None
    preprocessing: Preprocessing
    mean: list[float] | None
    std: list[float] | None
    bounds: Bounds = (0.0, 1.0)
    output: str | None = None
    training: dict[str, Any] = {}

    def build(self) -> nn.Module:
        """The network, untrained, of a card that has no origin."""
        size, channels = self.preprocessing.size, self.preprocessing.channels
        assert size and channels and self.classes
        if self.architecture in FROM_SCRATCH:
            return FROM_SCRATCH[self.architecture]((channels, *size), len(self.classes))
        backbone = self.architecture.removeprefix("timm:")
        net: nn.Module = create_timm(backbone, False, size, num_classes=len(self.classes))
        return net

    def around(self, net: nn.Module, name: str) -> Model:
        """`net`, fed and read as this card says."""
        steps = self.preprocessing
        if isinstance(net, Model):  # whose publisher may resize in a way of their own
            steps = net.preprocessing.model_copy(update=vars(steps))
            net = net.net
        model = Model(
            net,
            name,
            preprocessing=steps,
            classes=self.classes,
            mean=self.mean,
            std=self.std,
            bounds=self.bounds,
        )
        model.output, model.has_known_past = self.output, self.origin is None
        return model


def save_model(folder: Path, card: Card, model: Model) -> None:
    weights = unwrapped(model.net).state_dict()
    state = {key: value.cpu().contiguous().clone() for key, value in weights.items()}
    write_whole(folder / WEIGHTS, save(state))
    write_whole(folder / TRAINED_ON, "\n".join(sorted(model.trained_on)))
    write_whole(folder / CARD, card.model_dump_json(indent=1))  # last: it marks a whole model


def is_model_folder(path: Path) -> bool:
    return (path / CARD).is_file()


def read_card(folder: Path) -> Card:
    if not (folder / CARD).is_file():
        raise BrittleError(
            f"Training in {folder} is unfinished. Run the same `brittle train` again to resume."
            if (folder / UNFINISHED).is_dir()
            else f"{folder} has no {CARD}, so it is not from `brittle train`. MODEL comes before "
            f"DATA; for a Hugging Face folder, write hf:{folder}."
        )
    with refusing(f"{folder / CARD} is damaged", "Train again.", ValidationError):
        card = Card.model_validate_json((folder / CARD).read_bytes())
    if card.format > FORMAT:
        raise BrittleError(f"{folder} is from a newer brittle. Upgrade to open it.")
    return card


def read_trained_on(folder: Path) -> frozenset[str]:
    listed = folder / TRAINED_ON
    return frozenset(listed.read_text().split() if listed.is_file() else ())


def with_history(model: Model, folder: Path) -> Model:
    model.trained_on = read_trained_on(folder)
    model.last_trained_on = read_card(folder).training.get("images", len(model.trained_on))
    return model


def load_weights(model: Model, folder: Path) -> Model:
    load_strictly(unwrapped(model.net), read_state(folder / WEIGHTS))
    return with_history(model, folder)
