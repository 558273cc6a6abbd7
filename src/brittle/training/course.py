"""From the model that training begins with to the trained one, with both measured."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from brittle.data.samples import Samples
from brittle.errors import BrittleError
from brittle.models.scorer import Batches, Scorer
from brittle.models.torch.autograd import Feed
from brittle.models.torch.heads import linear_head
from brittle.models.torch.model import Model
from brittle.progress import Reporter
from brittle.runs.training import History, Training
from brittle.threats import make_ball
from brittle.training.corpus import Corpus
from brittle.training.everyday import Everyday
from brittle.training.head import HeadFitter
from brittle.training.learner import Learner, copied
from brittle.training.loop import Trainer
from brittle.training.outcome import Exam, Measured, scores
from brittle.training.plan import Plan
from brittle.training.split import Split
from brittle.training.start import Start
from brittle.training.watch import Watch, set_aside
from brittle.workers import Workers

_ACQUAINTANCE = 64  # training images on which to see what the model already knows
_SURVIVING_A_MIRROR = 0.85  # of its right answers; arrows and letters do not
_MAY_BE_FLATTERED = (
    "The held-out images were chosen here. If the model was first trained on them, its accuracy "
    "is flattered: put new images in a validation folder, beside a train folder."
)


@dataclass(frozen=True)
class Course:
    plan: Plan
    start: Start
    split: Split
    device: torch.device
    workers: Workers
    reporter: Reporter

    def require_workable(self) -> None:
        """What can be refused before any work."""
        bounds, hardening = self.start.model.bounds, self.plan.hardening
        if self.start.course == "head":
            self.plan.require_no_schedule()
        if hardening:
            make_ball(hardening.norm, bounds, self._shape).check([hardening.eps])
        self._everyday()

    def run(self, work: Path) -> tuple[Model, Training]:
        start, plan = self.start, self.plan
        model = copied(start.model) if start.is_given else start.model
        model.to(self.device)
        head = HeadFitter(model, self._corpus, plan.seed, work, self.workers, self.reporter)
        # Fine-tuning starts from a solved head, so that a random one does not wreck the features.
        if not start.is_given and linear_head(model.net):
            head.fit()
        is_new = start.course == "scratch" or (start.course == "head" and not plan.everyday)
        history, before = History(), None
        if start.course == "head":
            before = None if is_new else self._before(model)
            if plan.everyday:
                head.fit(self._everyday())
        else:
            learner = self._learner(model)
            before = None if is_new else self._before(model)
            history = self._trainer(learner).run(work / "epoch.pt")
            model.net.load_state_dict(learner.model.net.state_dict())
        return model, self._record(history, before, self._measure(model, "after"))

    @cached_property
    def _corpus(self) -> Corpus:
        return self._corpus_of(self.split.training)

    @cached_property
    def _sample(self) -> Tensor:
        first_two = self.split.training.take([0, 1])
        model = self.start.model
        return first_two.pixels(model.preprocessing, model.bounds).float().to(self.device)

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(self._sample.shape[1:])

    def _corpus_of(self, samples: Samples) -> Corpus:
        model = self.start.model
        return Corpus(samples, self.start.places, model.preprocessing, model.bounds, self._shape)

    def _everyday(self) -> Everyday | None:
        everyday = self.plan.everyday
        return everyday and everyday.within(self.start.model.bounds, self._shape)

    def _learner(self, model: Model) -> Learner:
        scorer = Scorer(
            Feed(model), self._shape, self.device, Batches(1), reading=self.start.reading
        )
        learner = Learner(model, scorer, self._sample)
        if self.plan.hardening and self.start.is_given:
            learner.require_input_gradient()
        return learner

    def _trainer(self, learner: Learner) -> Trainer:
        plan, is_scratch = self.plan, self.start.course == "scratch"
        knows, mirrors = (False, True) if is_scratch else self._acquaintance(learner)
        architecture = self.start.card.architecture if is_scratch else None
        training, watched = set_aside(self.split.training, plan.hardening)
        usual = plan.usual_recipe(architecture, self._shape, knows)
        recipe, hardening = plan.recipe(usual, len(training), self.workers.count), plan.hardening
        original = learner.anchor() if recipe.is_anchored else None
        if hardening and original:
            hardening = hardening.brisk()
        return Trainer(
            learner=learner,
            original=original,
            corpus=replace(self._corpus_of(training), may_mirror=mirrors),
            recipe=recipe,
            hardening=hardening,
            everyday=self._everyday(),
            watch=Watch(self._corpus_of(watched), hardening) if watched and hardening else None,
            seed=plan.seed,
            workers=self.workers,
            reporter=self.reporter,
        )

    def _acquaintance(self, learner: Learner) -> tuple[bool, bool]:
        """Whether the model is worth learning from, and whether its classes survive a mirror."""
        training = self.split.training
        corpus = self._corpus_of(training.take(training.across_classes(_ACQUAINTANCE, 0)))
        x, guide = corpus.plain(torch.arange(len(corpus))).to(self.device), learner.guide(16)
        right, mirrored = (
            guide.logits(v).argmax(1).cpu() == corpus.labels for v in (x, x.flip(-1))
        )
        chance = 1 / len(corpus.labels.unique())
        knows = bool(right.float().mean() > 0.5 + chance / 4)
        return knows, not knows or bool(mirrored[right].float().mean() >= _SURVIVING_A_MIRROR)

    def _before(self, model: Model) -> Measured:
        before = self._measure(model, "before")
        for finding in before.findings:
            if finding.code == "normalisation" and self.plan.config.mean is None:
                # Weights that had learnt to do without it would fail where they are shipped.
                raise BrittleError(f"{finding} If it takes none, give --mean 0 --std 1.")
            if self.start.is_given:
                self.reporter.say(f"Finding: {finding}")
        return before

    def _measure(self, model: Model, moment: str) -> Measured:
        split, places = self.split, self.start.places
        exam = Exam(
            self.plan, split.held_out, places, len(split.training), self.device, self.reporter
        )
        return self.workers.from_leader(lambda: exam.measure(model, moment))

    def _record(self, history: History, before: Measured | None, after: Measured) -> Training:
        found, start, split = scores(before, after), self.start, self.split
        accuracies = {score.kind: score.after / score.total for score in found}
        is_unknown = start.is_given and split.is_ours and not start.model.trained_on
        return Training(
            **history.model_dump(),
            course=start.course,
            scores=found,
            images=len(split.training),
            held_out=len(split.held_out),
            accuracy=accuracies["unchanged"],
            attacked_accuracy=accuracies.get("attack"),
            has_collapsed=any(f.code in ("near-chance", "collapse") for f in after.findings),
            notes=list(
                filter(None, [*start.notes, split.note, _MAY_BE_FLATTERED if is_unknown else None])
            ),
            skipped=split.training.skipped,
        )
