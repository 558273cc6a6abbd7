"""The model folder that `train` writes; docs/formats.md describes it."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from safetensors.torch import save
from torch import nn

from brittle.data.preprocessing import Preprocessing
from brittle.errors import BrittleError, refusing
from brittle.files import UNFINISHED, write_whole
from brittle.models.loaders.architectures import FROM_SCRATCH
from brittle.models.loaders.checkpoint import read_state
from brittle.models.loaders.published.from_timm import create_timm
from brittle.models.loaders.weights import load_strictly
from brittle.models.torch.model import Model

FORMAT = 1
CARD = "model.json"
WEIGHTS = "model.safetensors"
TRAINED_ON = "trained-on.txt"


class Card(BaseModel):
    format: int = FORMAT
    architecture: str
    classes: list[str]
    preprocessing: Preprocessing
    mean: list[float]
    std: list[float]
    training: dict[str, Any] = {}

    def build(self, name: str, net: nn.Module | None = None) -> Model:
        size, channels = self.preprocessing.size, self.preprocessing.channels
        assert size and channels
        if self.architecture in FROM_SCRATCH:
            net = FROM_SCRATCH[self.architecture]((channels, *size), len(self.classes))
        elif net is None:
            backbone = self.architecture.removeprefix("timm:")
            net = create_timm(backbone, False, size, num_classes=len(self.classes))
        return Model(
            net,
            name,
            preprocessing=self.preprocessing,
            classes=self.classes,
            mean=self.mean,
            std=self.std,
        )


def save_model(folder: Path, card: Card, model: Model) -> None:
    state = {key: value.cpu().contiguous().clone() for key, value in model.net.state_dict().items()}
    write_whole(folder / WEIGHTS, save(state))
    write_whole(folder / TRAINED_ON, "\n".join(sorted(model.trained_on)))
    write_whole(folder / CARD, card.model_dump_json(indent=1))  # last: it marks a whole model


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


def load_saved(folder: Path) -> Model:
    model = read_card(folder).build(str(folder))
    load_strictly(model.net, read_state(folder / WEIGHTS))
    if (folder / TRAINED_ON).is_file():
        model.trained_on = frozenset((folder / TRAINED_ON).read_text().split())
    return model
