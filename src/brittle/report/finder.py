"""The images of a run by name: the clean errors, the most fragile, and a list of all."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from brittle.names import natural_key
from brittle.report import story
from brittle.report.pictures import embedded
from brittle.runs.curves import Tally
from brittle.runs.fragility import clean_errors, falls_at, worth_a_portrait
from brittle.runs.schema import Run
from brittle.runs.store import read_portraits

MOST_LISTED = 2000
_MOST_BYTES = 1_200_000  # of portraits


@dataclass(frozen=True)
class Entry:
    name: str
    label: int
    what: str  # became of it
    picture: str | None = None
    changed: str | None = None


@dataclass(frozen=True)
class Finder:
    errors: list[Entry]  # those with a portrait
    error_count: int
    fragile: list[Entry]
    ranking: str  # a sentence on their order
    listed: list[Entry]
    classes: list[tuple[int, str]]


def of_run(run: Run, folder: Path) -> Finder:
    tally, sizes = Tally.of(run), falls_at(run)

    def fate(position: int) -> str:
        image, size = run.images[position], run.wording.plain(sizes[position])
        example = tally.closest(image)
        assert example
        saved = f", saved as {image.file.path}" if image.file else ""
        return f"becomes {run.class_name(example.predicted)} at {size}{saved}"

    return finder(
        run,
        folder,
        {position: fate(position) for position in sizes},
        _ranking(run, [*sizes.values()]),
    )


def finder(run: Run, folder: Path, fragile: Mapping[int, str], ranking: str) -> Finder:
    """`fragile` words what became of each such image, the worst first."""
    errors, portraits, room = clean_errors(run), read_portraits(folder), _MOST_BYTES
    fates = {position: _wrong(run, position) for position in errors} | dict(fragile)

    def entry(position: int, picture: str | None = None, changed: str | None = None) -> Entry:
        image = run.images[position]
        usual = "held" if image.is_eligible else "not attacked"
        return Entry(image.name, image.label, fates.get(position, usual), picture, changed)

    def with_pictures(ranked: list[int]) -> list[Entry]:
        entries, left = [], room
        for position in worth_a_portrait(run, ranked):
            files = [portraits.get(name) for name in (str(position), f"{position}-changed")]
            left -= sum(len(file or b"") for file in files)
            urls = (embedded(file, "webp") if file and left > 0 else None for file in files)
            entries.append(entry(position, *urls))
        return entries

    count = len(run.images) // run.repeats
    order = [*fates, *sorted({*range(count)} - {position % count for position in fates})]
    labels = {image.label: run.class_name(image.label) for image in run.images}
    return Finder(
        errors=with_pictures(errors),
        error_count=len(errors),
        fragile=with_pictures(list(fragile)),
        ranking=ranking,
        listed=[entry(position) for position in order[:MOST_LISTED]],
        classes=sorted(labels.items(), key=lambda item: natural_key(item[1].casefold())),
    )


def _wrong(run: Run, position: int) -> str:
    image = run.images[position]
    if image.predicted is None:
        return "no finite answer when unchanged"
    return f"called {run.class_name(image.predicted)}{story.sure(run, image.confidence)} unchanged"


def _ranking(run: Run, sizes: list[float]) -> str:
    tied = sum(size <= sizes[0] * (1 + 1e-6) for size in sizes)
    if tied < 2:
        return "The smallest change comes first."
    order = (
        "" if run.model.gives_labels else ", so those that the model was least sure of come first"
    )
    remedy = ""
    if run.settings.eps is not None and run.kind == "evaluate":
        flags = "--eps and --pointwise" if run.settings.pointwise else "--eps"
        remedy = f" To rank them by each one's smallest change, run it again without {flags}."
    return f"{tied:,} images tie at {run.wording.plain(sizes[0])}{order}.{remedy}"
