"""State whose every tensor has the row as its first axis."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import torch
from torch import Tensor


@dataclass
class Rowwise:
    """Indexing selects the same rows of every field, so dropping finished rows is one line."""

    def __getitem__(self, index: Tensor | slice) -> Self:
        if isinstance(index, Tensor) and not index.dtype.is_signed:
            index = index.nonzero()[:, 0]  # resolve a mask once, not once per field
        values = ((field.name, getattr(self, field.name)) for field in fields(self))
        chosen = {k: v[index] for k, v in values if isinstance(v, Tensor | Rowwise)}
        return replace(self, **chosen)

    def joined(self, others: Sequence[Self]) -> Self:
        """These rows, and then those of `others`."""
        if not others:
            return self
        changes: dict[str, Any] = {}
        for field in fields(self):
            first, *rest = (getattr(part, field.name) for part in (self, *others))
            if isinstance(first, Tensor):
                changes[field.name] = torch.cat([first, *rest])
            elif isinstance(first, Rowwise):
                changes[field.name] = first.joined(rest)
        return replace(self, **changes)

    def __setitem__(self, index: Tensor, rows: Self) -> None:
        for field in fields(self):
            getattr(self, field.name)[index] = getattr(rows, field.name)
