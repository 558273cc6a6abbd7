"""`brittle.attack`."""

from typing import Any, Unpack

import torch
from torch import Tensor

from brittle.attacks import AttackSpec, resolve_attacks
from brittle.attacks.crafting import craft, in_dtype_of
from brittle.attacks.oracle import Rows
from brittle.budgets import Budget, check_budgets, parse_budget, parse_norm
from brittle.data.in_memory import check_images, class_indices
from brittle.data.labels import Classes
from brittle.data.samples import check_range, in_range
from brittle.errors import BrittleError
from brittle.evaluation.subject import Target, isolated, resolve_aim
from brittle.models.loading import ModelOptions, ModelSpec, load_model
from brittle.models.preflight import examine, sample_size
from brittle.threats import make_threat

# Under about this many values through the model, making a tuned copy costs more than it saves.
_WORTH_TUNING = 2**21


def attack(
    model: ModelSpec,
    images: Tensor,
    labels: Any = None,
    *,
    norm: str = "linf",
    eps: Budget | Tensor,
    attack: AttackSpec = "pgd",
    target: Target = None,
    effort: str = "standard",
    seed: int = 0,
    batch_size: int | None = None,
    **model_options: Unpack[ModelOptions],
) -> Tensor:
    """An image inside the budget for every input, fooling or not, with no verdict.

    Gradient attacks take every step, as a training loop needs. `eps` is one budget, or a tensor
    with one per image. Random starts follow from `seed` and the image, so vary the seed from
    one epoch to the next.
    """
    norm, images = parse_norm(norm), torch.as_tensor(images).detach()
    attacks = resolve_attacks(attack, norm, effort, targeted=target is not None)
    budgets = [*map(parse_budget, eps.flatten().tolist() if isinstance(eps, Tensor) else [eps])]
    loaded = load_model(model, **model_options)
    check_images(images)
    if not images.is_floating_point() or len(budgets) not in (1, len(images)):
        raise BrittleError("Give float images, such as images / 255, and one ε or one per image.")
    check_range(float(images.min()), float(images.max()), loaded.bounds)
    check_budgets(budgets, norm, loaded.bounds)
    threat, count = make_threat(norm, loaded.bounds), len(images)
    with isolated(loaded, loaded.placement()[0] or images.device, seed, exact=False) as device:
        pixels = in_range(images, loaded.bounds).to(device).clone()
        steps = sum(getattr(each, "steps", 50) for each in attacks)
        sample = pixels[: sample_size(pixels[0].numel()) // 2]
        tune = images.numel() * steps > _WORTH_TUNING

        def truth(class_count: int) -> list[int] | None:
            classes = Classes(class_count, loaded.classes)
            return None if labels is None else [*map(classes.require, class_indices(labels, count))]

        examined = examine(
            loaded,
            sample,
            batch_size=batch_size,
            tune=tune,
            evidence=lambda: (pixels.flatten(1), truth),
        )
        classes, model_in_use = Classes(examined.class_count, loaded.classes), examined.fast
        aim, _ = resolve_aim(truth(classes.count), target, classes, range(count), count)
        radii = pixels.new_tensor(budgets).expand(count)
        step = 4 * model_in_use.meter.batch_size
        for part in (slice(start, start + step) for start in range(0, count, step)):
            x = pixels[part].flatten(1)
            needs_logits = aim.labels is None or aim.least_likely
            logits = model_in_use.logits(x) if needs_logits else x[:, :1]
            rows = Rows.of(x, aim[part].goal(logits), seed).at(radii[part])
            pixels[part] = craft(model_in_use, threat, attacks, rows).view_as(pixels[part])
        unchanged = (radii == 0).view(-1, *[1] * (images.dim() - 1)).to(images.device)
        return torch.where(unchanged, images, in_dtype_of(images, pixels.to(images.device)))
