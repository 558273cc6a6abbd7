"""What the columns of a list of images say: each image's class, and the part that it is in."""

from collections.abc import Sequence
from dataclasses import dataclass

from brittle.data.parts import ROLE_WORDS, Role, role_of, words
from brittle.data.tables import LABEL_HEADINGS, Table, plain_label
from brittle.data.text import Row
from brittle.errors import BrittleError, listing
from brittle.names import match_key, printable

ID_HEADINGS = frozenset({
    "id", "id code", "image", "image id", "imageid", "img", "img id", "image name", "img name",
    "file", "file name", "filename", "file id", "path", "file path", "filepath", "image path",
})  # fmt: skip
ASIDE_HEADINGS = frozenset({
    "unnamed: 0", "index", "note", "notes", "remark", "remarks", "comment", "comments",
    "caption", "width", "height",
})  # fmt: skip
_GEOMETRY_WORDS = frozenset({
    "x", "y", "z", "w", "h", "width", "height", "xmin", "ymin", "xmax", "ymax", "min", "max",
    "roi", "bbox", "left", "top", "right", "bottom",
})  # fmt: skip
_SPLIT_HEADINGS = {"split", "partition"}
_LIKELY_SPLIT_HEADINGS = {"set", "subset", "data set", "dataset", "usage", "phase", "fold"}
# The part of a row that says no, and of one that says yes.
_FLAG_HEADINGS: dict[str, tuple[Role, Role]] = {
    **dict.fromkeys(("is valid", "is val", "is validation"), ("train", "validation")),
    **dict.fromkeys(("is train", "is training", "is training image"), ("test", "train")),
    "is test": ("train", "test"),
}
_FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}


@dataclass(frozen=True)
class Labels:
    """One column that holds the class, a one-hot column for each class, or no columns."""

    table: Table
    columns: Sequence[int]
    is_one_hot: bool = False

    @property
    def classes(self) -> list[str]:
        return [self._class(column) for column in self.columns] if self.is_one_hot else []

    def of(self, row: Row) -> str:
        """Empty if the row has none."""
        if self.columns and not self.is_one_hot:
            return plain_label(row.cell(self.columns[0]))
        marked = [self._class(column) for column in self.columns if _flag(row.cell(column))]
        if len(marked) > 1:
            raise BrittleError(
                f"{self.table.path} is multi-label: line {row.line} marks {listing(marked)}. "
                "Give each image one class, or head the column to use 'class'."
            )
        return marked[0] if marked else ""

    def _class(self, column: int) -> str:
        return printable(self.table.heading(column)) or str(column - self.columns[0])


def find_labels(table: Table) -> Labels:
    bookkeeping = table.headed(ID_HEADINGS | ASIDE_HEADINGS)
    split = _split_column(table)
    columns = [i for i in table.other_columns() if i != split]
    others = [i for i in columns if i not in bookkeeping]
    # A class may be called anything, `label` and `note` included.
    is_roboflow = table.path.name == "_classes.csv" and _are_flags(table, columns)
    if is_roboflow or _have_one_mark(table, columns):
        return Labels(table, columns, is_one_hot=True)
    is_undecided = len(others) > 1 and not table.headed(LABEL_HEADINGS)
    if _have_one_mark(table, others) or (is_undecided and _are_flags(table, others)):
        return Labels(table, others, is_one_hot=True)
    # Alone, even `y` is the label. Beside other columns it may be a coordinate.
    geometry = [i for i in others if _is_geometry(table, i)]
    if len(geometry) > 1 and geometry != others:
        others = [i for i in others if i not in geometry]
    column = table.label_column(_without_box(table, others))
    return Labels(table, [] if column is None else [column])


def _are_flags(table: Table, columns: Sequence[int]) -> bool:
    return all(_flag(value) is not None for column in columns for value in table.values(column))


def _have_one_mark(table: Table, columns: Sequence[int]) -> bool:
    """Two columns may do so by chance, as a label of 0 or 1 beside a flag."""
    marks = (sum(bool(_flag(row.cell(column))) for column in columns) for row in table.rows)
    return len(columns) > 2 and _are_flags(table, columns) and all(count == 1 for count in marks)


def _flag(cell: str) -> bool | None:
    return _FLAGS[cell] if cell in _FLAGS else _FLAGS.get(plain_label(cell).lower())


def _is_geometry(table: Table, column: int) -> bool:
    heading = words(table.heading(column))
    return bool(heading) and _GEOMETRY_WORDS.issuperset(heading)


def _without_box(table: Table, columns: list[int]) -> list[int]:
    """With no header, a name and then four numbers are a class and its box (Tiny ImageNet)."""
    if table.header or len(columns) != 5:
        return columns
    are_numbers = [all(map(str.isdecimal, table.values(column))) for column in columns]
    return columns[:1] if are_numbers == [False, True, True, True, True] else columns


def _split_column(table: Table) -> int | None:
    """Known by its heading, or by holding nothing but the names of parts."""
    if headed := table.headed(_SPLIT_HEADINGS | _FLAG_HEADINGS.keys()):
        return headed[0]
    labels = table.headed(LABEL_HEADINGS)
    likely = table.headed(_LIKELY_SPLIT_HEADINGS)
    for column in range(len(table.rows[0].cells)):
        if column == table.key or column in labels:
            continue
        values = table.values(column)
        named = [value.lower() in ROLE_WORDS for value in values]
        # One word in the only column divides nothing: it is a class, such as `valid`.
        is_class = len(values) == 1 and table.other_columns() == [column]
        if (column in likely and any(named)) or (all(named) and not is_class):
            return column
    return None


def rows_by_role(table: Table) -> dict[Role, list[Row]]:
    """By the table's own split, if it has one."""
    column = _split_column(table)
    if column is None:
        return {"all": table.rows}
    roles = {value: _role(table.heading(column), value) for value in table.values(column)}
    found: dict[Role, list[Row]] = {}
    for row in table.rows:
        if (role := roles[row.cell(column)]) == "all":
            raise BrittleError(
                f"{table.path}, line {row.line}: {row.cell(column)!r} under "
                f"{table.titles([column])} names no part. Write train, val or test, or rename "
                "the column to use every row."
            )
        found.setdefault(role, []).append(row)
    return found


def _role(heading: str, cell: str) -> Role:
    if sides := _FLAG_HEADINGS.get(match_key(heading)):
        return "all" if (flag := _flag(cell)) is None else sides[flag]
    return role_of(cell)
