"""A job whose every image reaches the model through the steps of `through=`."""

from dataclasses import replace
from functools import partial

from brittle.data.decode import fits_a_file
from brittle.engine.job import Job
from brittle.errors import BrittleError
from brittle.models.preflight import Inside
from brittle.models.scorer import Scorer
from brittle.threats.upload import Upload


def obstacle(shape: tuple[int, ...]) -> str | None:
    if fits_a_file(shape):
        return None
    return f"An input of shape {list(shape)} cannot be an image file."


def behind_upload(job: Job, upload: Upload) -> Job:
    if reason := obstacle(job.scorer.shape):
        raise BrittleError(f"{reason} Leave --through out.")

    def behind[S: Scorer](scorer: S) -> S:
        return scorer.behind(partial(upload, bounds=job.model.bounds), scorer.shape)

    def look_inside() -> Inside:
        inside = job.look_inside()
        return inside._replace(guides=tuple((name, behind(guide)) for name, guide in inside.guides))

    return replace(
        job,
        upload=upload,
        known_logits=None,
        scorer=behind(job.scorer),
        guide=behind(job.guide),
        own_guide=behind(job.own_guide),
        crafting_guide=behind(job.crafting_guide),
        look_inside=look_inside,
        coarse=job.coarse and behind(job.coarse),
        notes=[*job.notes, f"Every image, unchanged ones too, went through {upload} first."],
    )
