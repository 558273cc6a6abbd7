"""Users' class and file names, kept as plain text wherever they end up."""

import re
import unicodedata

_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """With control characters, which could drive a terminal, spelt out as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def match_key(name: object) -> str:
    """Equal for names that differ only in case, spacing, or how an accent is encoded."""
    return " ".join(
        re.split(r"[\s_-]+", unicodedata.normalize("NFKC", str(name)).casefold())
    ).strip()


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts 'class 2' before 'class 10'."""
    parts = re.split(r"([0-9]+)", unicodedata.normalize("NFC", name))
    return [(int(part), part) if i % 2 else (0, part) for i, part in enumerate(parts)]


def file_name(text: str) -> str:
    """One harmless path component, on any system."""
    name = re.sub(r'[<>:"/\\|?*]', "_", printable(text))[:50].strip(". ") or "_"
    return f"_{name}" if _WINDOWS_DEVICES.fullmatch(name) else name


def spreadsheet_text(text: str) -> str:
    """With a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def counted(count: int, noun: str) -> str:
    """As in "1 image" and "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def flag_of(option: str) -> str:
    """As in "--batch-size" for the keyword `batch_size`."""
    return "--" + option.replace("_", "-")
