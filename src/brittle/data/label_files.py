"""Tables of labels that lie in a folder, beside its images or above them."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from brittle.data.finder import Finder
from brittle.data.folders import images_in
from brittle.data.image_lists import LIST_ENDINGS, read_image_list
from brittle.data.listed_parts import table_parts
from brittle.data.parts import Part, Parts, Role, words
from brittle.data.readers import FileReader
from brittle.data.samples import Samples
from brittle.data.tables import Table
from brittle.errors import BrittleError, listing
from brittle.names import printable
from brittle.paths import shareable

# Such a table has the form of labels, but holds placeholders or a model's answers.
_NOT_THE_TRUTH = {"submission", "samplesubmission", "prediction", "predictions", "preds"}


def parts_from_tables(
    folder: Path, files: list[Path], role: Role, split: dict[Role, Path], bare: dict[Role, Path]
) -> tuple[Parts, set[Path]]:
    """The parts that tables among `files` give labels to, and the tables that do so.

    `folder` has this `role`, and is divided into `split`. The `bare` folders lack labels.
    """
    finder = Finder(folder)
    tables = _tables_about(finder, files, bare) if bare else []
    parts: Parts = {}
    sources: dict[Role, Path] = {}
    for table in tables:
        found = table_parts(table, finder, split)
        if not any(part.labelled for part in found.values()):
            continue
        for own_role, part in found.items():
            own_role = role if own_role == "all" else own_role
            if sources.setdefault(own_role, table.path) != table.path:
                raise BrittleError(
                    f"Both {sources[own_role].name} and {table.path.name} hold labels for the "
                    f"images in {folder}. Give the right one as DATA."
                )
            # Where one folder is divided up, its other images are in the other parts.
            is_whole = len(tables) == len(found) == 1 or split.keys() >= found.keys()
            within = bare.get(own_role, bare.get(role)) if is_whole else None
            parts[own_role] = replace(part, open=partial(_open_beside, part, folder, within))
    return parts, set(sources.values())


def _tables_about(finder: Finder, files: list[Path], bare: dict[Role, Path]) -> list[Table]:
    """The tables among `files` that list images in the `bare` folders."""
    insides = [folder.relative_to(finder.folder).as_posix() for folder in bare.values()]
    prefixes = tuple("" if inside == "." else f"{inside}/" for inside in insides)
    tables = []
    for file in files:
        ending = file.suffix.lower()
        if ending not in LIST_ENDINGS or _NOT_THE_TRUTH.intersection(words(file.stem)):
            continue
        if not file.is_file() or (ending == ".txt" and finder.matches(file.stem)):
            continue  # one image's caption or boxes
        try:
            table = read_image_list(file, finder)
        except BrittleError:
            if ending == ".txt":  # most are not tables at all
                continue
            raise
        if table and _lists_images_in(table, finder, prefixes):
            tables.append(table)
    return tables


def _lists_images_in(table: Table, finder: Finder, prefixes: tuple[str, ...]) -> bool:
    names = (row.cell(table.key).replace("\\", "/").rpartition("/")[2] for row in table.rows)
    found = (any(path.startswith(prefixes) for path in finder.matches(name)) for name in names)
    if table.path.suffix.lower() != ".txt":
        return any(found)
    # A README may well mention an image or two.
    return sum(found) > max(1, table.rows[0].line / 2, len(table.rows) / 10)


def _open_beside(part: Part, folder: Path, within: Path | None) -> Samples:
    samples = part.open()
    notes = [f"The labels were read from {samples.name}."]
    if within and isinstance(samples.reader, FileReader):
        named = {path.name for path in samples.reader.paths}
        if left := [path.name for path in images_in(within) if path.name not in named]:
            notes.append(f"Left out, as not listed there: {printable(listing(left, 3))}.")
    name, path = shareable(within or folder), str(folder.resolve())
    return replace(samples, name=name, path=path).noting(*notes)
