"""Text files as people save them, to text, rows or JSON."""

import csv
import io
import json
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from brittle.errors import BrittleError, refusing

# The first that fits is used. A few accented names cannot tell code pages apart, so there is one.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# The first wins a tie: a comma is likelier to be part of a name than a tab is.
_SEPARATORS = "\t;,|"
_SNIFFED_LINES = 100


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_text(path: Path) -> str:
    """With every line ending as a line feed."""
    if not path.is_file():
        raise BrittleError(f"There is no file {path}. Check the path.")
    # Lists of file names are not prose, so how "messy" they look may not decide the encoding.
    matches = charset_normalizer.from_path(
        path, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or "\0" in str(match):
        raise BrittleError(
            f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it again as 'CSV UTF-8'."
        )
    return io.StringIO(str(match), newline=None).read()


def split_rows(path: Path, text: str) -> list[Row]:
    """The rows of a CSV file's `text` that are not empty."""
    # Slow to import, and most runs read no table.
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    dialects = [SimpleDialect(separator, '"', "") for separator in _SEPARATORS]
    sample = "".join(islice(filter(str.strip, io.StringIO(text)), _SNIFFED_LINES))
    with refusing(f"{path} is not a CSV file", "Check its quotes.", csv.Error):
        scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
        dialect = max(dialects, key=lambda dialect: scores[dialect].Q or 0)
        reader = csv.reader(io.StringIO(text), dialect.to_csv_dialect(), skipinitialspace=True)
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [row for row in rows if any(row.cells)]


def json_rows(path: Path, text: str) -> list[Row]:
    """One object a line, as a table whose header is their keys."""
    lines = enumerate(text.split("\n"), 1)
    objects = {number: parse_json(path, line, dict) for number, line in lines if line.strip()}
    keys = list(dict.fromkeys(key for item in objects.values() for key in item))
    rows = [
        Row(number, ["" if item.get(key) is None else str(item[key]) for key in keys])
        for number, item in objects.items()
    ]
    return [Row(0, keys), *rows]


def parse_json(path: Path, text: str, kind: type) -> Any:
    with refusing(f"{path} is not valid JSON", "Correct it.", json.JSONDecodeError):
        content = json.loads(text)
    if not isinstance(content, kind):
        raise BrittleError(f"{path} should hold one JSON {'object' if kind is dict else 'list'}.")
    return content
