"""Reading a list of images: a CSV, JSON lines, or `path label` lines."""

import re
from dataclasses import replace
from pathlib import Path

from brittle.data.columns import ASIDE_HEADINGS, ID_HEADINGS
from brittle.data.decode import ENDINGS
from brittle.data.finder import Finder
from brittle.data.folders import is_image
from brittle.data.tables import LABEL_HEADINGS, Table, count_fitting, find_table
from brittle.data.text import Row, json_rows, read_text, split_rows
from brittle.errors import BrittleError
from brittle.names import match_key

LIST_ENDINGS = (".csv", ".tsv", ".txt", ".jsonl")
_ANY_ENDING = "|".join(map(re.escape, sorted(ENDINGS)))
# The path may hold spaces if it has an ending, which shows where it stops.
_PATH_THEN_LABEL = re.compile(rf'"?(.+?(?:{_ANY_ENDING})|\S+?)"?\s+(.+)', re.IGNORECASE)
_HEADINGS = ID_HEADINGS | LABEL_HEADINGS


def read_image_list(path: Path, finder: Finder) -> Table | None:
    """Its key column names the images. None if no column does."""
    text = read_text(path)
    rows = json_rows(path, text) if path.suffix.lower() == ".jsonl" else split_rows(path, text)
    table = find_table(path, rows, is_image)
    if table is None:
        spaced = _spaced_rows(text)
        table = (
            find_table(path, spaced, is_image)
            or _find_ids(path, rows, finder)
            or _find_ids(path, spaced, finder)
        )
    if table is None or not table.rows:
        return None
    # A mask's or a web address's column fits just as well as the image's.
    if match_key(table.heading(table.key)) not in ID_HEADINGS:
        first = table.rows[0]
        headed = (i for i in table.headed(ID_HEADINGS) if is_image(first.cell(i)))
        table = replace(table, key=next(headed, table.key))
    is_list = all(len(row.cells) == 1 for row in table.rows)

    def is_entry(row: Row) -> bool:
        name = row.cell(table.key)
        if row.cells == table.header:
            return False
        if is_image(name) or not _is_remark(row):
            return True
        # An id with no label beside it is a gap in the labels, not a remark.
        is_id = not is_image(table.rows[0].cell(table.key))
        return is_id and (bool(finder.matches(name)) or (is_list and " " not in name))

    return replace(table, rows=[row for row in table.rows if is_entry(row)])


def _spaced_rows(text: str) -> list[Row]:
    rows = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if match := _PATH_THEN_LABEL.fullmatch(line):
            first, *rest = match[2].split()
            # A class's name may hold spaces, but numbers after it are further columns.
            are_columns = all(word.isdecimal() for word in rest)
            is_name = len(rest) == 1 and not first.isdecimal()
            cells = [first, *rest] if are_columns and not is_name else [match[2]]
            rows.append(Row(number, [match[1], *cells]))
        elif line:
            rows.append(Row(number, [line]))
    return rows


def _find_ids(path: Path, rows: list[Row], finder: Finder) -> Table | None:
    """Where names have no endings, the key is the column that matches the files nearby."""
    counts = count_fitting(rows, lambda cell: bool(finder.matches(cell)))
    columns = sorted(counts)
    start = next((i for i, row in enumerate(rows[:50]) if _is_header(row)), None)
    if start is not None:
        columns = _headed_as_ids(rows[start], columns)
    if not columns:
        return None
    key = max(columns, key=counts.__getitem__)
    first = _first_id(rows, key, finder) if start is None else start + 1
    table = Table.starting_at(path, rows, first, key)
    for other in columns:
        is_rival = counts[other] == counts[key]
        if is_rival and any(row.cell(other) != row.cell(key) for row in table.rows):
            raise BrittleError(
                f"{path} has several columns that could name the images "
                f"({table.titles([key, other])}). Head the right one, and only that one, 'image'."
            )
    return table


def _is_header(row: Row) -> bool:
    return any(match_key(cell) in _HEADINGS for cell in row.cells)


def _headed_as_ids(header: Row, columns: list[int]) -> list[int]:
    """Where files are numbered, row numbers and class numbers match some of them too."""
    headings = {i: match_key(header.cell(i)) for i in columns if header.cell(i)}
    known = [i for i, heading in headings.items() if heading in ID_HEADINGS]
    return known or [i for i in headings if headings[i] not in _HEADINGS | ASIDE_HEADINGS]


def _first_id(rows: list[Row], key: int, finder: Finder) -> int:
    first = next(i for i, row in enumerate(rows) if finder.matches(row.cell(key)))
    # The first images may be missing. Their rows, unlike a header, have digits in the id.
    while first and re.search(r"\d", rows[first - 1].cell(key)) and not _is_remark(rows[first - 1]):
        first -= 1
    return first


def _is_remark(row: Row) -> bool:
    filled = [cell for cell in row.cells if cell]
    return len(filled) <= 1 or filled[0].startswith("#") or match_key(filled[0]) == "total"
