"""From what the user asked for to a job. Whatever can be refused cheaply is refused first."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from brittle.attacks import BY_NAME, Attack, AttackSpec, can_minimise, resolve_attacks
from brittle.budgets import Budget, check_budgets, parse_budgets, parse_norm
from brittle.errors import BrittleError
from brittle.evaluation.job import Job, suitable_budgets
from brittle.evaluation.subject import Subject, Target
from brittle.evaluation.sweep import Bench
from brittle.evaluation.transfer import source_classifier, transferable
from brittle.models.model import Model
from brittle.paths import without_paths
from brittle.results.schema import AttackInfo, Settings
from brittle.threats import make_threat


@dataclass(frozen=True)
class Request:
    attacks: list[Attack]
    target: Target
    reject_class: int | str | None
    settings: Settings

    def job(self, subject: Subject, source: Model | None) -> Job:
        examined, bounds = subject.examined, subject.model.bounds
        shape = examined.trusted.shape
        if self.settings.eps and any(attack.bounded for attack in self.attacks):
            check_budgets(self.settings.eps, self.settings.norm, bounds)
        if self.settings.save_images and (len(shape) != 3 or shape[0] not in (1, 3)):
            raise BrittleError(f"Inputs of shape {list(shape)} cannot be saved as PNG files.")
        aim, target = subject.aim(self.target)
        aim.reject = self._reject_index(subject)
        stand_in = source_classifier(source, subject) if source else None
        threat = make_threat(self.settings.norm, bounds)
        settled: dict[str, object] = {
            "bounds": bounds,
            "target": target,
            "source": source and source.name,
        }
        settled["reject_class"] = aim.reject
        job = Job(
            subject,
            Bench(examined.trusted, examined.fast, threat, stand_in, examined.coarse),
            self.attacks,
            aim,
            self.settings.model_copy(update=settled),
            source,
        )
        if job.settings.eps is None and (job.settings.pointwise or not can_minimise(self.attacks)):
            grid = {"eps": suitable_budgets(job)}
            job = replace(job, settings=job.settings.model_copy(update=grid))
        return job

    def _reject_index(self, subject: Subject) -> int | None:
        if self.reject_class is None:
            return None
        if subject.classes.count < 3:
            raise BrittleError(
                "With --reject-class, a model of two classes has no wrong answer left to give. "
                "Leave it out."
            )
        return subject.classes.require(self.reject_class)


def parse_request(
    norm: str,
    eps: Budget | Iterable[Budget] | None,
    attack: AttackSpec,
    target: Target,
    effort: str,
    *,
    reject_class: int | str | None,
    transfer: bool,
    seed: int,
    pointwise: bool,
    mixed_precision: bool,
    save_images: bool,
) -> Request:
    norm = parse_norm(norm)
    attacks = resolve_attacks(attack, norm, effort, targeted=target is not None)
    if transfer:
        attacks = resolve_attacks(transferable(attacks), norm, effort, target is not None)
    labels = [attack.label for attack in attacks]
    settings = Settings(
        norm=norm,
        bounds=(0, 1),
        eps=None if eps is None else parse_budgets(eps),
        attacks=[
            AttackInfo(
                label=label if labels.count(label) == 1 else f"{label} #{number}",
                settings={key: without_paths(text) for key, text in attack.settings().items()},
                bounded=attack.bounded,
                weak=attack.weak,
                custom=type(attack) not in BY_NAME.values(),
            )
            for number, (attack, label) in enumerate(zip(attacks, labels, strict=True), 1)
        ],
        effort=effort,
        seed=seed,
        pointwise=pointwise,
        mixed_precision=mixed_precision,
        save_images=save_images,
    )
    return Request(attacks, target, reject_class, settings)
