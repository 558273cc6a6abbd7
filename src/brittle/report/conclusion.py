"""What a comparison comes to, in a sentence for each later run."""

from collections.abc import Sequence

from brittle.errors import listing
from brittle.runs.compare import Comparison, Difference

_UNCHANGED = "on unchanged images"


def conclusions(compared: Comparison) -> list[str]:
    words = compared.runs[0].wording
    places = [
        (f"at {words.plain(d.eps)}" if d.eps else _UNCHANGED, d) for d in compared.differences
    ]
    return conclude(compared.names, places)


def conclude(names: Sequence[str], places: Sequence[tuple[str, Difference]]) -> list[str]:
    """`places` holds each difference after the words for where it was measured."""
    return [
        _conclusion(names[0], name, [(where, d) for where, d in places if d.run == name])
        for name in names[1:]
    ]


def _conclusion(first: str, name: str, places: list[tuple[str, Difference]]) -> str:
    better = [(where, d) for where, d in places if d.interval[0] > 0]
    worse = [(where, d) for where, d in places if d.interval[1] < 0]
    if not better and not worse:
        if not any(d.gained or d.lost for _, d in places):
            return f"{name} and {first} get the very same images right wherever they were compared."
        widest = max(abs(end) for _, d in places for end in d.interval)
        return (
            f"These images show no difference between {name} and {first}, though one of up to "
            f"{100 * widest:.0f} points is not ruled out."
        )
    if better and worse:
        return f"{name} is better than {first} {_where(better)}, but worse {_where(worse)}."
    word, other = ("better", "worse") if better else ("worse", "better")
    return f"{name} is {word} than {first} {_where(better or worse)}, and nowhere clearly {other}."


def _where(places: list[tuple[str, Difference]]) -> str:
    ranked = sorted(places, key=lambda place: (place[0] != _UNCHANGED, -abs(place[1].change)))
    return listing((f"{where} ({100 * d.change:+.0f} points)" for where, d in ranked), 3)
