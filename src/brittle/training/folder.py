"""The folder that a training job writes: whose it is, and the model that ends up in it."""

import json
from pathlib import Path
from typing import Any

from brittle.data.decode import digest
from brittle.data.preprocessing import parse_size
from brittle.files import UNFINISHED, require_same_job, write_whole
from brittle.models.loaders.saved import CARD, read_card, save_model
from brittle.training.course import Course

JOB = f"{UNFINISHED}/training.json"


def claim(folder: Path, job: dict[str, Any]) -> bool:
    """Whether `folder` already holds this very model. Another one's is refused."""
    if (folder / CARD).exists():
        require_same_job(folder, read_card(folder).training.get("job", {}), job)
        return True
    if not (_has_progress(folder) and (folder / JOB).exists()):
        write_whole(folder / JOB, json.dumps(job))
    require_same_job(folder, json.loads((folder / JOB).read_bytes()), job)
    return False


def identity(course: Course) -> dict[str, Any]:
    """What has to match for training to resume, as it will read back."""
    plan, start, split = course.plan, course.start, course.split
    config, model = plan.config, start.model
    given = start.is_given and f"{model.digest()} {model.classes!a} {model.bounds} {start.places!a}"
    job = {
        "architecture": start.card.architecture,
        "model": digest(given.encode()) if given else None,
        "hardening": repr(plan.hardening),
        "against": plan.everyday and plan.everyday.names,
        "size": None if config.size is None else parse_size(config.size),
        "data": [split.training.digest(), split.held_out.digest()],
    }
    options = ("fine_tune", "epochs", "batch_size", "learning_rate", "seed")
    return dict(json.loads(json.dumps(job | {name: getattr(config, name) for name in options})))


def train_into(folder: Path, job: dict[str, Any], course: Course) -> None:
    try:
        model, record = course.run(folder / UNFINISHED)
    finally:
        if course.workers.leads and not _has_progress(folder):  # a refusal leaves nothing behind
            (folder / JOB).unlink()
    record.job = job
    card = course.start.card.model_copy(update={"training": record.model_dump(mode="json")})
    model.trained_on |= {item.digest for item in course.split.training.items}
    course.workers.from_leader(lambda: save_model(folder, card, model))


def _has_progress(folder: Path) -> bool:
    return any(path != folder / JOB for path in (folder / UNFINISHED).glob("[!.]*"))
