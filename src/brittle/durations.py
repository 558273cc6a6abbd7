"""Lengths of time as people type them."""

import math
import re
from datetime import timedelta

from brittle.errors import BrittleError

Duration = float | str | timedelta

_SECONDS_IN = {
    **dict.fromkeys(["ms"], 0.001),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_TERM = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z]+)\s*")


def parse_duration(duration: Duration) -> float:
    """Seconds, from 90, "90s", "2 min" or "1h30m"."""
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else _read(str(duration))
    if not 0 < seconds < math.inf:
        raise BrittleError(
            f"Cannot use {duration!r} as a time limit. Give a time above zero, as in 90s, 2m "
            "or 1h30m."
        )
    return seconds


def _read(text: str) -> float:
    """NaN for anything that is not a time."""
    text = text.strip().lower()
    try:
        return float(text)
    except ValueError:
        if _TERM.sub("", text):
            return math.nan
    terms = _TERM.findall(text)
    return sum(float(number) * _SECONDS_IN.get(unit, math.nan) for number, unit in terms)
