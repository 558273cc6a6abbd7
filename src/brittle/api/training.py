"""`brittle.train`."""

from pathlib import Path

import torch

from brittle.api._shared import writing_to
from brittle.attacks import Attack
from brittle.budgets import Budget
from brittle.data.preprocessing import parse_size
from brittle.data.sources import Data
from brittle.files import PathLike, require_free
from brittle.models.loading import load_model
from brittle.models.model import Model, best_device, parse_device
from brittle.models.saved import CARD
from brittle.progress import Reporter
from brittle.randomness import private_state
from brittle.training.corpus import open_split
from brittle.training.hardening import Hardening
from brittle.training.run import JOB, Plan, make_model, train_into
from brittle.workers import Workers


def train(
    data: Data,
    model: str = "timm:resnet18.tv_in1k",
    *,
    out: PathLike,
    fine_tune: bool = False,
    adversarial: str | Attack | None = None,
    norm: str = "linf",
    eps: Budget | None = None,
    size: int | str | tuple[int, int] | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    skip_unreadable: bool = False,
    progress: bool | None = None,
) -> Model:
    """Train a classifier on `data`, write it to the folder `out`, and return it.

    `model` is "timm:NAME", of which only a new head is trained unless `fine_tune` is set, or
    "mlp", "small-cnn" or "cifar-resnet", from scratch. `adversarial="pgd"` or `"fgsm"` with
    `eps` trains every weight on attacked images. The same call resumes a stopped job.
    """
    hardening, sides = (
        Hardening.parse(adversarial, norm, eps),
        None if size is None else parse_size(size),
    )
    plan = Plan(model, fine_tune, hardening, sides, epochs, batch_size, learning_rate, seed)
    folder, workers = Path(out), Workers.join()
    reporter = Reporter(progress if workers.leads else False)
    workers.from_leader(lambda: require_free(folder, CARD, JOB))
    place = parse_device(device or best_device())
    training, held_out, classes = open_split(data, reporter, skip_unreadable)
    for note in training.notes:
        reporter.say(note)
    with torch.inference_mode(False), torch.enable_grad(), private_state(seed, place):
        card, network = make_model(plan, training, classes)
        with writing_to(folder, workers, CARD, JOB):
            train_into(
                folder, plan, card, network.to(place), (training, held_out), workers, reporter
            )
    return load_model(folder).to(place)
