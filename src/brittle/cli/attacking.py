"""`brittle evaluate`, `brittle attack` and `brittle patch`."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

import brittle
from brittle.budgets import check_budgets, parse_budgets, parse_norm
from brittle.cli.options import (
    DATA_HELP,
    Accept,
    BatchSize,
    DataArgument,
    Device,
    Effort,
    LabelMap,
    ModelArgument,
    Norm,
    Out,
    Seed,
    SkipUnreadable,
    Target,
    with_model_options,
)
from brittle.cli.output import FAILED, conclude, long_job, show, show_result

_ATTACKS = (
    "auto, gradient, normalized-gradient, fgsm, bim, pgd, mi-fgsm, noise, apgd, square, deepfool, "
    "fmn or sigma-zero. Join several with commas; add settings as in pgd:steps=40:restarts=5."
)


def _flattened(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's arguments as the library's keywords, which have the same names."""
    own = {name: value for name, value in arguments.items() if name != "model_options"}
    return own | dict(arguments["model_options"], progress=True)


@with_model_options
def evaluate(
    model: ModelArgument,
    data: Annotated[list[str], Argument(metavar="DATA", help=DATA_HELP)],
    out: Out,
    norm: Norm = "linf",
    eps: Annotated[
        str | None,
        Option(help="Budgets, as in 0,1/255,0.05. [default: each image's smallest change]"),
    ] = None,
    attack: Annotated[str, Option(help=_ATTACKS)] = "auto",
    target: Target = None,
    effort: Effort = "standard",
    pointwise: Annotated[
        bool, Option("--pointwise", help="Each budget on its own, not the worst case up to it.")
    ] = False,
    require: Annotated[
        list[str] | None,
        Option(help="A gate, as in 40%@2/255. Exits 0 on a pass, 1 on a fail, 3 if undecided."),
    ] = None,
    accept: Accept = None,
    reject_class: Annotated[
        str | None, Option(help='The class that means "no answer". Reaching it is no success.')
    ] = None,
    source: Annotated[
        str | None, Option(metavar="MODEL", help="Craft on this model instead (transfer).")
    ] = None,
    source_weights: Annotated[str | None, Option(help="As --weights, for the source.")] = None,
    save_images: Annotated[
        bool, Option("--save-images", help="Write PNG files that still fool the model.")
    ] = False,
    keep_examples: Annotated[
        bool, Option("--keep-examples", help="Store the examples in floating point.")
    ] = False,
    limit: Annotated[int | None, Option(help="Use a fixed sample across classes.")] = None,
    label_map: LabelMap = None,
    skip_unreadable: SkipUnreadable = False,
    seed: Seed = 0,
    batch_size: BatchSize = None,
    device: Device = None,
    mixed_precision: Annotated[
        bool, Option("--mixed-precision", help="Attack in bfloat16; verdicts stay exact.")
    ] = False,
    **model_options: Any,
) -> None:
    """Attack a model on a data set, and write a run folder with a report."""
    options = _flattened(locals())
    del options["source_weights"]
    parse_norm(norm)  # what can be refused without torch is refused at once
    budgets = [] if eps is None else parse_budgets(eps)
    if budgets and "bounds" not in model_options and attack.lower() != "gradient":
        check_budgets(budgets, parse_norm(norm), (0.0, 1.0))
    with long_job():
        if source and source_weights:
            options["source"] = brittle.load_model(source, weights=source_weights)
        result = brittle.evaluate(**options)
    show_result(result)
    conclude(result.verdicts)


@with_model_options
def attack(
    model: ModelArgument,
    photos: Annotated[list[str], Argument(metavar="IMAGE...", help="Photographs, or a folder.")],
    out: Out,
    target: Target = None,
    norm: Norm = "linf",
    effort: Effort = "standard",
    seed: Seed = 0,
    device: Device = None,
    **model_options: Any,
) -> None:
    """Find the smallest change to a photograph that fools a model, and save it."""
    options = _flattened(locals())
    with long_job(resumes=False):
        result = brittle.attack_photos(**options)
    show_result(result)
    for image in result.run.images:
        if image.file:
            show(
                f"Image: {out / image.file.path} (side by side: {out / 'panels' / image.file.path})"
            )
    if any(image.is_eligible and not image.file for image in result.run.images):
        raise typer.Exit(FAILED)


@with_model_options
def patch(
    model: ModelArgument,
    data: DataArgument,
    target: Annotated[str, Option(help="The class name or number to force.")],
    out: Out,
    area: Annotated[str, Option(help="The share of the image that the patch covers.")] = "10%",
    shape: Annotated[str, Option(help="round or square.")] = "round",
    steps: Annotated[int, Option(help="Training steps, of 8 images each.")] = 400,
    limit: Annotated[int, Option(help="The most held-out images to test on.")] = 500,
    label_map: LabelMap = None,
    skip_unreadable: SkipUnreadable = False,
    seed: Seed = 0,
    batch_size: BatchSize = None,
    device: Device = None,
    **model_options: Any,
) -> None:
    """Train one sticker that forces a class wherever it is put, and test it."""
    options = _flattened(locals())
    with long_job(resumes=False):
        result = brittle.patch(**options)
    show_result(result)
    show(f"Patch: {out / 'patch.png'}")
