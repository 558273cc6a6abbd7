"""What `auto` is for a model that can only be asked."""

from dataclasses import dataclass
from typing import Any, ClassVar

from brittle.attacks.asking.by_labels import LabelSearch
from brittle.attacks.asking.by_scores import ScoreSearch
from brittle.attacks.asking.oracle import QueryOracle
from brittle.attacks.base import MinimalAttack
from brittle.attacks.oracle import Oracle, Rows
from brittle.errors import BrittleError

_WORTH_A_START = 8  # queries


@dataclass(frozen=True)
class Asking(MinimalAttack):
    """The smallest change that the queries can buy; see docs/queries.md."""

    name = "auto"
    norms = ("linf", "l2")
    needs_gradient = False
    uses_scores: ClassVar[bool] = True

    def minimise(self, oracle: Oracle[Any], rows: Rows) -> None:
        if not isinstance(oracle, QueryOracle):
            raise BrittleError(f"{self.label} works under a cap on queries. Use `evaluate`.")
        if self.uses_scores and not oracle.aids.gives_labels:
            ScoreSearch(oracle, rows).run()
            rows = rows[(oracle.left(rows) >= _WORTH_A_START) & ~oracle.broken(rows)]
        if len(rows):
            LabelSearch(oracle, rows).run()


@dataclass(frozen=True)
class LabelsOnly(Asking):
    """The search on labels, also where the model gives scores: an attacker who sees only those."""

    name = "label-search"
    uses_scores = False
