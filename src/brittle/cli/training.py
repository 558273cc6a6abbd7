"""`brittle demo` and `brittle train`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import brittle
from brittle.cli.options import DataArgument, Device, Norm, Out, Seed, SkipUnreadable
from brittle.cli.output import long_job, show, show_result


def demo(out: Out = Path("demo-run")) -> None:
    """Train a small model on digits, attack it, and write a report."""
    with long_job():
        from brittle.demo import run_demo

        show_result(run_demo(out))


def train(
    data: DataArgument,
    out: Out,
    model: Annotated[
        str, Option(help="timm:NAME, mlp, small-cnn or cifar-resnet.")
    ] = "timm:resnet18.tv_in1k",
    fine_tune: Annotated[
        bool, Option("--fine-tune", help="Train a timm model's every weight, not just its head.")
    ] = False,
    adversarial: Annotated[
        str | None, Option(help="Harden the model against pgd or fgsm, at --eps.")
    ] = None,
    norm: Norm = "linf",
    eps: Annotated[str | None, Option(help="The budget for --adversarial, as in 8/255.")] = None,
    size: Annotated[str | None, Option(help="The input size: 224 or HEIGHTxWIDTH.")] = None,
    epochs: Annotated[int | None, Option(help="[default: suits the model]")] = None,
    batch_size: Annotated[int | None, Option(help="[default: suits the model]")] = None,
    learning_rate: Annotated[float | None, Option(help="[default: suits the model]")] = None,
    seed: Seed = 0,
    device: Device = None,
    skip_unreadable: SkipUnreadable = False,
) -> None:
    """Train a classifier and write a model folder."""
    options = dict(locals())
    with long_job():
        brittle.train(**options, progress=True)
    from brittle.models.saved import read_card
    from brittle.training.run import describe

    for line in describe(read_card(out)):
        show(line)
    show(f"Model: {out}")
