"""The commands that show what training has gained, ready to be pasted."""

import os
from dataclasses import replace
from pathlib import Path

from brittle.config import ModelOptions, TrainConfig
from brittle.invocation import describe_call
from brittle.report.advice import Step, in_python, typed
from brittle.training.course import Course

_CHECK_IT, _SEE_THE_GAIN = "Check it:", "See the gain, and what else has changed:"


def steps_after(course: Course) -> list[Step]:
    config, start = course.plan.config, course.start
    out = os.fspath(Path(config.out))
    # A model that does not know which images were held out has to be told.
    trained_on = {item.digest for item in course.split.training.items}
    is_told = course.split.is_ours and not trained_on <= start.model.trained_on
    new = describe_call("check", _as_folder(config, out))
    old = describe_call("check", config) if start.is_given else new
    if not old.subject:
        after = in_python("check", ["trained", "data", *new.keywords])
        if not start.is_given:
            return [Step(_CHECK_IT, after)]
        unseen = [f"unseen_by={out!r}"] if is_told else []
        before = in_python("check", ["model", "data", *old.keywords, *unseen])
        return [Step(_SEE_THE_GAIN, in_python("compare", [before, after]))]
    if start.is_given:
        unseen = ["--unseen-by", out] if is_told else []
        first = [typed("check", [*old.private_subject, *unseen], out=f"{out}-before")]
    elif course.plan.hardens:  # there is no original yet to compare it with
        model, data, *flags = _words(replace(config, model=start.card.architecture))
        first = [
            typed("train", [data, "--model", model, *flags], out=f"{out}-plain"),
            typed("check", _words(_as_folder(config, f"{out}-plain")), out=f"{out}-before"),
        ]
    else:
        return [Step(_CHECK_IT, typed("check", new.private_subject, out=f"{out}-check"))]
    after = typed("check", new.private_subject, out=f"{out}-after")
    compare = typed("compare", [f"{out}-before", f"{out}-after"], out=f"{out}-gain")
    return [Step(_SEE_THE_GAIN, ""), *(Step("", command) for command in (*first, after, compare))]


def _as_folder(config: TrainConfig, folder: str) -> TrainConfig:
    """A model folder knows its own options."""
    return replace(config, model=folder, **vars(ModelOptions(allow_pickle=config.allow_pickle)))


def _words(config: TrainConfig) -> list[str]:
    return describe_call("check", config).private_subject
