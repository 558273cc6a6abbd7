"""Tables whose columns are known by their content, and the two small ones: mappings and classes."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from brittle.data.text import Row, parse_json, read_text, split_rows
from brittle.errors import BrittleError, listing
from brittle.names import match_key, printable

# From the surest to the least sure. `y` is not here, as it is just as often a coordinate.
_RANKED_LABEL_HEADINGS = (
    {"label", "labels", "class", "classes"},
    {"category", "target", "class name", "classname", "label name"},
    {"class id", "classid", "label id", "category id"},
)
LABEL_HEADINGS = frozenset[str]().union(*_RANKED_LABEL_HEADINGS)
_SPREADSHEET_NUMBER = re.compile(r"^([0-9]+)[.,]0{1,2}$")


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # empty if there is none
    rows: list[Row]
    key: int  # the column that says what each row is about

    @classmethod
    def starting_at(cls, path: Path, rows: list[Row], first: int, key: int) -> Table:
        """The header is the last row before `first` that heads the key column."""
        header = next((row.cells for row in reversed(rows[:first]) if row.cell(key)), [])
        return cls(path, header, rows[first:], key)

    def heading(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def headed(self, headings: Collection[str]) -> list[int]:
        found = (i for i, heading in enumerate(self.header) if match_key(heading) in headings)
        return [column for column in found if column != self.key]

    def values(self, column: int) -> set[str]:
        return {row.cell(column) for row in self.rows}

    def other_columns(self) -> list[int]:
        """Those that hold anything, apart from the key and row numbers."""
        filled = {i for row in self.rows for i, cell in enumerate(row.cells) if cell}
        others = sorted(filled - {self.key})
        # A column with no heading among columns that have one is a row number.
        headed = [i for i in others if self.heading(i)] if len(self.header) > 1 else []
        return headed or others

    def label_column(self, others: Sequence[int]) -> int | None:
        """The one that is headed as the label, or else the only one of `others`."""
        choices = next(filter(None, map(self.headed, _RANKED_LABEL_HEADINGS)), others)
        if len(choices) > 1:
            raise BrittleError(
                f"{self.path} has several columns that could be the class ({self.titles(choices)})."
                " Head the right one, and only that one, 'class'."
            )
        return choices[0] if choices else None

    def titles(self, columns: Iterable[int]) -> str:
        return listing(printable(self.heading(i)) or f"column {i + 1}" for i in columns)


def count_fitting(rows: list[Row], belongs: Callable[[str], bool]) -> Counter[int]:
    """How many different cells of each column belong."""
    distinct = {(i, cell) for row in rows for i, cell in enumerate(row.cells) if cell}
    return Counter(column for column, cell in distinct if belongs(cell))


def find_table(path: Path, rows: list[Row], belongs: Callable[[str], bool]) -> Table | None:
    """Its key is the column that best fits `belongs`, so titles and odd headings do no harm."""
    counts = count_fitting(rows, belongs)
    if not counts:
        return None
    key = max(sorted(counts), key=counts.__getitem__)
    first = next(i for i, row in enumerate(rows) if belongs(row.cell(key)))
    return Table.starting_at(path, rows, first, key)


def plain_label(cell: str) -> str:
    """Spreadsheets turn 3 into 3.0 or 3,00."""
    return printable(_SPREADSHEET_NUMBER.sub(r"\1", cell))


def read_mapping(path: Path, labels: Collection[str]) -> dict[str, str]:
    """For those of the data's `labels` that the file mentions, the model's class."""
    known = {match_key(label): label for label in labels}

    def is_known(cell: str) -> bool:
        return match_key(plain_label(cell)) in known

    text, pairs = read_text(path), []
    if path.suffix.lower() == ".json":
        content = parse_json(path, text, dict)
        pairs = [(key, str(value)) for key, value in content.items() if is_known(key)]
    elif table := find_table(path, split_rows(path, text), is_known):
        rows = [row for row in table.rows if is_known(row.cell(table.key))]
        table = Table(path, table.header, rows, table.key)
        other = table.label_column(table.other_columns())
        pairs = [(row.cell(table.key), "" if other is None else row.cell(other)) for row in rows]
    remedy = "Use two columns: the data's label, then the model's class."
    if not pairs:
        raise BrittleError(f"{path} has none of the data's labels ({listing(labels)}). {remedy}")
    mapping: dict[str, str] = {}
    for key, value in pairs:
        label, name = known[match_key(plain_label(key))], plain_label(value)
        if not name or mapping.setdefault(label, name) != name:
            raise BrittleError(f"{path} does not give {label!r} exactly one class. {remedy}")
    return mapping


def read_classes(path: Path) -> list[str]:
    """One name per line, or a JSON list."""
    text = read_text(path)
    names = parse_json(path, text, list) if path.suffix.lower() == ".json" else text.splitlines()
    return [str(name).strip() for name in names if str(name).strip()]
