"""What `brittle.compare(table=...)` hands back."""

from dataclasses import dataclass
from pathlib import Path

from brittle.errors import unknown
from brittle.files import PathLike, require_free, write_whole
from brittle.report.overview import ENDINGS, FORMATS
from brittle.runs.overview import Overview


def parse_format(name: str) -> str:
    by_ending = {ending: kind for kind, ending in ENDINGS.items()}
    if (kind := by_ending.get(name.lower(), name.lower())) not in FORMATS:
        raise unknown("table format", name, FORMATS)
    return kind


@dataclass(frozen=True, repr=False)
class Table:
    """Its `str` is the table, in the format that was asked for."""

    overview: Overview
    format: str

    def report(self, folder: PathLike) -> Path:
        """Write it in all three formats. Returns the file that has its own."""
        files = {kind: Path(folder, f"table.{ending}") for kind, ending in ENDINGS.items()}
        require_free(Path(folder), files["markdown"].name)
        for kind, path in files.items():
            mark = "\ufeff" * (kind == "csv")  # which tells a spreadsheet that this is UTF-8
            write_whole(path, mark + FORMATS[kind](self.overview))
        return files[self.format]

    def __repr__(self) -> str:
        return FORMATS[self.format](self.overview)
