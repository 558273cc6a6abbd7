"""Reasons to doubt a result, in plain words and each with what to do next."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from brittle.attacks import LabelsOnly
from brittle.engine.job import Job
from brittle.engine.normalisation import about_normalisation
from brittle.errors import listing
from brittle.models.honesty import about_honesty
from brittle.names import counted, match_key
from brittle.runs.curves import Tally
from brittle.runs.schema import Finding, ImageRecord, Run
from brittle.runs.trust import is_auto
from brittle.threats import Ball

_NO_ANSWER = {
    "reject", "rejected", "abstain", "unknown", "unsure", "uncertain", "no answer", "none",
    "none of the above", "background", "other", "ood", "out of distribution", "adversarial",
}  # fmt: skip


def first_checked(job: Job) -> Job:
    """With the findings that are worth hearing of now, not after hours."""
    if job.is_checked:
        return job
    relies_on_scores = isinstance(job.threat, Ball) and any(map(is_auto, job.settings.attacks))
    is_tested = relies_on_scores and job.budgets != [0]
    found = [
        *(about_honesty(job, job.model.bounds) if is_tested else ()),
        *about_normalisation(job),
    ]
    for finding in found:
        job.reporter.say(f"Finding: {finding}")
    return replace(job, findings=[*job.findings, *found], is_checked=True)


def add_about_data(job: Job, run: Run) -> None:
    images = run.images[: len(job.samples)]  # once each
    run.findings += [*about_accuracy(job, images), *_about_images(job, images)]


def add_about_attacks(job: Job, run: Run) -> None:
    is_searched = any(map(is_auto, run.settings.attacks))
    if job.cap and job.budgets != [0]:
        run.findings.append(_about_queries(job))
    if isinstance(job.threat, Ball):
        run.findings += _about_attacks(run, job.threat.diameter(job.sample.shape[1]))
    elif not is_searched and any(point.correct for point in run.curve if point.eps > 0):
        finding = Finding(
            code="weak-attack",
            message=f"Only {listing(attack.label for attack in job.attacks)} searched "
            f"{job.threat.name}, for which there is no attack of known strength.",
            advice="Take the robust accuracy as optimistic, unless the search was exhaustive.",
        )
        run.findings.append(finding)


def _about_queries(job: Job) -> Finding:
    sees_labels = job.gives_labels or job.attacks == [LabelsOnly()]
    return Finding(
        code="queries",
        message=f"This shows what an outsider can do with {job.cap:,} queries for each image and "
        f"the model's {'labels alone' if sees_labels else 'scores'}. It is not robustness.",
        advice="More queries do more, and someone who has the weights does far better: for that, "
        "give a torch or ONNX model, without --queries.",
    )


def about_accuracy(job: Job, images: Sequence[ImageRecord]) -> Iterator[Finding]:
    total, right = len(images), sum(image.is_right for image in images)
    near_guessing = (1 + 0.1 * job.classes.count) / job.classes.count
    if job.samples.labelled and total >= 8 and right / total < near_guessing:
        yield Finding(
            code="near-chance",
            message=f"The model gets only {right} of {total} clean images right, which is "
            "little better than guessing.",
            advice="Check the class order (--classes, --label-map), the normalisation (--mean, "
            "--std) and the weights.",
        )


def _about_images(job: Job, images: Sequence[ImageRecord]) -> Iterator[Finding]:
    total = len(images)
    guesses = Counter(image.predicted for image in images if image.predicted is not None)
    for favourite, count in guesses.most_common(1):
        deserved = sum(image.label == favourite for image in images)
        if total >= 8 and count >= 0.9 * total and deserved <= 0.7 * total:
            yield Finding(
                code="collapse",
                message=f"The model calls {count} of {total} clean images "
                f"{job.classes.short_names[favourite]!r}. One that gives a single answer is hard "
                "to move, but not robust.",
                advice="Check the normalisation (--mean, --std) and the weights.",
            )
    if seen := [image.name for image in images if image.digest in job.model.trained_on]:
        yield Finding(
            code="trained-on",
            message=f"{len(seen)} of these {total} images were used to train the model, so its "
            f"accuracy is flattered: {listing(seen, 3)}.",
            advice="Evaluate on images that it has not seen.",
        )
    if job.samples.is_lopsided:
        classes = counted(len({image.label for image in images}), "class")
        yield Finding(
            code="few-classes",
            message=f"The data is sorted by class, so its first images hold only {classes}.",
            advice="For a sample of all classes, give --limit in place of --first.",
        )
    low, high = job.model.bounds
    lowest, highest = job.samples.reader.seen_range or (low, high)
    if high - low >= 2 and lowest >= 0 and highest <= 1:
        yield Finding(
            code="units",
            message=f"The pixel range is declared as [{low:g}, {high:g}], but every pixel lies "
            "between 0 and 1.",
            advice="Scale the images to that range, or correct bounds=.",
        )


def about_troubles(run: Run, troubles: Mapping[str, int]) -> Iterator[Finding]:
    silent = [
        image.name
        for image in run.images
        if image.predicted is None or any(o.undecided_from is not None for o in image.outcomes)
    ]
    if silent or troubles.get("not_finite"):
        yield Finding(
            code="not-finite",
            message=f"The model's output is NaN or infinite for these images, which count as not "
            f"correct and not as broken: {listing(silent, 20)}."
            if silent
            else f"The model's output was NaN or infinite near {troubles['not_finite']} images.",
            advice="Look for an overflow, a division by zero or a logarithm in the model.",
        )
    if count := troubles.get("unconfirmed"):
        yield Finding(
            code="unconfirmed",
            message=f"For {count} images, an example fooled the model during the attack but not "
            "when it was checked, so it was not counted.",
            advice="Take those images as borderline, not as safe.",
        )
    eligible = sum(image.is_eligible for image in run.images)
    if (count := troubles.get("retreated", 0)) > 0.75 * eligible:
        way = "down" if run.settings.target is not None else "up"
        yield Finding(
            code="wrong-way",
            message=f"Your attack moved {count} of {eligible} images further from being fooled: "
            "it steps the wrong way.",
            advice=f"Step {way} the gradient of the loss for `y`, as in x "
            f"{'-' if way == 'down' else '+'} eps * gradient.sign().",
        )
    dead, scored = troubles.get("dead_gradient", 0), troubles.get("fell_to_scores", 0)
    already_said = any(f.code in ("masked-gradients", "gradient-error") for f in run.findings)
    if run.settings.source and dead:
        yield Finding(
            code="weak-attack",
            message=f"The source's gradient was zero or NaN for {dead} images.",
            advice="Craft on a model that has gradients.",
        )
    elif not already_said and (dead or scored > max(2, 0.03 * eligible)):
        yield Finding(
            code="masked-gradients",
            message=f"The gradient was zero or NaN for {dead} images that were not broken."
            if dead
            else f"The model's gradients mislead: {scored} images fell to a search on scores "
            "alone after gradients had failed.",
            advice="Take the robust accuracy as optimistic, and run auto with --effort thorough.",
        )


def _about_attacks(run: Run, diameter: float) -> Iterator[Finding]:
    settings, tally = run.settings, Tally.of(run)
    used = [settings.attacks[i] for i in tally.attacks]
    names = listing(attack.label for attack in used)
    first = next((point for point in run.curve if point.eps > 0), run.curve[0])
    eligible = [image for image in run.images if image.is_eligible]
    standing = [image for image in eligible if tally.closest(image) is None]
    if settings.eps == [0] or not eligible:
        return
    left = len(eligible) - tally.successes(first)
    if settings.source and not settings.queries:
        yield Finding(
            code="transfer",
            message=f"The examples were crafted on {settings.source}, without this model's help.",
            advice="Someone who has the model does far better: also run without --source.",
        )
    elif not (settings.queries or any(map(is_auto, used))) and (left or settings.eps is None):
        is_known = all(attack.weak for attack in used)
        yield Finding(
            code="weak-attack",
            message=f"Only {names} was used, which {'is known to' if is_known else 'can'} make "
            "models look more robust than they are.",
            advice="Run again with the default attack, auto, before you rely on these numbers.",
        )
    unbounded = settings.eps is None or (max(settings.eps) >= diameter and used[0].bounded)
    if unbounded and standing and not (settings.source or settings.queries):
        yield Finding(
            code="unbreakable",
            message=f"{len(standing)} images withstood an attack that was allowed to replace the "
            f"whole image: {listing(image.name for image in standing)}. That is a failure of the "
            "attack, or a model that never gives the other answer.",
            advice="Check that the model reacts to its input, and try --effort thorough.",
        )
    if settings.target is None and all(attack.weak for attack in used):
        yield from _collapse_under_attack(run, tally)
    if settings.target is None and settings.reject_class is None:
        yield from _likely_reject_class(run, tally)


def _collapse_under_attack(run: Run, tally: Tally) -> Iterator[Finding]:
    errors, largest = tally.destinations(run.curve[-1].eps), run.curve[-1].eps
    for favourite, count in errors.most_common(1):
        pairs = zip(run.images, tally.errors(largest), strict=True)
        sources = {image.label for image, error in pairs if image.is_right and error == favourite}
        if count >= max(10, 0.6 * errors.total()) and len(sources) >= 3:
            yield Finding(
                code="collapse",
                message=f"{count} of the {errors.total()} attacked images that went wrong became "
                f"{run.model.classes[favourite]!r}. That is what the model says to heavy noise.",
                advice="Look at smaller budgets, where the attack and not the noise does the work.",
            )


def _likely_reject_class(run: Run, tally: Tally) -> Iterator[Finding]:
    """One that is named so, or the only class without images, if it takes many of the breaks."""
    errors = tally.destinations(run.curve[-1].eps)
    unused = set(range(len(run.model.classes))) - {image.label for image in run.images}
    for index, count in errors.most_common():
        name = run.model.classes[index]
        is_spare = unused == {index} and count >= max(10, 0.7 * errors.total())
        if len(run.model.classes) > 2 and (match_key(name) in _NO_ANSWER or is_spare):
            yield Finding(
                code="reject-class",
                message=f"{count} of the {errors.total()} broken images became {name!r}, which "
                'looks like a class that means "no answer".',
                advice="If it does, those attacks have failed: name it with --reject-class.",
                blocks_gate=False,
            )
            return
