"""Examples as PNG files, each of which has been decoded again and has still fooled the model."""

import io
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
import torch
from torch import Tensor

from brittle.attacks.eight_bit import ROUNDING_TRIES, round_by_queries, search_eight_bit
from brittle.attacks.oracle import Oracle, Rows
from brittle.data.decode import decode, encode_png, fits_a_file
from brittle.data.preprocessing import to_levels
from brittle.engine.job import Clean, Job
from brittle.engine.verifier import draws_for_a_verdict, verify
from brittle.errors import BrittleError
from brittle.files import write_whole
from brittle.names import file_name
from brittle.runs.curves import Tally, at_most
from brittle.runs.schema import ImageRecord, SavedFile
from brittle.threats import Ball, Linf
from brittle.threats.changes import Change


def require_savable(job: Job) -> None:
    shape = job.scorer.shape
    if not fits_a_file(shape):
        raise BrittleError(f"Inputs of shape {list(shape)} cannot be saved as PNG files.")
    if not isinstance(job.threat, Ball | Change):
        raise BrittleError("--save-images needs a norm or a change. Here, use --keep-examples.")


def save_examples(
    job: Job, clean: Clean, positions: Sequence[int], images: list[ImageRecord], closest: Tensor
) -> None:
    """Give each broken image a file within the smallest budget that it was broken at."""
    tally, ball = Tally(images, job.settings), job.threat
    if isinstance(ball, Ball):
        rows, x = _in_eight_bits(job, clean, images, closest)
    else:  # the file is the changed image, whose size in any norm is beside the point
        is_broken = [tally.closest(image) is not None for image in images]
        rows = clean.rows[torch.tensor(is_broken)].at(torch.inf)
        ball, x = Linf().within(job.model.bounds), ball.render(rows.origin, closest[rows.image])
    if not len(rows):
        return
    encoded = [_png(job, pixels) for pixels in x]
    decoded = torch.stack([to_levels(decode(io.BytesIO(content))) for content in encoded])
    if clean.purse:
        clean.purse.pay(rows.image, draws_for_a_verdict(job.scorer))
    judged = verify(job.scorer, ball, rows, ball.from_levels(decoded).flatten(1).to(x))
    for row in judged.success.nonzero()[:, 0].tolist():
        image = int(rows.image[row])
        name = _relative_path(job, positions[image], images[image])
        original = _write_original(job, f"originals/{name}", rows.origin[row])
        write_whole(job.folder / "images" / name, encoded[row])
        change = None if ball is job.threat else tally.closest(images[image])
        images[image].file = SavedFile(
            path=f"images/{name}",
            original=original,
            distance=change.distance if change else float(judged.distance[row]),
            parameters=change.parameters if change else None,
            predicted=int(judged.predicted[row]),
            confidence=float(judged.confidence[row]),
        )


def _in_eight_bits(
    job: Job, clean: Clean, images: list[ImageRecord], closest: Tensor
) -> tuple[Rows, Tensor]:
    ball, tally = job.threat, Tally(images, job.settings)
    assert isinstance(ball, Ball)
    may_grow = job.budgets is None or not job.attacks[tally.attacks[0]].bounded
    found = [example.distance if example else torch.inf for example in map(tally.closest, images)]
    if job.budgets and not may_grow:
        found = [next((eps for eps in job.budgets if d <= at_most(eps)), torch.inf) for d in found]
    rows = clean.rows.at(clean.rows.eps.new_tensor(found))
    rows = rows[rows.eps.isfinite()]
    if job.sources and not job.cap:  # a search would use the judged model, which transfer must not
        x = ball.to_eight_bit(rows.origin, closest[rows.image], rows.eps)
        return rows.at(torch.inf) if may_grow else rows, x
    if clean.purse:
        clean.purse.limit.copy_(clean.purse.spent + ROUNDING_TRIES * job.scorer.draws)
        oracle, search = job.oracle(clean), round_by_queries
    else:
        oracle = Oracle(job.guide, ball, clean.rows, cushion=job.guide.jitter)
        search = search_eight_bit
    search(oracle, rows, closest[rows.image], may_grow=may_grow)
    rows = rows[oracle.best.distance[rows.image].isfinite()]
    x = oracle.best.x[rows.image]
    return rows.at(torch.inf) if may_grow else rows, x


def _png(job: Job, pixels: Tensor) -> bytes:
    return encode_png(job.threat.to_levels(pixels).view(job.scorer.shape), is_model_input=True)


def _write_original(job: Job, path: str, origin: Tensor) -> str:
    """As an array, if it does not lie on the 8-bit levels."""
    if torch.equal(job.threat.from_levels(job.threat.to_levels(origin).round()), origin):
        write_whole(job.folder / path, _png(job, origin))
        return path
    np.save(buffer := io.BytesIO(), origin.view(job.scorer.shape).cpu().numpy())
    write_whole(job.folder / (path := path.removesuffix(".png") + ".npy"), buffer.getvalue())
    return path


def _relative_path(job: Job, position: int, image: ImageRecord) -> str:
    """In a folder for its true class, so that the saved files are DATA again."""
    name = job.classes.short_names[image.label]
    is_usable = name == file_name(name) and job.classes.short_names.count(name) == 1
    stem = file_name(PurePosixPath(image.name).stem)
    return f"{name if is_usable else image.label}/{position:05d}-{stem}.png"
