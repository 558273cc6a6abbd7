"""Find out how easily an image classifier is fooled.

>>> result = brittle.evaluate(model, (images, labels), eps="2/255")
>>> result.accuracy(2 / 255)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brittle import attacks
    from brittle.api.comparison import compare
    from brittle.api.crafting import attack
    from brittle.api.evaluation import evaluate
    from brittle.api.patching import patch
    from brittle.api.photos import attack_photos
    from brittle.api.training import train
    from brittle.api.verification import verify
    from brittle.errors import BrittleError
    from brittle.models.bpda import BPDA
    from brittle.models.loading import load_model
    from brittle.models.model import Model
    from brittle.result import Result, load
    from brittle.template import BaseAttack

__all__ = [
    "BPDA",
    "BaseAttack",
    "BrittleError",
    "Model",
    "Result",
    "attack",
    "attack_photos",
    "attacks",
    "compare",
    "evaluate",
    "load",
    "load_model",
    "patch",
    "train",
    "verify",
]

# Imported on first use, so that `brittle --help` does not wait for torch.
_HOMES = {
    "BPDA": "models.bpda",
    "BaseAttack": "template",
    "BrittleError": "errors",
    "Model": "models.model",
    "Result": "result",
    "attack": "api.crafting",
    "attack_photos": "api.photos",
    "compare": "api.comparison",
    "evaluate": "api.evaluation",
    "load": "result",
    "load_model": "models.loading",
    "patch": "api.patching",
    "train": "api.training",
    "verify": "api.verification",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "attacks":
            return import_module("brittle.attacks")
        if name == "__version__":
            return import_module("importlib.metadata").version("brittle")
        if name not in _HOMES:
            raise AttributeError(f"module 'brittle' has no attribute {name!r}")
        return getattr(import_module(f"brittle.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
