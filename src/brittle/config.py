"""Every option, declared once.

Its keyword, its flag, its stored setting, the check on resuming and the recorded command all come
from here. Nothing slow is imported, so that `brittle --help` is quick.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from brittle.errors import unknown

if TYPE_CHECKING:
    from torch import Tensor, device, nn

    from brittle.api.checked import Checked
    from brittle.api.result import Result
    from brittle.attacks import Attack, AttackSpec
    from brittle.budgets import Budget
    from brittle.data.sources import Data
    from brittle.durations import Duration
    from brittle.files import PathLike
    from brittle.models.judge import Judge
    from brittle.runs.trust import Names
    from brittle.threats import Threat

    Device = str | device
    ModelSpec = nn.Module | Judge | Callable[..., Any] | PathLike
    Numbers = float | str | Sequence[float] | Tensor
    Size = int | str | tuple[int, int]
    Target = int | str | Sequence[int | str] | Tensor | None


class Flag(NamedTuple):
    """An option on the command line. One without a `Flag` is for the library alone."""

    help: str
    kind: Any  # what the command reads it as
    default: Any
    metavar: str | None = None
    is_argument: bool = False


def option(default: Any, help: str, kind: Any = None, metavar: str | None = None) -> Any:
    kind = kind or (str if default is None else type(default))
    return field(default=default, metadata={"flag": Flag(help, kind, default, metavar)})


def argument(metavar: str, help: str, kind: Any = str) -> Any:
    return field(metadata={"flag": Flag(help, kind, MISSING, metavar, is_argument=True)})


_MODEL = (
    "A folder from `train`, timm:NAME, torchvision:NAME, hf:REPO, FILE.py:FACTORY, "
    "FILE.py:FUNCTION, an .onnx file or a torch.export .pt2 file."
)
_DATA = "Class folders, a flat folder or files, a CSV, an .npz, mnist or cifar10."
_ATTACKS = (
    "auto, gradient, normalized-gradient, fgsm, bim, pgd, mi-fgsm, noise, apgd, square, deepfool, "
    "fmn, carlini-wagner, sigma-zero, transfer, label-search, or FILE.py:CLASS. Join several with "
    "commas; add settings as in pgd:steps=40:restarts=5."
)
_CHANGES = (
    "An everyday change in place of a norm, with --eps in its own unit: blur, motion-blur, noise, "
    "jpeg, low-resolution, darker, brighter, contrast, colour-cast, zoom, occlusion or pose."
)
_NORM = "How a change is measured: linf, l2, l1 or l0."
_OUT = {"flag": Flag("The folder to write: new, empty, or to resume.", Path, MISSING, "DIR")}
_KEEP = {"flag": Flag("Store the examples in floating point.", bool, False)}
USUAL_QUERIES = 1000
USUAL_BACKBONE = "timm:resnet18.tv_in1k"
ACCEPT = "A finding that may not stop a gate, such as weak-attack."


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """What a model cannot say for itself. Each replaces what it does say."""

    weights: PathLike | None = option(None, "Weights to load: FILE, or FILE:PART of it.", Path)
    size: Size | None = option(None, "The model's input size: 224 or HEIGHTxWIDTH.")
    resize: Size | None = option(None, "The shorter side before the centre crop.")
    channels: int | None = option(None, "1 for grey, 3 for colour.", int)
    mean: Numbers | None = option(None, "Normalisation, as in 0.485,0.456,0.406.")
    std: Numbers | None = option(None, "Normalisation, as in 0.229,0.224,0.225.")
    classes: PathLike | Sequence[str] | None = option(None, "Names in order: a,b,c or a file.")
    bounds: Numbers | None = option(None, "The pixel range, as in -1,1. [default: 0,1]")
    output: int | str | None = option(None, "Of several outputs, the place or key of the scores.")
    allow_pickle: bool = option(False, "Load a pickled model, which can run any code.")

    def given_to_model(self) -> dict[str, Any]:
        """Leave to unpickle is not among them: it is asked for each time."""
        values = {item.name: getattr(self, item.name) for item in fields(ModelOptions)}
        del values["allow_pickle"]
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class ModelConfig(ModelOptions):
    model: ModelSpec = argument("MODEL", _MODEL)


@dataclass(frozen=True, kw_only=True)
class _OnDevice:
    device: Device | None = option(None, "cpu, cuda, cuda:1 or mps. [default: the best here]")


@dataclass(frozen=True, kw_only=True)
class _Running(_OnDevice):
    seed: int = option(0, "Fixes every random choice.")
    progress: bool | None = None


@dataclass(frozen=True, kw_only=True)
class _Reading:
    skip_unreadable: bool = option(False, "List unreadable files instead of stopping.")
    batch_size: int | None = option(None, "Images per pass. [default: chosen to fit]", int)


@dataclass(frozen=True, kw_only=True)
class _Matching(_Reading):
    label_map: PathLike | Mapping[str, int | str] | None = option(
        None, "A CSV or JSON file: data's label, model's class.", Path
    )


@dataclass(frozen=True, kw_only=True)
class _Aiming:
    norm: str = option("linf", _NORM)
    target: Target = option(None, "A class name or number to reach, or least-likely.")
    effort: str = option("standard", "For auto: quick, standard or thorough.")


@dataclass(frozen=True, kw_only=True)
class _Asking:
    queries: int | None = option(
        None,
        "Only ask the model, at most this often for each image. "
        f"[default: {USUAL_QUERIES} if it has no gradient]",
        int,
    )


@dataclass(frozen=True, kw_only=True)
class _Judging:
    accept: Names = option(None, ACCEPT, list[str], "FINDING")
    unseen_by: PathLike | None = option(
        None, "Leave out the images that this model folder was trained on.", Path, "DIR"
    )
    reject_class: int | str | None = option(None, 'The class that means "no answer".')
    time: Duration | None = option(
        None, "Stop after this long, as in 90s, 2m or 1h30m, and report on the images done."
    )


@dataclass(frozen=True)
class Config(_Aiming, _Judging, _Asking, _Matching, _Running, ModelConfig):
    """What the engine runs: the options of `evaluate`. `attack_photos` and `patch` make one."""

    data: Data = argument("DATA", _DATA, list[str])
    _: KW_ONLY
    out: PathLike | None = field(default=None, metadata=_OUT)
    eps: Budget | Iterable[Budget] | None = option(
        None, "Budgets, as in 0,1/255,0.05. [default: each image's smallest change]"
    )
    attack: AttackSpec = option("auto", _ATTACKS)
    change: str | None = option(None, _CHANGES)
    through: str | Sequence[str] | None = option(
        None,
        "An example has to survive these steps: jpeg:75, resize:50%, png, or several in order.",
        list[str],
        "STEPS",
    )
    threat: Threat | str | None = option(
        None, "Your own, in place of a norm.", str, "FILE.py:CLASS"
    )
    pointwise: bool = option(False, "Each budget on its own, not the worst case up to it.")
    require: str | Iterable[str] | None = option(
        None, "A gate, as in 40%@2/255. Exits 0 on a pass, 1 on a fail, 3 if undecided.", list[str]
    )
    source: ModelSpec | Sequence[ModelSpec] | None = option(
        None,
        "Craft on this model instead (transfer); with --queries, be guided by it. Repeat for more.",
        list[str],
        "MODEL",
    )
    source_weights: PathLike | None = option(None, "As --weights, for the source.")
    first: int | None = option(None, "Use the first N images, as RobustBench does.", int)
    limit: int | None = option(None, "Use a fixed sample across classes.", int)
    save_images: bool = option(False, "Write PNG files that still fool the model.")
    keep_examples: bool = field(default=True, metadata=_KEEP)
    mixed_precision: bool = option(False, "Attack in bfloat16; verdicts stay exact.")
    pictures: int | None = None
    distributed: bool = True

    @classmethod
    def like(cls, other: object, **changes: Any) -> Config:
        """With the options of the same name from another command's config."""
        shared = {item.name for item in fields(cls)} & vars(other).keys()
        return cls(**{name: getattr(other, name) for name in shared} | changes)


@dataclass(frozen=True)
class CheckConfig(_Judging, _Matching, _Running, ModelConfig):
    data: Data = argument("DATA", _DATA, list[str])
    _: KW_ONLY
    out: PathLike | None = field(default=None, metadata=_OUT)
    require: str | Iterable[str] | None = option(
        None,
        "A gate on a row, as in 80%@blur:mild. Exits 0 on a pass, 1 on a fail, 3 if undecided.",
        list[str],
    )
    limit: int | None = option(500, "The most images to use: a fixed sample across classes.")
    sample: int | None = option(None, "Images for each costly row. [default: 54, or 16]", int)


@dataclass(frozen=True)
class PhotoConfig(_Aiming, _Asking, _Running, ModelConfig):
    photos: PathLike | Sequence[PathLike] = argument("IMAGE...", "Photos, or a folder.", list[str])
    out: PathLike = field(kw_only=True, metadata=_OUT)


@dataclass(frozen=True)
class PatchConfig(_Matching, _Running, ModelConfig):
    data: Data = argument("DATA", _DATA)
    _: KW_ONLY
    target: int | str = option(MISSING, "The class name or number to force.", str)
    out: PathLike = field(metadata=_OUT)
    area: float | str = option("10%", "The share of the image that the patch covers.")
    shape: str = option("round", "round or square.")
    steps: int = option(400, "Training steps, of 8 images each.")
    limit: int = option(500, "The most held-out images to test on.")


@dataclass(frozen=True)
class CraftConfig(_Aiming, ModelConfig):
    images: Tensor = field()  # type: ignore[misc]
    labels: Any = None
    _: KW_ONLY
    eps: Budget | Tensor
    attack: AttackSpec = "pgd"
    seed: int = 0
    batch_size: int | None = None


@dataclass(frozen=True)
class VerifyConfig(_OnDevice, ModelOptions):
    run: Result | Checked | PathLike = argument("RUN", "A run folder.", Path)
    model: ModelSpec | None = option(None, "[default: the model of the run]", str, "MODEL")
    _: KW_ONLY
    candidates: PathLike | None = option(
        None, "Score these images, named like their originals, instead.", Path, "DIR"
    )
    data: Data = option(None, "The originals. [default: the data of the run]", str, "DATA")


@dataclass(frozen=True)
class TrainConfig(_Matching, _Running, ModelOptions):
    data: Data = argument("DATA", _DATA)
    model: ModelSpec | None = option(
        None,
        "A torch MODEL to fine-tune; timm:NAME, for a new head; or mlp, small-cnn or cifar-resnet, "
        f"from scratch. [default: a head on {USUAL_BACKBONE}]",
        str,
        "MODEL",
    )
    _: KW_ONLY
    out: PathLike = field(metadata=_OUT)
    adversarial: str | Attack | None = option(None, "Harden against pgd or fgsm, at --eps.")
    norm: str = option("linf", _NORM)
    eps: Budget | None = option(None, "The budget for --adversarial, as in 1/255.")
    against: str | Sequence[str] | None = option(
        None, "Harden against everyday changes, as in blur,jpeg.", list[str], "CHANGES"
    )
    fine_tune: bool = option(False, "Train every weight where only a head would be.")
    epochs: int | None = option(None, "[default: suits the model]", int)
    learning_rate: float | None = option(None, "[default: suits the model]", float)


def configured[**P, C, R](kind: Callable[P, C]) -> Callable[[Callable[[C], R]], Callable[P, R]]:
    """Turn a function of a config into a function of that config's options."""
    signature = inspect.signature(kind).replace(return_annotation=inspect.Signature.empty)

    def decorate(function: Callable[[C], R]) -> Callable[P, R]:
        @functools.wraps(function)
        def call(*inputs: P.args, **options: P.kwargs) -> R:
            for name in options.keys() - signature.parameters.keys():
                raise unknown("option", name, signature.parameters)
            signature.bind(*inputs, **options)
            return function(kind(*inputs, **options))

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate
