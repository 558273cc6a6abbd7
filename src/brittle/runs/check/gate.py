"""Gates on the rows of a check, as in 80%@blur:mild."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from brittle.errors import BrittleError, unknown
from brittle.names import match_key
from brittle.runs.check.card import Check, Row
from brittle.runs.gate import Requirement, check_requirement, split_requirement
from brittle.runs.schema import Verdict


class RowRequirement(NamedTuple):
    accuracy: float
    row: Row
    setting: str


def choose_lines(rows: Sequence[Row], name: str) -> list[tuple[Row, str]]:
    """A row at one setting or at all of them, or all everyday rows as "mild" or "strong"."""
    choices: dict[str, list[tuple[Row, str]]] = {}
    for row in rows:
        choices[row.name] = [(row, setting) for setting in row.settings or [""]]
    for row in rows:
        for setting in filter(None, row.settings):
            choices[row.line_name(setting)] = [(row, setting)]
            if row.group == "everyday":
                choices.setdefault(setting, []).append((row, setting))
    by_key = {_key(choice): lines for choice, lines in choices.items()}
    chosen = by_key.get(_key(name)) or by_key.get(_key(name.partition(":")[0]))
    if chosen and (reason := chosen[0][0].left_out):
        raise BrittleError(f"The row {name} is left out for this model. {reason}")
    if _key(name) not in by_key:
        raise unknown("row", name, choices)
    return by_key[_key(name)]


def parse_requirements(
    rows: Sequence[Row], require: str | Iterable[str] | None
) -> list[RowRequirement]:
    texts = [require] if isinstance(require, str) else require or []
    return [
        RowRequirement(accuracy, row, setting)
        for accuracy, name in (split_requirement(text, "80%@blur:mild") for text in texts)
        for row, setting in choose_lines(rows, name)
    ]


def check_rows(
    check: Check, wanted: Sequence[RowRequirement], accept: Collection[str]
) -> list[Verdict]:
    verdicts = []
    for accuracy, row, setting in wanted:
        name = row.line_name(setting)
        if (line := check.lines.get(name)) is None:
            message = "It has not been run yet. Run the check again without --time."
            verdict = Verdict(status="refused", message=message)
        else:
            verdict = check_requirement(line.run, Requirement(accuracy, line.eps), accept)
        verdicts.append(named(name, row, verdict))
    return verdicts


def named(name: str, row: Row, verdict: Verdict) -> Verdict:
    flag = "--sample" if row.group == "search" else "--limit"
    remedy = f" If the data has more, raise {flag}." if verdict.status == "undecided" else ""
    return verdict.model_copy(update={"message": f"{name}: {verdict.message}{remedy}"})


def _key(name: str) -> str:
    return match_key(name.replace(":", " ")).replace("color", "colour")
