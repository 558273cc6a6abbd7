"""Each command calls one library function, and shows what comes back."""

from pathlib import Path
from statistics import median
from typing import Annotated, Any

import typer
from typer import Argument, Option

import brittle
from brittle import config
from brittle.budgets import NORMS, check_budgets, parse_budgets, parse_norm
from brittle.cli.flags import with_flags_of
from brittle.cli.output import FAILED, conclude, long_job, show, show_result
from brittle.durations import parse_duration
from brittle.plugins import is_in_file


def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")] = Path("demo-run"),
) -> None:
    """Train a small model on digits, check it, and write a report."""
    with long_job():
        from brittle.api.demo import run_demo

        show_result(run_demo(out))


@with_flags_of(config.TrainConfig)
def train(**options: Any) -> None:
    """Harden your model, or train a new one, and write a model folder."""
    with long_job():
        trained = brittle.train(**options, progress=True)
    for line in trained.summary.splitlines():
        show(line)
    show(f"Model: {options['out']}")


@with_flags_of(config.CheckConfig)
def check(**options: Any) -> None:
    """Is a model fit to ship? Try everyday changes and real attackers, and write one page."""
    if options["time"] is not None:
        parse_duration(options["time"])
    with long_job():
        checked = brittle.check(**options, progress=True)
    show_result(checked)
    conclude(checked.verdicts)


@with_flags_of(config.Config)
def evaluate(**options: Any) -> None:
    """Attack a model on a data set, and write a run folder with a report."""
    norm = parse_norm(options["norm"])  # what can be refused without torch is refused at once
    budgets = options["eps"] and parse_budgets(options["eps"])
    is_in_usual_unit = not (
        options["bounds"] or options["threat"] or options["change"] or is_in_file(options["model"])
    )
    if budgets and is_in_usual_unit and options["attack"].lower() != "gradient":
        check_budgets(budgets, norm, (0.0, 1.0))
    if options["time"] is not None:
        parse_duration(options["time"])
    with long_job():
        result = brittle.evaluate(**options, progress=True)
    show_result(result)
    conclude(result.verdicts)


@with_flags_of(config.PhotoConfig)
def attack(**options: Any) -> None:
    """Find the smallest change to a photograph that fools a model, and save it."""
    with long_job(resumes=False):
        result = brittle.attack_photos(**options, progress=True)
    show_result(result)
    for path in (image.file.path for image in result.run.images if image.file):
        show(f"Image: {result.folder / path} (side by side: {result.folder / 'panels' / path})")
    if any(image.is_eligible and not image.file for image in result.run.images):
        raise typer.Exit(FAILED)


@with_flags_of(config.PatchConfig)
def patch(**options: Any) -> None:
    """Train one sticker that forces a class wherever it is put, and test it."""
    with long_job(resumes=False):
        result = brittle.patch(**options, progress=True)
    show_result(result)
    show(f"Patch: {result.folder / 'patch.png'}")


def report(
    run: Annotated[Path, Argument(metavar="RUN", help="The folder of a run or a check.")],
) -> None:
    """Write a run's report, plots and CSV again, from the run folder alone."""
    result = brittle.load(run)
    result.report()
    show_result(result)


@with_flags_of(config.VerifyConfig)
def verify(**options: Any) -> None:
    """Check saved images from disk against the model. Exits 1 if any is not valid."""
    from brittle.report.tables import TextTable
    from brittle.report.terminal import table

    checked = brittle.verify(**options)
    rows = [
        [
            file.file,
            file.problem or "valid",
            file.predicted or "",
            *(f"{file.distances[norm]:.6g}" if file.distances else "" for norm in NORMS),
        ]
        for file in checked.files
        if options["candidates"] or not file.valid
    ]
    if rows:
        show(table(TextTable(["File", "Verdict", "Predicted", *NORMS.values()], rows)))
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
    accept: Annotated[list[str] | None, Option(metavar="FINDING", help=config.ACCEPT)] = None,
    table: Annotated[
        str | None,
        Option(
            metavar="FORMAT", help="One table over models, norms and seeds: markdown, latex or csv."
        ),
    ] = None,
    names: Annotated[str | None, Option(help="A name for each run, joined by commas.")] = None,
) -> None:
    """Put runs or checks side by side, with the paired difference on the same images."""
    compared = brittle.compare(
        *runs,
        eps=eps,
        names=[name.strip() for name in names.split(",")] if names else None,
        out=out if table else None,
        no_regression=no_regression,
        tolerance=tolerance,
        accept=accept,
        table=table,
    )
    if table:
        print(compared, end="")  # as it is, for a file or a pipe
        return
    show(compared)
    show(f"Report: {compared.report(out)}" if out else "Add --out DIR for a page.")
    conclude(compared.verdicts)
