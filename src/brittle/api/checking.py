"""`brittle.check`."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from brittle.api.checked import Checked
from brittle.config import CheckConfig, Config, configured
from brittle.data.parts import is_beside_training
from brittle.engine.check.plan import plan_rows
from brittle.engine.check.rows import run_rows
from brittle.engine.findings import first_checked
from brittle.engine.job import Job
from brittle.engine.memory import Memory
from brittle.engine.opening import open_job
from brittle.engine.portraits import portraits
from brittle.errors import BrittleError
from brittle.files import require_free, require_same_job, writing_to
from brittle.invocation import describe_call
from brittle.models.torch.model import Model
from brittle.progress import Reporter
from brittle.report.check.words import row_line
from brittle.runs.check.card import CARD, Card, Check, is_check, read_card, write_card
from brittle.runs.check.gate import check_rows, parse_requirements
from brittle.runs.schema import Run
from brittle.runs.store import write_portraits
from brittle.runs.trust import parse_accepted


@configured(CheckConfig)
def check(config: CheckConfig) -> Checked:
    """Is `model` fit to ship? Try it on everyday changes and against attackers, on one page.

    Each row is an ordinary run in `out/rows`. The same call resumes a stopped check, and
    `require`, such as "80%@blur:mild", gates on any row. docs/check.md describes the rows.
    """
    if config.sample is not None and config.sample < 1:
        raise BrittleError(f"The sample is {config.sample}. Use 1 or more.")
    call, accepted = describe_call("check", config), parse_accepted(config.accept)
    scratch = TemporaryDirectory(prefix="brittle-") if config.out is None else None
    folder = Path(scratch.name if scratch else config.out or ".")
    require_free(folder, CARD)
    on_all = Config.like(config, out=folder, require=None, keep_examples=False)
    with open_job(on_all, folder, Reporter(config.progress), may_ask=False) as job:
        plan = plan_rows(job, config.sample)
        card = Card(rows=[planned.row for planned in plan], sample=config.sample)
        card.is_trainable = isinstance(job.model, Model)
        card.is_beside_training = is_beside_training(config.data)
        wanted = parse_requirements(card.rows, config.require)
        with writing_to(folder, CARD):
            card.seconds = _begin(folder, card)
            job = replace(job, known_pixels=Memory(), known_logits=Memory())
            # Gradients are tested only if a row will rely on them.
            job = first_checked(job if job.guide.sees_inside else replace(job, budgets=[0]))
            runs: dict[str, Run] = {}
            for planned, run in run_rows(job, plan, call):
                runs[planned.row.name] = run
                job.reporter.say(row_line(Check(card, runs), planned.row))
            done = Check(card, runs)
            card.command, card.subject = call.text, call.subject
            card.gates = check_rows(done, wanted, accepted)
            _add_portraits(job, done)
            card.seconds += time.perf_counter() - job.began
            write_card(folder, card)
            checked = Checked(done, folder, scratch, call.private_subject)
            if not scratch:
                checked.report()
    return checked


def _begin(folder: Path, card: Card) -> float:
    """Returns the seconds of earlier calls. Each row will see for itself if the job is the same."""
    if not is_check(folder):
        write_card(folder, card)
    stored, same = read_card(folder), {"rows", "sample"}
    require_same_job(folder, stored.model_dump(include=same), card.model_dump(include=same))
    return stored.seconds


def _add_portraits(job: Job, done: Check) -> None:
    if done.clean.stopped:
        job = job.only(sorted(job.order[: len(done.clean.images)]))
    fragile = [position for position, _ in done.failures().most_common()]
    write_portraits(job.folder, portraits(job, done.clean, fragile))
