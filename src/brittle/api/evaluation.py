"""`brittle.evaluate`."""

import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Unpack

import torch

from brittle.api._shared import model_for, writing_to
from brittle.attacks import AttackSpec
from brittle.budgets import Budget, parse_budgets
from brittle.data.labels import LabelMap
from brittle.data.samples import Samples
from brittle.data.sources import Data, open_data
from brittle.evaluation.journal import MANIFEST
from brittle.evaluation.request import parse_request
from brittle.evaluation.run import Execution, execute
from brittle.evaluation.subject import Target, choose_images, isolated, open_subject
from brittle.evaluation.whereabouts import Whereabouts, remember
from brittle.files import PathLike, require_free
from brittle.invocation import describe_call
from brittle.models.loading import ModelOptions, ModelSpec, load_model
from brittle.models.model import Model, borrowed
from brittle.progress import Reporter
from brittle.result import Result
from brittle.results.gate import Gates
from brittle.results.trust import Names
from brittle.workers import Workers


def evaluate(
    model: ModelSpec,
    data: Data,
    *,
    norm: str = "linf",
    eps: Budget | Iterable[Budget] | None = None,
    attack: AttackSpec = "auto",
    target: Target = None,
    effort: str = "standard",
    seed: int = 0,
    batch_size: int | None = None,
    out: PathLike | None = None,
    pointwise: bool = False,
    require: str | Iterable[str] | None = None,
    accept: Names = None,
    reject_class: int | str | None = None,
    source: ModelSpec | None = None,
    limit: int | None = None,
    label_map: LabelMap | None = None,
    skip_unreadable: bool = False,
    save_images: bool = False,
    keep_examples: bool = True,
    pictures: int | None = None,
    device: str | torch.device | None = None,
    mixed_precision: bool = False,
    distributed: bool = True,
    progress: bool | None = None,
    **model_options: Unpack[ModelOptions],
) -> Result:
    """Attack `model` on `data`, verify every example, and return what was found.

    `data` is `(images, labels)` with pixels in [0, 1], a path, a Dataset or a DataLoader.
    `eps` is one budget or several, such as `[0, "2/255", 0.05]`; None finds each image's
    smallest perturbation. With `out`, a run folder and its report are written there, and the
    same call resumes a stopped run. docs/library.md describes every argument.
    """
    command, began = describe_call(evaluate, locals()), time.perf_counter()
    gates = Gates.parse(require, accept)
    if gates.requirements:
        eps = [*([] if eps is None else parse_budgets(eps)), *(r.eps for r in gates.requirements)]
    request = parse_request(
        norm,
        eps,
        attack,
        target,
        effort,
        reject_class=reject_class,
        transfer=source is not None,
        seed=seed,
        pointwise=pointwise,
        mixed_precision=mixed_precision,
        save_images=save_images,
    )
    workers = Workers.join(distributed and out is not None)
    reporter = Reporter(progress if workers.leads else False)
    scratch = TemporaryDirectory(prefix="brittle-") if out is None else None
    folder = Path(scratch.name if scratch else out or "")
    workers.from_leader(lambda: require_free(folder, MANIFEST))
    samples = open_data(data)
    loaded = model_for(model, samples, model_options)
    crafter = None if source is None else _source(source, samples, loaded, model_options)
    samples = choose_images(loaded, samples, limit, reporter, skip_unreadable)
    with ExitStack() as stack:
        place = stack.enter_context(isolated(loaded, device, seed))
        if crafter:
            stack.enter_context(borrowed(crafter, place))
        subject = open_subject(
            loaded,
            samples,
            place,
            seed,
            label_map=label_map,
            batch_size=batch_size,
            mixed_precision=mixed_precision,
        )
        job = request.job(subject, crafter)
        stack.enter_context(writing_to(folder, workers, MANIFEST))
        how = Execution(
            folder, workers, reporter, command, began, keep_examples, not scratch, pictures, gates
        )
        result = Result(execute(job, how), folder, scratch)
        if not scratch:
            workers.from_leader(result.report)
            if workers.leads:
                remember(result.run, Whereabouts(loaded.recipe, samples.path))
    return result


def _source(source: ModelSpec, samples: Samples, judged: Model, options: ModelOptions) -> Model:
    """A source that does not say how it is normalised is fed as the user said."""
    may_unpickle = options.get("allow_pickle", False)
    crafter = model_for(source, samples, {"bounds": judged.bounds, "allow_pickle": may_unpickle})
    if crafter.mean is None:
        return load_model(crafter, mean=options.get("mean"), std=options.get("std"))
    return crafter
