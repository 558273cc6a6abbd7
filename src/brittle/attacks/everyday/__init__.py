"""What `auto` is for an everyday change; see docs/changes.md."""

from brittle.attacks.everyday.base import Everyday
from brittle.attacks.everyday.pose import PoseSearch
from brittle.attacks.everyday.scan import Scan

__all__ = ["Everyday", "PoseSearch", "Scan"]
