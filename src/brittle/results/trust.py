"""What a run has to be to pass a gate. Whatever it lacks is a doubt, which has a name."""

from collections.abc import Iterable, Iterator

from brittle.errors import unknown
from brittle.results.schema import HARMLESS, AttackInfo, Finding, Run

# Every name that `accept` takes; docs/reading-results.md explains them.
DOUBTS = (
    "weak-attack", "transfer", "targeted", "unlabelled", "trained-on", "skipped-files",
    "masked-gradients", "gradient-error", "random-model", "batch-dependent", "multi-label",
    "normalisation", "near-chance", "collapse", "units", "not-finite", "no-better-than-noise",
    "unbreakable", "invalid-examples", "unconfirmed", "different-attacks", "nothing-tested",
    "duplicates",
)  # fmt: skip

Names = str | Iterable[str] | None


def parse_accepted(accept: Names) -> list[str]:
    """From names, each of which may be several joined by commas."""
    joined = accept if isinstance(accept, str) else ",".join(map(str, accept or ()))
    names = sorted({name.strip().lower() for name in joined.split(",")} - {""})
    for name in names:
        if name not in DOUBTS and name not in HARMLESS:
            raise unknown("finding", name, DOUBTS)
    return names


def doubts(run: Run) -> list[Finding]:
    """One for each name. A finding counts unless it is known to be harmless."""
    found = [finding for finding in run.findings if finding.code not in HARMLESS]
    return list({finding.code: finding for finding in [*_shortfalls(run), *found]}.values())


def is_auto(attack: AttackInfo) -> bool:
    return not attack.custom and "effort" in attack.settings


def _is_strong(attack: AttackInfo) -> bool:
    return is_auto(attack) and attack.settings["effort"].strip("'") in ("standard", "thorough")


def _shortfalls(run: Run) -> Iterator[Finding]:
    """What was asked for is no fault in a run, but may rule out a pass."""
    settings, data = run.settings, run.data
    if settings.source:
        yield Finding(
            code="transfer",
            message="The examples were crafted on another model.",
            advice="Run without --source.",
        )
    elif not any(map(_is_strong, settings.attacks)):
        yield Finding(
            code="weak-attack",
            message="The attack was not auto at standard effort or above.",
            advice="Run with the default attack and effort.",
        )
    if settings.target is not None:
        yield Finding(
            code="targeted",
            message="The attack aimed at one class, and any wrong class is easier to reach.",
            advice="Run `brittle evaluate` without --target.",
        )
    if not data.labelled:
        yield Finding(
            code="unlabelled",
            message="The images have no labels, so a model that is always wrong can score 100%.",
            advice="Give labelled images.",
        )
    if data.is_training_part:
        yield Finding(
            code="trained-on",
            message="These are the data's training images, which flatter a model trained on them.",
            advice="Give images that the model has not seen.",
        )
    if data.skipped:
        yield Finding(
            code="skipped-files",
            message=f"{len(data.skipped):,} unreadable files were skipped, so the rest may not be "
            "a fair sample.",
            advice="Repair or remove them.",
        )
    count, distinct = len(run.images) // run.repeats, len({image.digest for image in run.images})
    if distinct < 0.9 * count:
        yield Finding(
            code="duplicates",
            message=f"Only {distinct:,} of the {count:,} images differ, so the interval is too "
            "narrow.",
            advice="Remove the copies.",
        )
