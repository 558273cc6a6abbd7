"""`brittle.attack_photos`, the library's side of `brittle attack`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from brittle.api.evaluation import run_and_report
from brittle.api.result import Result
from brittle.attacks.photo import AutoOnPhoto
from brittle.config import Config, PhotoConfig, configured
from brittle.data.decode import encode_png
from brittle.data.preprocessing import to_levels
from brittle.data.samples import Samples
from brittle.data.sources import open_data
from brittle.engine.job import Clean, Job
from brittle.engine.opening import open_job
from brittle.engine.stages import Stages
from brittle.errors import BrittleError
from brittle.files import require_free, write_whole, writing_to
from brittle.invocation import describe_call
from brittle.names import file_name
from brittle.progress import Reporter
from brittle.report.panels import write_photo_panels
from brittle.runs.schema import ImageRecord, Picture, Run, SavedFile
from brittle.runs.store import Pixels, Shown, write_gallery
from brittle.threats import make_ball
from brittle.threats.photo import Photograph

_MOST_PIXELS = 50_000_000


@configured(PhotoConfig)
def attack_photos(config: PhotoConfig) -> Result:
    """Find the smallest change to each photograph that changes the prediction, and save it.

    The PNG files in `out` keep each photograph's size, and fool the model after its own resize
    and crop. No labels are needed.
    """
    folder, reporter = Path(config.out), Reporter(config.progress)
    threat, attack = Photograph(make_ball(config.norm)), AutoOnPhoto(config.effort, config.seed)
    require_free(folder)
    photos = open_data(config.photos).checked(reporter)
    photos = replace(photos, items=[item._replace(label=None) for item in photos.items])
    _require_manageable(photos)
    names, shown = _file_names(photos), list[Shown]()

    def save(job: Job, _: Clean, at: list[int], images: list[ImageRecord], best: Tensor) -> None:
        position, image = at[0], images[0]  # photographs come one at a time
        name = names[position]
        if (example := image.outcomes[0].example) is None:
            return
        assert isinstance(job.threat, Photograph)
        original, attacked = job.threat.photo, job.threat.painted(best[0])
        write_whole(folder / "originals" / name, encode_png(to_levels(original)))
        write_whole(folder / name, encode_png(to_levels(attacked)))  # the very pixels verified
        image.file = SavedFile(path=name, original=f"originals/{name}", **example.model_dump())
        picture = Picture(image=position, eps=example.distance, success=True, **dict(example))
        shown.append(Shown(picture, _thinned(original), _thinned(attacked)))

    def add_panels(job: Job, run: Run) -> None:
        write_gallery(folder, run, sorted(shown, key=lambda item: item.picture.image))
        for item in shown:
            write_photo_panels(folder, run, item)

    on_photos = Config.like(
        config, data=photos, threat=threat, attack=attack, save_images=True, keep_examples=False
    )
    with open_job(on_photos, folder, reporter) as job, writing_to(folder):
        stages = Stages("attack", after=[add_panels], save=save)
        return run_and_report(job, stages, describe_call("attack_photos", config))


def _require_manageable(photos: Samples) -> None:
    for item in photos.items:
        ((_, height, width),) = photos.reader.shapes([item.key])
        if height * width > _MOST_PIXELS:
            raise BrittleError(
                f"{item.name} has {height * width:,} pixels, and `attack` takes up to "
                f"{_MOST_PIXELS:,}. Scale it down first."
            )


def _file_names(photos: Samples) -> list[str]:
    stems = [file_name(Path(item.name).stem) for item in photos.items]
    uses = Counter(stem.casefold() for stem in stems)
    return [
        f"{number}-{stem}.png" if uses[stem.casefold()] > 1 else f"{stem}.png"
        for number, stem in enumerate(stems, 1)
    ]


def _thinned(picture: Image.Image) -> Pixels:
    """Every n-th pixel, which is enough for the report and does not average the change away."""
    stride = 1 + max(picture.size) // 1024
    return np.atleast_3d(np.asarray(picture))[::stride, ::stride].astype(np.float32) / 255
