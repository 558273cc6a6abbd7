"""CSV files as people save them: a list of images, a label mapping, a list of classes."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path, PureWindowsPath
from typing import Any

from brittle.data.decode import ENDINGS
from brittle.data.folders import listed
from brittle.data.readers import FileReader
from brittle.data.samples import Samples
from brittle.errors import BrittleError, gist, listing
from brittle.names import match_key, printable

Row = tuple[int, list[str]]  # a line number and its cells
_LABEL_HEADINGS = {"label", "labels", "class", "classes", "category", "target", "y", "class name"}


def open_table(path: Path) -> Samples:
    """The column of paths is known by its content, so titles and odd headings do no harm."""
    column, header, rows = _find_column(path, _names_image)
    if not rows:
        raise BrittleError(f"{path} lists no image files. Give it the columns path and label.")
    body = [
        (line, cells)
        for line, cells in rows
        if cells != header and (_names_image(_cell(cells, column)) or not _is_remark(cells))
    ]
    label_column = _label_column(path, header, body, column)
    found: dict[Path, tuple[str, str | None]] = {}
    for line, cells in body:
        name = _cell(cells, column).replace("\\", "/")
        label = None if label_column is None else _plain_label(_cell(cells, label_column))
        if not name or label == "":
            missing = "label" if name else "path"
            raise BrittleError(f"{path}, line {line} has no {missing}. Fill it in or delete it.")
        file = _locate(path, line, name)
        if (earlier := found.setdefault(file, (name, label))[1]) != label:
            raise BrittleError(
                f"{path}, line {line} labels {name} {label!r}, but an earlier line says "
                f"{earlier!r}. Keep one of them."
            )
    repeats = len(body) - len(found)
    return Samples(
        str(path),
        FileReader(list(found)),
        listed(*zip(*found.values(), strict=True)),
        str(path.resolve()),
        notes=[f"{repeats} repeated rows of {path} were counted once."] if repeats else [],
    )


def read_mapping(path: Path, labels: Collection[str]) -> dict[str, str]:
    """For those of the data's `labels` that the file mentions, the model's class."""
    known = {match_key(label): label for label in labels}

    def is_known(cell: str) -> bool:
        return match_key(_plain_label(cell)) in known

    if path.suffix.lower() == ".json":
        pairs = [(key, str(value)) for key, value in _json(path, dict).items() if is_known(key)]
    else:
        column, header, rows = _find_column(path, is_known)
        rows = [(line, cells) for line, cells in rows if is_known(_cell(cells, column))]
        other = _label_column(path, header, rows, column)
        pairs = [(c[column], "" if other is None else _cell(c, other)) for _, c in rows]
    remedy = "Use two columns: the data's label, then the model's class."
    if not pairs:
        raise BrittleError(f"{path} has none of the data's labels ({listing(labels)}). {remedy}")
    mapping: dict[str, str] = {}
    for key, value in pairs:
        label, name = known[match_key(_plain_label(key))], _plain_label(value)
        if not name or mapping.setdefault(label, name) != name:
            raise BrittleError(f"{path} does not give {label!r} exactly one class. {remedy}")
    return mapping


def read_classes(path: Path) -> list[str]:
    """One name per line, or a JSON list."""
    names = _json(path, list) if path.suffix.lower() == ".json" else _text(path).splitlines()
    return [str(name).strip() for name in names if str(name).strip()]


def _text(path: Path) -> str:
    if not path.is_file():
        raise BrittleError(f"There is no file {path}. Check the path.")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise BrittleError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.")
    return text


def _json(path: Path, kind: type) -> Any:
    try:
        content = json.loads(_text(path))
    except json.JSONDecodeError as error:
        raise BrittleError(f"{path} is not valid JSON ({gist(error)}). Correct it.") from None
    if not isinstance(content, kind):
        raise BrittleError(f"{path} should hold one JSON {'object' if kind is dict else 'list'}.")
    return content


def _find_column(path: Path, belongs: Callable[[str], bool]) -> tuple[int, list[str], list[Row]]:
    """The column whose cells best fit `belongs`, the header, and the rows from its first one on.

    The separator is whichever gives the most such cells, best with others beside them.
    """
    text = _text(path)

    def split(separator: str) -> list[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
        return [(line, cells) for line, cells in rows if any(cells)]

    def fit(rows: list[Row]) -> int:
        return sum(1 + (len(cells) > 1) for _, cells in rows if any(map(belongs, cells)))

    try:
        rows = max(map(split, "\t;,|"), key=fit)
    except csv.Error as error:
        raise BrittleError(f"{path} is not a CSV file ({error}). Check its quotes.") from None
    distinct = {(i, cell) for _, cells in rows for i, cell in enumerate(cells) if belongs(cell)}
    places = Counter(i for i, _ in distinct)
    if not places:
        return 0, [], []
    column = max(sorted(places), key=places.__getitem__)
    first = next(i for i, (_, cells) in enumerate(rows) if belongs(_cell(cells, column)))
    header = next((cells for _, cells in reversed(rows[:first]) if _cell(cells, column)), [])
    return column, header, rows[first:]


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _names_image(cell: str) -> bool:
    return PureWindowsPath(cell).suffix.lower() in ENDINGS


def _is_remark(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return len(filled) == 1 or filled[0].startswith("#") or match_key(filled[0]) == "total"


def _plain_label(cell: str) -> str:
    """Spreadsheets turn 3 into 3.0 or 3,00."""
    return printable(re.sub(r"^([0-9]+)[.,]0{1,2}$", r"\1", cell))


def _label_column(path: Path, header: list[str], body: list[Row], keys: int) -> int | None:
    filled = sorted({i for _, cells in body for i, cell in enumerate(cells) if cell} - {keys})
    named = [i for i, heading in enumerate(header) if match_key(heading) in _LABEL_HEADINGS]
    named = [i for i in named if i != keys]
    # A column with no heading among columns that have one is a row number.
    headed = [i for i in filled if _cell(header, i)] if len(header) > 1 else filled
    choices = named or headed or filled
    if len(choices) > 1:
        headings = listing(_cell(header, i) or f"column {i + 1}" for i in choices)
        raise BrittleError(
            f"{path} has several columns that could be the class ({headings}). "
            "Head the right one, and only that one, 'class'."
        )
    return choices[0] if choices else None


def _locate(table: Path, line: int, name: str) -> Path:
    for base in (table.parent, Path()):
        if (file := base / name).is_file():
            return file
    if not _names_image(name):
        raise BrittleError(f"{table}, line {line}: {name!r} is not an image file. Correct it.")
    return table.parent / name  # reported, or skipped, with the other unreadable files
