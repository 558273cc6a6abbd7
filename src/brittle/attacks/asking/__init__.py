"""What `auto` is for a model that can only be asked."""

from dataclasses import dataclass
from typing import Any

from brittle.attacks.asking.by_labels import LabelSearch
from brittle.attacks.asking.by_scores import ScoreSearch
from brittle.attacks.asking.oracle import QueryOracle
from brittle.attacks.base import MinimalAttack
from brittle.attacks.oracle import Oracle, Rows

_WORTH_A_START = 8  # queries


@dataclass(frozen=True)
class Asking(MinimalAttack):
    """The smallest change that the queries can buy; see docs/queries.md."""

    name = "auto"
    norms = ("linf", "l2")
    needs_gradient = False

    def minimise(self, oracle: Oracle[Any], rows: Rows) -> None:
        assert isinstance(oracle, QueryOracle)
        if not oracle.aids.gives_labels:
            ScoreSearch(oracle, rows).run()
            rows = rows[(oracle.left(rows) >= _WORTH_A_START) & ~oracle.broken(rows)]
        if len(rows):
            LabelSearch(oracle, rows).run()
