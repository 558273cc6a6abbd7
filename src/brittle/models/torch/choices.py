"""Slopes for the jumps that a comparison makes, as where only the k largest units stay on."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from brittle.models.outputs import call_name

_COMPARISONS = {"gt": 1, "ge": 1, "greater": 1, "greater_equal": 1, "lt": -1, "le": -1, "less": -1}
_CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16"}
_SOFTNESS = 0.1  # of the mean distance between the values compared


class SoftChoices(TorchFunctionMode):
    """A mask cannot have a graph, so each carries a `nudge`: zero, with a soft step's slope."""

    def __init__(self) -> None:
        super().__init__()
        self.has_softened = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result, name = func(*args, **(kwargs or {})), call_name(func)
        if not isinstance(result, Tensor) or not torch.is_grad_enabled():
            return result
        if name in _COMPARISONS and len(args) == 2 and _is_differentiable(args[0]):
            result.nudge = _nudge(_COMPARISONS[name] * (args[0] - args[1]))  # type: ignore[attr-defined]
        elif name in ("invert", "logical_not") and hasattr(args[0], "nudge"):
            result.nudge = -args[0].nudge  # type: ignore[attr-defined]
        elif result.is_floating_point() and (jump := _jump(name, args)) is not None:
            self.has_softened = True
            return result + jump.nan_to_num(0.0, 0.0, 0.0).to(result.dtype)
        return result


def _is_differentiable(z: Any) -> bool:
    return isinstance(z, Tensor) and z.requires_grad and z.dim() > 1


def _nudge(lead: Tensor) -> Tensor:
    width = _SOFTNESS * lead.detach().abs().mean(tuple(range(1, lead.dim())), keepdim=True)
    step: Tensor = torch.special.expit(lead / width.clamp_min(1e-12))
    return step - step.detach()


def _jump(name: str, args: Any) -> Tensor | None:
    """The mask's nudge times what flipping it would change, if this call applies a mask."""
    masks = [z for z in args if hasattr(z, "nudge")]
    if len(masks) != 1:
        return None
    rest = [z.detach() if isinstance(z, Tensor) else z for z in args if z is not masks[0]]
    if name in _CASTS and args[0] is masks[0]:
        change: Tensor | float = 1.0
    elif name in ("mul", "rmul") and len(rest) == 1:
        change = rest[0]
    elif name == "where" and len(rest) == 2:
        change = rest[0] - rest[1]
    elif name == "masked_fill" and len(rest) == 2:
        change = rest[1] - rest[0]
    else:
        return None
    jump: Tensor = masks[0].nudge * torch.as_tensor(change).nan_to_num(0.0, 0.0, 0.0)
    return jump
