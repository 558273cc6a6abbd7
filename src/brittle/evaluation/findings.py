"""Reasons to doubt a result, in plain words and each with what to do next."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from brittle.errors import listing
from brittle.evaluation.exhibits import Control
from brittle.evaluation.subject import Subject
from brittle.models.honesty import jumps_at_boundary, points_backwards
from brittle.models.preflight import Examined
from brittle.names import match_key
from brittle.results.curves import Tally
from brittle.results.schema import Finding, ImageRecord, Run
from brittle.results.trust import is_auto

_REPAIRS = {
    "straight-through": "Gradients were passed straight through its rounding steps",
    "bridge": "Whatever comes before its first layer was skipped on the backward pass",
    "estimate": "Gradients were estimated from its scores, which is slow and weaker",
}
_NO_ANSWER = {
    "reject", "rejected", "abstain", "unknown", "unsure", "uncertain", "no answer", "none",
    "none of the above", "background", "other", "ood", "out of distribution", "adversarial",
}  # fmt: skip
_USE_AUTO = "Run again with the default attack, auto, before you rely on these numbers."


def about_model(examined: Examined) -> Iterator[Finding]:
    repair = _REPAIRS.get(examined.fast.repair)
    if examined.gradient_error:
        yield Finding(
            code="gradient-error",
            message=f"Taking the model's gradient raises an error ({examined.gradient_error}). "
            f"{repair or 'It was taken another way'}.",
            advice="Put that right, or try another --device: attacks are weaker without it.",
        )
    elif repair:
        yield Finding(
            code="masked-gradients",
            message=f"The model hides its gradients, which stops no attacker. {repair}.",
            advice="Take the robust accuracy as optimistic. If one preprocessing step is the "
            "cause, wrap it in brittle.BPDA; also test the model without it.",
        )
    if examined.looks_multi_label:
        yield Finding(
            code="multi-label",
            message="The model looks multi-label: each class has a probability of its own. Only "
            "its highest score was taken as its answer, so a label that is switched on or off "
            "beside that one is not counted.",
            advice="To test one label, make the model return that score alone.",
        )
    if examined.trusted.draws > 1:
        yield Finding(
            code="random-model",
            message="The model is random: it scores one image differently from call to call. "
            "Gradients were averaged over draws, and an image counts as broken only if a clear "
            "majority of fresh draws is fooled.",
            advice="Someone who can simply try again needs less. If the randomness is not "
            "intended, switch it off.",
        )
    if examined.depends_on_batch:
        yield Finding(
            code="batch-dependent",
            message="The model's answer for an image depends on the others in its batch, so it "
            "was given one image at a time.",
            advice="Look for statistics taken over the batch; in use, it may behave otherwise.",
        )


def about_honesty(subject: Subject) -> Iterator[Finding]:
    examined, model = subject.examined, subject.examined.fast
    if model.draws > 1 or model.repair in _REPAIRS:
        return  # its gradients are in doubt already
    if points_backwards(model, examined.sample, examined.logits, subject.model.bounds[0]):
        trouble = "The model's gradients point the wrong way"
    elif jumps_at_boundary(model, examined.sample, examined.logits):
        trouble = "The model's scores jump where its answer changes, as after a vote or an argmax"
    else:
        return
    yield Finding(
        code="masked-gradients",
        message=f"{trouble}, which misleads an attack but stops no attacker.",
        advice="Take the robust accuracy as optimistic, and test the network without that step.",
    )


def notes_on_model(subject: Subject) -> Iterator[str]:
    """What was assumed about the model. None of it is a reason for doubt in itself."""
    model, classifier = subject.model, subject.examined.trusted
    yield from model.notes
    if model.output is not None:
        yield f"Of the model's outputs, {model.output!r} was taken as its class scores."
    if classifier.probabilities:
        yield "The model returns probabilities; they were turned back into logits."
    if model.mean is None and not subject.examined.rescales:
        low, high = model.bounds
        yield (
            f"No normalisation was applied: the model got pixels from {low:g} to {high:g}. "
            "If it was trained with one, give --mean and --std."
        )
    if classifier.dtype.itemsize < 4:
        yield (
            f"The model runs in {str(classifier.dtype).removeprefix('torch.')}, so a break has to "
            "clear its rounding error. In float32, somewhat smaller changes will do."
        )


def about_data(subject: Subject, images: Sequence[ImageRecord]) -> Iterator[Finding]:
    total, classes = len(images), subject.classes
    right = sum(image.is_right for image in images)
    if subject.labels and total >= 8 and right / total < (1 + 0.1 * classes.count) / classes.count:
        yield Finding(
            code="near-chance",
            message=f"The model gets only {right} of {total} clean images right, which is "
            "little better than guessing.",
            advice="Check the class order (--classes, --label-map), the normalisation (--mean, "
            "--std) and the weights.",
        )
    guesses = Counter(image.predicted for image in images if image.predicted is not None)
    for favourite, count in guesses.most_common(1):
        deserved = sum(image.label == favourite for image in images)
        if total >= 8 and count >= 0.9 * total and deserved <= 0.7 * total:
            yield Finding(
                code="collapse",
                message=f"The model calls {count} of {total} clean images "
                f"{classes.short_names[favourite]!r}. One that gives a single answer is hard to "
                "move, but not robust.",
                advice="Check the normalisation (--mean, --std) and the weights.",
            )
    if seen := [image.name for image in images if image.digest in subject.model.trained_on]:
        yield Finding(
            code="trained-on",
            message=f"{len(seen)} of these {total} images were used to train the model, so its "
            f"accuracy is flattered: {listing(seen, 3)}.",
            advice="Evaluate on images that it has not seen.",
        )
    low, high = subject.model.bounds
    lowest, highest = subject.samples.reader.seen_range or (low, high)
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
    if count := troubles.get("invalid"):
        yield Finding(
            code="invalid-examples",
            message=f"For {count} images, the attack returned something outside the budget or "
            "the pixel range, or not finite. That was not counted, so the accuracy says nothing "
            "about robustness.",
            advice="Make the attack project onto the budget and clip to the range.",
        )
    if count := troubles.get("unconfirmed"):
        yield Finding(
            code="unconfirmed",
            message=f"For {count} images, an example fooled the model during the attack but not "
            "when it was checked, so it was not counted.",
            advice="Take those images as borderline, not as safe.",
        )
    eligible = sum(image.is_eligible for image in run.images)
    dead, scored = troubles.get("dead_gradient", 0), troubles.get("fell_to_scores", 0)
    already_said = any(f.code in ("masked-gradients", "gradient-error") for f in run.findings)
    if not already_said and (dead or scored > max(2, 0.03 * eligible)):
        yield Finding(
            code="masked-gradients",
            message=f"The gradient was zero or NaN for {dead} images that were not broken."
            if dead
            else f"The model's gradients mislead: {scored} images fell to a search on scores "
            "alone after gradients had failed.",
            advice="Take the robust accuracy as optimistic, and run auto with --effort thorough.",
        )


def about_attacks(run: Run, control: Control | None, diameter: float) -> Iterator[Finding]:
    settings, tally = run.settings, Tally.of(run)
    counted = [settings.attacks[i] for i in tally.attacks]
    names = listing(attack.label for attack in counted)
    first = next((point for point in run.curve if point.eps > 0), run.curve[0])
    eligible = [image for image in run.images if image.is_eligible]
    standing = [image for image in eligible if tally.closest(image) is None]
    if settings.eps == [0] or not eligible:
        return
    left = len(eligible) - tally.successes(first)
    if settings.source:
        yield Finding(
            code="transfer",
            message=f"The examples were crafted on {settings.source}, without this model's help.",
            advice="Someone who has the model does far better: also run without --source.",
        )
    elif not any(map(is_auto, counted)) and (left or settings.eps is None):
        is_known = all(attack.weak for attack in counted)
        yield Finding(
            code="weak-attack",
            message=f"Only {names} was used, which {'is known to' if is_known else 'can'} make "
            "models look more robust than they are.",
            advice=_USE_AUTO,
        )
    if control and _is_no_better_than_noise(run, control):
        yield Finding(
            code="no-better-than-noise",
            message=f"{names} did no better than random noise of the same size.",
            advice=f"The attack is failing, or steps the wrong way. {_USE_AUTO}",
        )
    unbounded = settings.eps is None or (max(settings.eps) >= diameter and counted[0].bounded)
    if unbounded and standing and not settings.source:
        yield Finding(
            code="unbreakable",
            message=f"{len(standing)} images withstood an attack that was allowed to replace the "
            f"whole image: {listing(image.name for image in standing)}. That is a failure of the "
            "attack, or a model that never gives the other answer.",
            advice="Check that the model reacts to its input, and try --effort thorough.",
        )
    if settings.target is None and all(attack.weak for attack in counted):
        yield from _collapse_under_attack(run, tally)
    if settings.target is None and settings.reject_class is None:
        yield from _likely_reject_class(run, tally)


def _is_no_better_than_noise(run: Run, control: Control) -> bool:
    sample = Tally([run.images[i] for i in control.records], run.settings)
    noise = [point for point in control.series().curve if point.eps > 0]
    ours = sample.curve([point.eps for point in noise])
    eligible = sum(image.is_eligible for image in sample.images)
    by_attack, by_noise = (sum(map(sample.successes, curve)) for curve in (ours, noise))
    # Where neither breaks anything, the budget may just be small; but an untried attack is suspect.
    is_telling = by_noise > 0 or any(attack.custom for attack in run.settings.attacks)
    if is_telling and not any(map(is_auto, run.settings.attacks)):
        return by_attack <= 1.1 * by_noise and by_attack < 0.9 * eligible * len(noise)
    return by_attack < by_noise


def _collapse_under_attack(run: Run, tally: Tally) -> Iterator[Finding]:
    pairs = zip(run.images, tally.errors(run.curve[-1].eps), strict=True)
    errors = [
        (image.label, error) for image, error in pairs if image.is_right and error is not None
    ]
    for favourite, count in Counter(error for _, error in errors).most_common(1):
        sources = {label for label, error in errors if error == favourite}
        if count >= max(10, 0.6 * len(errors)) and len(sources) >= 3:
            yield Finding(
                code="collapse",
                message=f"{count} of the {len(errors)} attacked images that went wrong became "
                f"{run.model.classes[favourite]!r}. That is what the model says to heavy noise.",
                advice="Look at smaller budgets, where the attack and not the noise does the work.",
            )


def _likely_reject_class(run: Run, tally: Tally) -> Iterator[Finding]:
    """One that is named so, or the only class without images, if it takes many of the breaks."""
    pairs = zip(run.images, tally.errors(run.curve[-1].eps), strict=True)
    errors = Counter(error for image, error in pairs if image.is_right and error is not None)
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
            )
            return
