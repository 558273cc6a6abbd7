"""A run's kept examples: from the journal's order of work into the data's order."""

import shutil
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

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
        chosen, by_part = places[start : start + at_once], defaultdict(list)
        for slot, (_, number, row) in enumerate(chosen):
            by_part[number].append((slot, row))
        block = None
        for number, pairs in by_part.items():
            read = journal.read_examples(parts[number], [row for _, row in pairs]).numpy()
            block = np.empty((len(chosen), *read.shape[1:]), read.dtype) if block is None else block
            block[[slot for slot, _ in pairs]] = read
        assert block is not None
        write_examples(journal.folder, start, block)
