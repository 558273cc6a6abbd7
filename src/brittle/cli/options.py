"""Options that several commands share. Each has the name of the library's keyword."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

ModelArgument = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A folder from `train`, timm:NAME, torchvision:NAME, hf:REPO, FILE.py:FACTORY "
        "or a torch.export .pt2 file.",
    ),
]
DATA_HELP = "Class folders, a flat folder or files, a CSV, an .npz, mnist or cifar10."
DataArgument = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
RunArgument = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Out = Annotated[Path, Option(metavar="DIR", help="The folder to write: new, empty, or to resume.")]
Norm = Annotated[str, Option(help="How a change is measured: linf, l2, l1 or l0.")]
Target = Annotated[str | None, Option(help="A class name or number to reach, or least-likely.")]
Effort = Annotated[str, Option(help="For auto: quick, standard or thorough.")]
Seed = Annotated[int, Option(help="Fixes every random choice.")]
BatchSize = Annotated[int | None, Option(help="Images per pass. [default: chosen to fit]")]
Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. [default: the best here]")]
LabelMap = Annotated[Path | None, Option(help="A CSV or JSON file: data's label, model's class.")]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="List unreadable files instead of stopping.")
]
Accept = Annotated[
    list[str] | None,
    Option(metavar="FINDING", help="A finding that may not stop a gate, such as weak-attack."),
]

_MODEL_OPTIONS = {
    "weights": Annotated[Path | None, Option(help="Weights to load: FILE, or FILE:PART of it.")],
    "size": Annotated[str | None, Option(help="The model's input size: 224 or HEIGHTxWIDTH.")],
    "resize": Annotated[str | None, Option(help="The shorter side before the centre crop.")],
    "channels": Annotated[int | None, Option(help="1 for grey, 3 for colour.")],
    "mean": Annotated[str | None, Option(help="Normalisation, as in 0.485,0.456,0.406.")],
    "std": Annotated[str | None, Option(help="Normalisation, as in 0.229,0.224,0.225.")],
    "classes": Annotated[str | None, Option(help="Class names in order: a,b,c or a file.")],
    "bounds": Annotated[str | None, Option(help="The pixel range, as in -1,1. [default: 0,1]")],
    "output": Annotated[
        str | None, Option(help="Of several outputs, the place or key of the class scores.")
    ],
    "allow_pickle": Annotated[
        bool, Option("--allow-pickle", help="Load a pickled model, which can run any code.")
    ],
}


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show the model flags in place of the command's `**model_options`, and pass those given."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(**{k: v for k, v in given.items() if k not in _MODEL_OPTIONS or v})

    *own, _ = inspect.signature(command).parameters.values()
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=False if name == "allow_pickle" else None,
            annotation=annotation,
        )
        for name, annotation in _MODEL_OPTIONS.items()
    ]
    run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    run.__annotations__ = command.__annotations__ | _MODEL_OPTIONS
    return run
