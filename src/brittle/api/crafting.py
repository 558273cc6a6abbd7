"""`brittle.attack`."""

from dataclasses import replace

import torch
from torch import Tensor

from brittle.attacks import Rows, require_guidance, resolve_attacks
from brittle.attacks.crafting import craft, in_dtype_of
from brittle.budgets import parse_budget
from brittle.config import Config, CraftConfig, configured
from brittle.data.in_memory import check_images, numbered
from brittle.data.labels import Classes, named_classes
from brittle.data.readers import TensorReader
from brittle.data.samples import check_range, in_range
from brittle.devices import placed
from brittle.engine.inputs import Given, truth_of
from brittle.errors import BrittleError
from brittle.models.answers import Expected
from brittle.models.isolation import isolated
from brittle.models.loaders import open_judge
from brittle.models.preflight import Trial, sample_size
from brittle.threats import make_ball

# Under about this many values through the model, making a tuned copy costs more than it saves.
_WORTH_TUNING = 2**21


@configured(CraftConfig)
def attack(config: CraftConfig) -> Tensor:
    """An image inside the budget for every input, fooling or not, with no verdict.

    Gradient attacks take every step, as a training loop needs. `eps` is one budget, or a tensor
    with one per image. Random starts follow from `seed` and the image, so vary the seed from
    one epoch to the next.
    """
    images, ball = torch.as_tensor(config.images).detach(), make_ball(config.norm)
    attacks = resolve_attacks(config.attack, ball, config.effort, config.target is not None)
    asked = config.eps.flatten().tolist() if isinstance(config.eps, Tensor) else [config.eps]
    budgets = [parse_budget(eps) for eps in asked]
    model = open_judge(config.model, config)
    check_images(images)
    if not images.is_floating_point() or len(budgets) not in (1, len(images)):
        raise BrittleError("Give float images, such as images / 255, and one ε or one per image.")
    check_range(float(images.min()), float(images.max()), model.bounds)
    ball = ball.within(model.bounds, tuple(images.shape[1:]))
    ball.check(budgets)
    samples = numbered("images", TensorReader(images), config.labels)
    options = Config.like(config, data=samples)
    truth = truth_of(samples, model, options, range(len(images)))

    with isolated(model, model.home() or images.device, config.seed, exact=False) as device:
        x = placed(in_range(images, model.bounds), device).flatten(1).clone()
        steps = sum(getattr(each, "steps", 50) for each in attacks)
        sample = x[: sample_size(x.shape[1]) // 2].view(-1, *ball.shape)
        tune = images.numel() * steps > _WORTH_TUNING
        trial = Trial(sample, config.batch_size, tune=tune, evidence=lambda: (x, truth))
        examined = model.examine(
            replace(trial, expected=lambda: Expected(named_classes(samples, None)))
        )
        require_guidance(attacks, examined.guide)
        classes, guide = Classes(examined.logits.shape[1], examined.class_names), examined.guide
        given = Given.of(samples, classes, options)
        needs_logits = given.labels is None or (given.target_name and given.targets is None)
        radii = x.new_tensor(budgets).expand(len(x))
        for start in range(0, len(x), 4 * guide.batches.size):
            part = slice(start, start + 4 * guide.batches.size)
            goal = given[part].goal(guide.logits(x[part]) if needs_logits else x[part, :1])
            rows = Rows.of(x[part], goal, config.seed).at(radii[part])
            x[part] = craft(guide, ball, attacks, rows)
        unchanged = (radii == 0).view(-1, *[1] * (images.dim() - 1)).to(images.device)
        crafted = in_dtype_of(images, x.to(images.device).view(images.shape))
        return torch.where(unchanged, images, crafted)
