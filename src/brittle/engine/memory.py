"""What several runs on one model and the same images need to work out only once."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_MOST_BYTES = 2**29


class Memory:
    """One row for each key, for as many as fit."""

    def __init__(self) -> None:
        self._rows: dict[int, Tensor] = {}

    def recall(self, keys: Sequence[int], work: Callable[[list[int]], Tensor]) -> Tensor:
        """`work` gives the rows at some places among `keys`."""
        missing = [place for place, key in enumerate(keys) if key not in self._rows]
        fresh = dict(zip(missing, work(missing), strict=True)) if missing else {}
        rows = [
            fresh[place] if place in fresh else self._rows[key] for place, key in enumerate(keys)
        ]
        for place, row in fresh.items():
            if len(self._rows) * row.nbytes < _MOST_BYTES:
                self._rows[keys[place]] = row.clone()
        return torch.stack(rows)
