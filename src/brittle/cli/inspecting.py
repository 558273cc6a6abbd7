"""`brittle report`, `brittle verify` and `brittle compare`."""

from pathlib import Path
from statistics import median
from typing import Annotated, Any

import typer
from typer import Argument, Option

import brittle
from brittle.budgets import NORMS
from brittle.cli.options import Accept, Device, RunArgument, with_model_options
from brittle.cli.output import FAILED, conclude, show, show_result


def report(run: RunArgument) -> None:
    """Write a run's report, plots and CSV again, from the run folder alone."""
    result = brittle.load(run)
    result.report()
    show_result(result)


@with_model_options
def verify(
    run: RunArgument,
    model: Annotated[
        str | None, Option(metavar="MODEL", help="[default: the model of the run]")
    ] = None,
    candidates: Annotated[
        Path | None,
        Option(metavar="DIR", help="Score these images, named like their originals, instead."),
    ] = None,
    data: Annotated[
        str | None, Option(metavar="DATA", help="The originals. [default: the data of the run]")
    ] = None,
    device: Device = None,
    **model_options: Any,
) -> None:
    """Check saved images from disk against the model. Exits 1 if any is not valid."""
    from brittle.report.tables import Grid
    from brittle.report.terminal import table

    checked = brittle.verify(
        run, model, candidates=candidates, data=data, device=device, **model_options
    )
    rows = [
        [
            file.file,
            file.problem or "valid",
            file.predicted or "",
            *(f"{file.distances[norm]:.6g}" if file.distances else "" for norm in NORMS),
        ]
        for file in checked.files
        if candidates or not file.valid
    ]
    if rows:
        show(table(Grid(["File", "Verdict", "Predicted", *NORMS.values()], rows)))
    if not checked.same_model:
        show("This is not the model of the run: its weights or preprocessing differ.")
    show(f"{checked.valid:,} of {len(checked.files):,} files are valid examples.")
    if valid := [file.distances for file in checked.files if file.valid]:
        medians = (f"{name} {median(d[norm] for d in valid):.4g}" for norm, name in NORMS.items())
        show(f"Their median distances: {', '.join(medians)}.")
    raise typer.Exit(0 if checked else FAILED)


def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="The reference comes first.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a page and plots here.")] = None,
    eps: Annotated[str | None, Option(help="The budgets to compare. [default: all shared]")] = None,
    no_regression: Annotated[
        bool,
        Option("--no-regression", help="A gate. Exits 0 on a pass, 1 on a fail, 3 if undecided."),
    ] = False,
    tolerance: Annotated[
        str | None,
        Option(help="The loss that the gate allows. [default: none shown, and 5% ruled out]"),
    ] = None,
    accept: Accept = None,
) -> None:
    """Put runs side by side, with the paired difference on the same images."""
    from brittle.report import terminal

    compared = brittle.compare(
        *runs, eps=eps, no_regression=no_regression, tolerance=tolerance, accept=accept
    )
    show(terminal.comparison(compared))
    show(f"Report: {compared.report(out)}" if out else "Add --out DIR for a page with the curves.")
    conclude(compared.verdicts)
