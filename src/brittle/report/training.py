"""What training came to, in plain words: before and after, and whether it helped."""

from collections.abc import Iterator, Sequence

from rich.console import Group

from brittle.errors import listing
from brittle.names import counted
from brittle.report.advice import Step
from brittle.report.story import Share
from brittle.report.tables import TextTable
from brittle.report.terminal import next_steps, table, text
from brittle.runs.training import Score, Training

# The points of clean accuracy that hardening is expected to cost at most.
_USUAL_COST = {"attack": 0.05, "change": 0.02}
_LITTLE_TO_WIN = 0.05
_REMEDIES = {
    "attack": "Try a smaller --eps, more --epochs or more images.",
    "change": "Try more --epochs or more images.",
    "head": "A head can do only so much: add --fine-tune.",
}
_WHAT = {
    "scratch": "A new",
    "head": "A head on",
    "backbone": "A new head on a fine-tuned",
    "own": "Fine-tuned",
    None: "Trained",
}


def summary(architecture: str, record: Training, steps: Sequence[Step]) -> Group:
    heading = (
        f"{_WHAT[record.course]} {architecture}, on "
        f"{counted(record.images, 'image')}: {record.accuracy:.1%} right on the "
        f"{record.held_out:,} held out."
    )
    is_compared = any(score.before is not None for score in record.scores)
    return Group(
        text(heading, "bold"),
        *([table(_table(record.scores))] if is_compared or len(record.scores) > 1 else []),
        *map(text, _remarks(record)),
        *(text(sentence, "bold") for sentence in verdict(record)),
        *next_steps(steps),
    )


def verdict(record: Training) -> list[str]:
    if record.has_collapsed:
        remedy = "a smaller --eps" if record.attacked_accuracy is not None else "more images"
        return [
            "It did not work: the model is little better than guessing. Check the labels, and "
            f"try {remedy}, more --epochs or a lower --learning-rate."
        ]
    if not record.scores or record.scores[0].before is None:
        return []
    clean, *aims = record.scores
    if not aims:
        return [_about_fine_tuning(clean)]
    sentences = [f"{aim.title}: {_about_aim(aim, clean, record)}" for aim in aims]
    if -clean.change > max(_USUAL_COST[aim.kind] for aim in aims):
        doubt = "" if clean.interval[1] < 0 else ", though so few images leave that in doubt"
        remedy = "a smaller --eps" if aims[-1].kind == "attack" else "fewer changes"
        sentences.append(
            f"It cost {-100 * clean.change:.1f} points of clean accuracy{doubt}. If that is too "
            f"much, try {remedy} or more images."
        )
    return sentences


def _about_fine_tuning(clean: Score) -> str:
    if clean.interval[0] > 0:
        return f"It helped: {100 * clean.change:.1f} points more are right."
    if clean.interval[1] < 0:
        return "It did harm: keep the original, or try a lower --learning-rate."
    return "It made no clear difference. To harden the model, give --adversarial or --against."


def _about_aim(aim: Score, clean: Score, record: Training) -> str:
    assert aim.before is not None and clean.before is not None
    cost, (low, high) = clean.before / clean.total - aim.before / aim.total, aim.interval
    if high < 0:
        return "it did harm. Keep the original, or try a lower --learning-rate."
    if cost < _LITTLE_TO_WIN and low <= 0 and aim.change > -_LITTLE_TO_WIN:
        return "there was little to win back."
    remedy = _REMEDIES["head" if record.course == "head" else aim.kind]
    if aim.change <= 0:
        return f"it did not help. {remedy}"
    won = aim.change - (clean.change if clean.interval[0] > 0 else 0)
    if won <= 0:
        return f"it gained no more than unchanged images did. {remedy}"
    share = f"{won / cost:.0%} of the loss" if won < cost else "all of the loss"
    if won < aim.change:
        share += ", beyond what unchanged images gained"
    falls_short = aim.kind == "change" and won < cost / 2
    if low <= 0:
        more = remedy if falls_short or aim.kind == "attack" else "Hold more images out to be sure."
        return f"it won back {share}, which could be chance. {more}"
    return f"it helped, and won back {share}." + (f" {remedy}" if falls_short else "")


def _table(scores: Sequence[Score]) -> TextTable:
    rows = []
    for score in scores:
        row = [score.title, f"{score.total:,}", Share(score.after, score.total).percent]
        if score.before is not None:
            low, high = (100 * end for end in score.interval)
            row.insert(2, Share(score.before, score.total).percent)
            row.append(f"{100 * score.change:+.1f} ({low:+.1f} to {high:+.1f})")
        rows.append(row)
    compared = ["Before", "After", "Points (95% interval)"]
    return TextTable(["Held out", "Images", *(compared if len(rows[0]) > 3 else ["Right"])], rows)


def _remarks(record: Training) -> Iterator[str]:
    if any(score.kind == "attack" for score in record.scores):
        yield "The attack was auto at quick effort. `check` and `evaluate` attack harder."
    if record.best_epoch < record.epochs:
        yield f"The best epoch was kept: {record.best_epoch} of {record.epochs}."
    if record.overfitted_at:
        yield (
            f"Training stopped after epoch {record.overfitted_at}: the model had learnt to beat "
            "one step but not several (catastrophic overfitting). Use --adversarial pgd."
        )
    if record.skipped:
        yield f"Skipped as unreadable: {listing(record.skipped)}."
    yield from record.notes
