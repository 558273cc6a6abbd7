"""What a run has to be to pass a gate. Whatever it lacks is a doubt, which has a name."""

from collections.abc import Iterable

from brittle.errors import unknown
from brittle.runs.schema import AttackInfo, Finding, Run

HARMLESS = ("reject-class", "near-miss")  # the only findings that put no accuracy in doubt
# Reasons why a sound run may still not pass, each with its remedy.
_SHORTFALLS = {
    "weak-attack": "The attack was not auto at standard effort or above. Use the defaults.",
    "transfer": "The examples were crafted on another model. Run without --source.",
    "queries": "The model was only asked, which shows what that attacker can do, and not that "
    "it is robust. Give a torch or ONNX model, without --queries.",
    "targeted": "Any wrong class is easier to reach than a chosen one. Run without --target.",
    "unlabelled": "Without labels, a model that is always wrong can score 100%. Give labels.",
    "trained-on": "Training images flatter a model. Give images that it has not seen.",
    "skipped-files": "Without its unreadable files, the sample may be unfair. Repair them.",
    "duplicates": "Many images are copies, so the interval is too narrow. Remove the copies.",
    "unfinished": "The run stopped at its time limit. Run it again without --time.",
    "different-attacks": "Different attacks can hide a loss. Evaluate both runs alike.",
    "nothing-tested": "Both models get next to nothing right. Compare at smaller budgets.",
}
# Every name that `accept` takes; docs/reading-results.md explains them.
_NAMES = (
    *_SHORTFALLS, *HARMLESS, "masked-gradients", "gradient-error", "random-model",
    "batch-dependent", "multi-label", "normalisation", "near-chance", "collapse", "units",
    "not-finite", "no-better-than-noise", "unbreakable", "invalid-examples", "unconfirmed",
    "second-opinion", "no-guide", "few-classes", "wrong-way",
)  # fmt: skip

Names = str | Iterable[str] | None


def parse_accepted(accept: Names) -> list[str]:
    """From names, each of which may be several joined by commas."""
    joined = accept if isinstance(accept, str) else ",".join(map(str, accept or ()))
    names = sorted({name.strip().lower() for name in joined.split(",")} - {""})
    for name in names:
        if name not in _NAMES:
            raise unknown("finding", name, _NAMES)
    return names


def doubts(run: Run) -> list[Finding]:
    """One for each name. A finding counts unless it is known to be harmless."""
    found = [finding for finding in run.findings if finding.code not in HARMLESS]
    return list({finding.code: finding for finding in [*_shortfalls(run), *found]}.values())


def shortfall(code: str) -> Finding:
    reason, _, remedy = _SHORTFALLS[code].partition(". ")
    return Finding(code=code, message=f"{reason}.", advice=remedy)


def is_auto(attack: AttackInfo) -> bool:
    return not attack.custom and "effort" in attack.settings


def _is_strong(attack: AttackInfo) -> bool:
    return is_auto(attack) and attack.settings["effort"].strip("'") in ("standard", "thorough")


def _shortfalls(run: Run) -> list[Finding]:
    """What was asked for is no fault in a run, but may rule out a pass."""
    settings, data = run.settings, run.data
    distinct = len({image.digest for image in run.images})
    is_outsider = settings.source or settings.queries
    applies = {
        "weak-attack": not is_outsider and not any(map(_is_strong, settings.attacks)),
        "transfer": settings.source and not settings.queries,
        "queries": settings.queries,
        "targeted": settings.target is not None,
        "unlabelled": not data.labelled,
        "trained-on": data.is_training_part,
        "skipped-files": data.skipped,
        "duplicates": distinct < 0.9 * len(run.images) / run.repeats,
        "unfinished": run.stopped,
    }
    return [shortfall(code) for code, is_so in applies.items() if is_so]
