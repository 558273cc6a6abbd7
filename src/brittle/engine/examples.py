"""A run's kept examples: from the journal's order of work into the data's order."""

import shutil
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from brittle.engine.journal import Journal, Part
from brittle.runs.store import EXAMPLES, write_examples


def gather_examples(journal: Journal, parts: Sequence[Part], at_once: int) -> None:
    """No more than `at_once` of them are held at a time."""
    shutil.rmtree(journal.folder / EXAMPLES, ignore_errors=True)  # those of an earlier stop
    places = sorted(
        (position, number, row)
        for number, part in enumerate(parts)
        for row, position in enumerate(part.positions)
    )
    for start in range(0, len(places), at_once):
        chosen, rows = places[start : start + at_once], defaultdict(list)
        for _, number, row in chosen:
            rows[number].append(row)
        examples: dict[tuple[int, int], Tensor] = {}
        for number, some in rows.items():
            read = journal.read_examples(parts[number], some)
            examples |= {(number, row): example for row, example in zip(some, read, strict=True)}
        in_order = torch.stack([examples[number, row] for _, number, row in chosen])
        write_examples(journal.folder, start, in_order.numpy())
