"""`brittle.verify`: a second look at files on disk."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from brittle.api.checked import Checked
from brittle.api.loading import load
from brittle.api.result import load_run
from brittle.budgets import NORMS
from brittle.config import ModelConfig, VerifyConfig, configured
from brittle.data.labels import Classes
from brittle.data.samples import in_range
from brittle.data.sources import open_data
from brittle.engine.recheck import Checker, FileCheck
from brittle.engine.whereabouts import recall
from brittle.errors import BrittleError
from brittle.models.answers import Expected
from brittle.models.isolation import isolated
from brittle.models.judge import Judge
from brittle.models.loaders import open_judge
from brittle.models.preflight import Trial
from brittle.models.scorer import Scorer
from brittle.progress import Reporter
from brittle.randomness import uniform
from brittle.runs.check.card import ROWS
from brittle.runs.schema import Run
from brittle.threats import make_ball
from brittle.threats.upload import Upload


@dataclass(frozen=True)
class Verification:
    files: list[FileCheck]
    same_model: bool  # whether the weights and preprocessing are those of the run

    @property
    def valid(self) -> int:
        return sum(file.valid for file in self.files)

    def __bool__(self) -> bool:
        return self.valid == len(self.files)


@configured(VerifyConfig)
def verify(config: VerifyConfig) -> Verification:
    """Read the run's saved images from disk and check them against the model again.

    With `candidates`, a folder of images named like their originals, score those instead.
    `model` and `data` are needed where the run was not given them as paths, or they have moved.
    """
    result = load(config.run)
    if isinstance(result, Checked):
        result = load_run(result.folder / ROWS / "weights")
    run, known = result.run, recall(result.run)
    is_change = run.settings.change and config.candidates is None
    if run.settings.norm not in NORMS and not is_change:
        raise BrittleError(f"Files can be checked in a norm, but not as {run.wording.title}.")
    if config.candidates is None and not any(image.file for image in run.images):
        raise BrittleError(
            f"{result.folder} has no saved images. Use --save-images, or give --candidates."
        )
    data = known.data if config.data is None else config.data
    if config.candidates is not None and data is None:
        raise BrittleError("The run does not know where its originals are. Give them with --data.")
    model = _model(config, run, known.recipe)
    with isolated(model, config.device, run.settings.seed) as device:
        ball = make_ball("linf" if is_change else run.settings.norm, model.bounds)
        channels = run.model.input_shape[0]
        preprocessing = model.preprocessing.model_copy(update={"channels": channels})
        checker = Checker(run, ball, preprocessing, _scorer(model, run, device))
        if config.candidates is None:
            files = list(checker.saved_files(result.folder))
        else:
            originals = open_data(data).checked(Reporter(False), skip_unreadable=True)
            files = list(checker.candidates(Path(config.candidates), originals))
    return Verification(files, model.digest() == run.model.digest)


def _model(config: VerifyConfig, run: Run, recipe: dict[str, Any] | None) -> Judge:
    """The one that is named, or else the run's own."""
    named = recipe if config.model is None else {"model": config.model}
    if named is None:
        raise BrittleError("The run was made from a module in Python. Name it with --model.")
    defaults: dict[str, Any] = {"bounds": run.settings.bounds, "allow_pickle": config.allow_pickle}
    options = ModelConfig(**defaults | named | config.given_to_model())
    return open_judge(options.model, options, config.device)


def _scorer(model: Judge, run: Run, device: torch.device) -> Scorer:
    shape = run.model.input_shape
    noise = uniform(torch.arange(2, dtype=torch.int32), math.prod(shape)).view(2, *shape)
    sample = in_range((noise * 255).byte(), model.bounds).to(device)
    expected = Expected(like=Classes(len(run.model.classes), run.model.classes))
    trial = Trial(sample, output=run.model.output, expected=lambda: expected, needs_guide=False)
    examined = model.examine(trial)
    if examined.logits.shape[1] != len(run.model.classes):
        raise BrittleError(f"{model.name} has other classes than the run's model. Use that one.")
    if run.settings.through:
        steps = partial(Upload.parse(run.settings.through), bounds=model.bounds)
        return examined.scorer.behind(steps, examined.scorer.shape)
    return examined.scorer
