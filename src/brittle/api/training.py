"""`brittle.train`."""

from contextlib import ExitStack
from pathlib import Path

import torch

from brittle.api.after_training import steps_after
from brittle.config import ModelOptions, TrainConfig, configured
from brittle.devices import best_device, parse_device
from brittle.files import require_free, writing_to
from brittle.models.isolation import repeatable
from brittle.models.loaders import open_judge
from brittle.models.loaders.saved import CARD, load_weights, read_card
from brittle.models.torch.model import Model
from brittle.paths import shareable
from brittle.progress import Reporter
from brittle.randomness import private_state
from brittle.report import terminal
from brittle.report.training import summary
from brittle.runs.training import Training
from brittle.training.course import Course
from brittle.training.folder import JOB, claim, identity, train_into
from brittle.training.learner import copied
from brittle.training.plan import Plan
from brittle.training.split import Split
from brittle.training.start import open_start
from brittle.workers import Workers


@configured(TrainConfig)
def train(config: TrainConfig) -> Model:
    """Train or harden a classifier on `data`, write it to the folder `out`, and return it.

    `model` is any torch model, of which a copy is fine-tuned; "timm:NAME", which gets a new head;
    or "mlp", "small-cnn" or "cifar-resnet", from scratch. `adversarial="pgd"` with `eps` hardens
    it against an attacker, and `against="blur,jpeg"` against everyday changes. The result's
    `summary` has before and after on held-out images. The same call resumes a stopped job.
    """
    plan, folder, workers = Plan(config), Path(config.out), Workers.join()
    reporter = Reporter(config.progress if workers.leads else False)
    workers.from_leader(lambda: require_free(folder, CARD, JOB))
    place = parse_device(config.device or best_device())
    split = Split.open(config.data, reporter, config.skip_unreadable)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        repeatable(),
        private_state(config.seed, place),
    ):
        start = open_start(plan, split, place)
        course = Course(plan, start, split.unseen(start.model.trained_on), place, workers, reporter)
        course.require_workable()
        for note in (*split.training.notes, *start.model.notes):
            reporter.say(note)
        with ExitStack() as held:  # by the leader, for all workers
            workers.from_leader(lambda: held.enter_context(writing_to(folder, CARD, JOB)))
            job = identity(course)
            if workers.from_leader(lambda: claim(folder, job)):
                reporter.say(f"{folder} already holds this model, finished.")
            else:
                train_into(folder, job, course)
        model = _stored(course, folder).to(place)
    record = Training(**read_card(folder).training)
    shown = summary(start.card.architecture, record, steps_after(course))
    model.summary = terminal.as_text(shown, width=1000)  # for the terminal to fold
    return model


def _stored(course: Course, folder: Path) -> Model:
    origin = course.start.card.origin
    if origin and origin.model is None:  # only the user has its class
        model = load_weights(copied(course.start.model), folder)
        model.name = shareable(folder)
        return model.eval()
    options = ModelOptions(allow_pickle=course.plan.config.allow_pickle)
    loaded = open_judge(folder, options, course.device)
    assert isinstance(loaded, Model)
    return loaded
