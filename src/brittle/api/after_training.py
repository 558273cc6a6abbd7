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
    old = describe_call("check", config if start.is_given else _as_folder(config, Path(out)))
    if not old.subject:
        kept = describe_call("check", _as_folder(config, Path(out))).keywords
        after = in_python("check", ["trained", "data", *kept])
        unseen = [f"unseen_by={out!r}"] if is_told else []
        before = in_python("check", ["model", "data", *old.keywords, *unseen])
        if start.is_given:
            return [Step(_SEE_THE_GAIN, in_python("compare", [before, after]))]
        return [Step(_CHECK_IT, after)]
    if start.is_given:
        first = [_check(config, f"{out}-before", unseen_by=out if is_told else None)]
    elif course.plan.hardens:  # there is no original yet to compare it with
        model, data, *flags = _words(replace(config, model=start.card.architecture))
        plain = typed("train", [data, "--model", model, *flags], out=f"{out}-plain")
        first = [plain, _check(_as_folder(config, Path(f"{out}-plain")), f"{out}-before")]
    else:
        return [Step(_CHECK_IT, _check(_as_folder(config, Path(out)), f"{out}-check"))]
    after = _check(_as_folder(config, Path(out)), f"{out}-after")
    compare = typed("compare", [f"{out}-before", f"{out}-after"], out=f"{out}-gain")
    return [Step(_SEE_THE_GAIN, ""), *(Step("", command) for command in (*first, after, compare))]


def _as_folder(config: TrainConfig, folder: Path) -> TrainConfig:
    """A model folder knows its own options."""
    return replace(config, model=folder, **vars(ModelOptions(allow_pickle=config.allow_pickle)))


def _words(config: TrainConfig) -> list[str]:
    return describe_call("check", config).private_subject


def _check(config: TrainConfig, out: str, unseen_by: str | None = None) -> str:
    return typed(
        "check", [*_words(config), *(["--unseen-by", unseen_by] if unseen_by else [])], out=out
    )
