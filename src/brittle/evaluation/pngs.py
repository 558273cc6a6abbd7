"""Examples as PNG files, each of which has been decoded again and has still fooled the model."""

import io
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from brittle.attacks.grid import search_grid
from brittle.attacks.oracle import Oracle, Rows
from brittle.data.decode import decode, encode_png
from brittle.data.labels import Classes
from brittle.data.preprocessing import to_levels
from brittle.evaluation.survey import Survey
from brittle.evaluation.verifier import judge
from brittle.files import write_whole
from brittle.models.classifier import Classifier
from brittle.names import file_name
from brittle.results.curves import Tally, at_most
from brittle.results.schema import ImageRecord, SavedFile
from brittle.threats import Threat

if TYPE_CHECKING:
    from brittle.evaluation.job import Job


def save_examples(
    job: "Job",
    clean: Survey,
    examples: Tensor,
    records: Sequence[ImageRecord],
    numbers: Sequence[int],
    folder: Path,
) -> None:
    """Give each broken image a file within the smallest budget that it was broken at."""
    bench, tally = job.bench, Tally(records, job.settings)
    may_grow = job.settings.eps is None or not job.attacks[tally.attacks[0]].bounded
    found = [example.distance if example else torch.inf for example in map(tally.closest, records)]
    if not may_grow:
        budgets = job.settings.eps or []
        found = [next((eps for eps in budgets if d <= at_most(eps)), torch.inf) for d in found]
    rows = clean.rows.at(clean.rows.eps.new_tensor(found))
    rows = rows[rows.eps.isfinite()]
    oracle = Oracle(bench.fast, bench.threat, clean.rows, cushion=bench.fast.jitter)
    x = bench.threat.onto_grid(rows.origin, examples[rows.image], rows.eps)
    if bench.source is None:  # a search would use the judged model, which transfer must not
        search_grid(oracle, rows, examples[rows.image], may_grow=may_grow)
        rows = rows[oracle.best.distance[rows.image].isfinite()]
        x = oracle.best.x[rows.image]
    if may_grow:
        rows = rows.at(torch.inf)
    images = rows.image.tolist()
    names = [_relative_path(numbers[i], records[i], job.subject.classes) for i in images]
    paths = [f"images/{name}" for name in names]
    files = write_verified(bench.trusted, bench.threat, rows, x, folder, paths, names, True)
    for image, file in zip(images, files, strict=True):
        records[image].file = file


def write_verified(
    classifier: Classifier,
    threat: Threat,
    rows: Rows,
    x: Tensor,
    folder: Path,
    paths: Sequence[str],
    original_names: Sequence[str],
    is_model_input: bool,
) -> list[SavedFile | None]:
    """Write those that still meet the goal once encoded and decoded, and their originals."""
    if not len(rows):
        return []

    def png(pixels: Tensor) -> bytes:
        levels = threat.to_levels(pixels).view(classifier.shape)
        return encode_png(levels, is_model_input=is_model_input)

    encoded = [png(pixels) for pixels in x]
    decoded = torch.stack([to_levels(decode(io.BytesIO(content))) for content in encoded])
    verdict = judge(classifier, threat, rows, threat.from_levels(decoded).flatten(1).to(x))
    files: list[SavedFile | None] = [None] * len(rows)
    for i in verdict.success.nonzero()[:, 0].tolist():
        origin, original = rows.origin[i], f"originals/{original_names[i]}"
        if torch.equal(threat.from_levels(threat.to_levels(origin).round()), origin):
            write_whole(folder / original, png(origin))
        else:
            original, buffer = original.removesuffix(".png") + ".npy", io.BytesIO()
            np.save(buffer, origin.view(classifier.shape).cpu().numpy())
            write_whole(folder / original, buffer.getvalue())
        write_whole(folder / paths[i], encoded[i])
        files[i] = SavedFile(
            path=paths[i],
            original=original,
            distance=float(verdict.distance[i]),
            predicted=int(verdict.predicted[i]),
            confidence=float(verdict.confidence[i]),
        )
    return files


def _relative_path(number: int, record: ImageRecord, classes: Classes) -> str:
    """In a folder for its true class, so that the saved files are DATA again."""
    name = classes.short_names[record.label]
    is_usable = name == file_name(name) and classes.short_names.count(name) == 1
    stem = file_name(PurePosixPath(record.name).stem)
    return f"{name if is_usable else record.label}/{number:05d}-{stem}.png"
