"""A plain function of a NumPy batch as a model."""

import copy
import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from brittle.budgets import Bounds
from brittle.errors import BrittleError, ModelFailure
from brittle.models.judge import Judge
from brittle.models.scaling import Statistics, require_statistics, rescaled
from brittle.models.scorer import is_out_of_memory

_LONGEST_MESSAGE = 1000


class Function(Judge):
    """It is called like the function, with pixels within `bounds`, and normalises them itself.

    `brittle.load_model` returns one.
    """

    mean: list[float] | None = None
    std: list[float] | None = None
    normalised_by_user = False
    knows_range = False  # whether `bounds` was stated, so that other bounds are converted to it

    def __init__(self, call: Callable[[Any], Any], name: str) -> None:
        self.call, self.name = call, name

    def __call__(self, images: ArrayLike) -> Any:
        x = np.array(images, np.float32, order="C")
        if self.mean is not None and self.std is not None:
            mean, std = (np.array(v, np.float32).reshape(-1, 1, 1) for v in (self.mean, self.std))
            x = (x - mean) / std
        return self.call(x)

    def answer(self, images: Tensor) -> Any:
        try:
            return self(images.cpu().float().numpy())
        except (Exception, SystemExit) as error:
            if isinstance(error, BrittleError) or is_out_of_memory(error):
                raise
            said = " ".join(str(error).split())[:_LONGEST_MESSAGE]
            raise ModelFailure(
                f"{self.name} raised {type(error).__name__}: {said} (on a batch of shape "
                f"{list(images.shape)}, which --batch-size, --size and --channels set)."
            ) from error

    def statistics(self, bounds: Bounds) -> Statistics:
        return rescaled(self.mean, self.std, self.bounds, bounds)

    def changed(self, **attributes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(attributes)
        require_statistics(changed.mean, changed.std)
        return changed


def takes_images(thing: object) -> bool:
    """Whether it is a function that needs an argument, and so is no factory."""
    if not callable(thing) or inspect.isclass(thing):
        return False
    try:
        # Its annotations may name what is imported only for a type checker.
        inspect.signature(thing, annotation_format=Format.FORWARDREF).bind()
    except TypeError, ValueError:  # the latter for compiled code, which has no signature
        return True
    return False
