"""`brittle.train`."""

from contextlib import ExitStack
from pathlib import Path

import torch

from brittle.config import TrainConfig, configured
from brittle.files import require_free, writing_to
from brittle.models.isolation import best_device, parse_device
from brittle.models.loaders import load_model
from brittle.models.loaders.saved import CARD
from brittle.models.torch.model import Model
from brittle.progress import Reporter
from brittle.randomness import private_state
from brittle.training.corpus import Corpus, open_split
from brittle.training.loop import Trainer
from brittle.training.plan import Plan
from brittle.training.run import JOB, claim, identity, make_model, train_into
from brittle.workers import Workers


@configured(TrainConfig)
def train(config: TrainConfig) -> Model:
    """Train a classifier on `data`, write it to the folder `out`, and return it.

    `model` is "timm:NAME", of which only a new head is trained unless `fine_tune` is set, or
    "mlp", "small-cnn" or "cifar-resnet", from scratch. `adversarial="pgd"` or `"fgsm"` with
    `eps` trains every weight on attacked images. The same call resumes a stopped job.
    """
    plan, folder, workers = Plan(config), Path(config.out), Workers.join()
    reporter = Reporter(config.progress if workers.leads else False)
    workers.from_leader(lambda: require_free(folder, CARD, JOB))
    place = parse_device(config.device or best_device())
    training, held_out, classes = open_split(config.data, reporter, config.skip_unreadable)
    for note in training.notes:
        reporter.say(note)
    with torch.inference_mode(False), torch.enable_grad(), private_state(config.seed, place):
        card, network = make_model(plan, training, classes)
        with ExitStack() as held:  # by the leader, for all workers
            workers.from_leader(lambda: held.enter_context(writing_to(folder, CARD, JOB)))
            job = identity(plan, [training, held_out])
            if workers.from_leader(lambda: claim(folder, job)):
                reporter.say(f"{folder} already holds this model, finished.")
            else:
                seen = Corpus(training, classes, card.preprocessing)
                unseen = Corpus(held_out, classes, card.preprocessing)
                trainer = Trainer(network.to(place), seen, unseen, plan, workers, reporter)
                train_into(folder, job, card, trainer)
    model: Model = load_model(folder).to(place)
    return model
