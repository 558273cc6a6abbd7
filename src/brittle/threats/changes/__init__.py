"""Everyday changes: what a camera, the light or a web site does to a picture."""

from brittle.errors import unknown
from brittle.names import match_key
from brittle.threats.changes.base import Change
from brittle.threats.changes.damage import Jpeg, Occlusion, SensorNoise
from brittle.threats.changes.framing import Pose, Zoom
from brittle.threats.changes.light import Brighter, ColourCast, Contrast, Darker
from brittle.threats.changes.sharpness import Blur, LowResolution, MotionBlur

__all__ = ["CHANGES", "Change", "Pose", "make_change"]

_KINDS: list[type[Change]] = [
    Blur, MotionBlur, SensorNoise, Jpeg, LowResolution, Darker, Brighter, Contrast, ColourCast,
    Zoom, Occlusion, Pose,
]  # fmt: skip
CHANGES = {kind.name: kind for kind in _KINDS}
_SPELLINGS = {"color-cast": ColourCast, "jpg": Jpeg}


def make_change(name: str) -> Change:
    kind = (CHANGES | _SPELLINGS).get(match_key(name).replace(" ", "-"))
    if kind is None:
        raise unknown("change", name, CHANGES)
    return kind()
