"""Users' text in a drawn picture, which unlike a page has only this machine's fonts."""

from collections.abc import Iterable
from functools import cache

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

_USUAL = "DejaVu Sans"
NO_FONT = "No font on this machine has some of the names' letters, so numbers stand in for them."


def families_for(texts: Iterable[str]) -> list[str]:
    """The usual font, and others for the letters that it lacks."""
    others = {_family_with(letter) for text in texts for letter in text}
    return [_USUAL, *sorted(family for family in others if family and family != _USUAL)]


def drawable(text: str, stand_in: str) -> str:
    return text if all(map(_family_with, text)) else stand_in


@cache
def _family_with(letter: str) -> str | None:
    if letter.isspace() or _has(findfont(FontProperties(family=[_USUAL])), letter):
        return _USUAL
    # Matplotlib's last resort has a box for every letter.
    fonts = (font for font in fontManager.ttflist if not font.name.startswith("Last Resort"))
    return next((font.name for font in fonts if _has(font.fname, letter)), None)


def _has(file: str, letter: str) -> bool:
    try:
        return bool(get_font(file).get_char_index(ord(letter)))
    except OSError, RuntimeError:  # it has gone since Matplotlib listed it
        return False
