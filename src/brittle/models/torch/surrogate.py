"""Gradients that see past flat spots, while the forward pass stays exactly the model's own.

A ReLU that is off, a saturated tanh and a rounding step all report a slope of zero, however
little it would take to change their output. Inside `Surrogate`, they report the slope of a
blurred version instead. Nothing in the model is edited: the calls are caught as they are made.
"""

from collections import Counter
from collections.abc import Callable, Sized
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from brittle.models.outputs import call_name

_RAMPS = {"relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus"}
_SATURATING = {"tanh", "sigmoid", "hardtanh", "hardsigmoid", "softsign", "clamp", "clip"}
_STAIRS = {"round", "floor", "ceil", "trunc", "sign"}
_SIGN_WIDTH = 0.08  # of a layer's typical value
_LEAST_SHARE = 0.01  # of all activations' values, for a kind to count
_FIRST_LAYERS = {"conv2d", "convolution", "linear"}

# What stands in for the gradient where the model's own is dead.
Repair = Literal["none", "whole-backward", "straight-through", "switched-on", "rejoin", "bridge"]
Call = Callable[[Tensor], Tensor]


class _Blur(NamedTuple):
    shares: Tensor  # of the typical size, for each image
    least: Tensor
    half: Tensor

    @classmethod
    def of(cls, shares: Tensor) -> _Blur:
        return cls(shares, shares.new_full((), 1e-12), shares.new_full((), 0.5))


class _Rerouted(torch.autograd.Function):
    """A call's own value, with a slope of our choosing."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, call: Call, slope: Tensor | float) -> Tensor:
        ctx.slope = slope
        value = call(z)
        if value is z:
            ctx.mark_dirty(z)
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * ctx.slope, None, None


class Surrogate(TorchFunctionMode):
    """Pass gradients through rounding, and blur activations by a share of their typical size.

    `blur` has one value per image. Each repair from "switched-on" does what those before it do:
    - "switched-on" overrules a `no_grad` or an `inference_mode` inside the model.
    - "rejoin" ties a first layer's input straight to the pixels, in each branch that has cut the
      graph before it (JPEG, a median filter, a cast to integers).
    - "bridge" ties the very first even if it has a graph, which may be dead.
    """

    def __init__(self, repair: Repair, pixels: Tensor, blur: Tensor | None = None) -> None:
        super().__init__()
        self.pixels, self.blur = pixels, None if blur is None else _Blur.of(blur)
        self.rejoins, self._ties_next = repair in ("rejoin", "bridge"), repair == "bridge"
        self.switch_on = self.rejoins or repair == "switched-on"
        self.leaves: set[Tensor] = set()  # what a backward pass would leave a gradient on

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.leaves.update(z for z in args if isinstance(z, Tensor) and _is_trainable(z))
        if call_name(func) in ("numpy", "array"):  # which would refuse a tensor with a graph
            return func(args[0].detach(), *args[1:], **(kwargs or {}))
        # The calls that switch gradients off and on come through here too, with no tensor.
        if self.switch_on and args and isinstance(args[0], Tensor | list | tuple):
            with torch.inference_mode(False), torch.enable_grad():
                args = tree_map_only(Tensor, lambda z: z.clone() if z.is_inference() else z, args)
                return self._run(func, args, kwargs or {})
        return self._run(func, args, kwargs or {})

    def _run(self, func: Any, args: Any, options: dict[str, Any]) -> Any:
        z = args[0] if args else None
        if not isinstance(z, Tensor) or not z.is_floating_point() or not torch.is_grad_enabled():
            return func(*args, **options)

        def call(z: Tensor) -> Any:
            return func(z, *args[1:], **options)

        name = call_name(func)
        is_first = self.rejoins and name in _FIRST_LAYERS and z.numel() == self.pixels.numel()
        if is_first and (self._ties_next or not z.requires_grad):
            self._ties_next = False
            return call(_tied(z, self.pixels))
        if not z.requires_grad:
            return call(z)
        if name == "sign" and z.dim() >= 2:
            return _Rerouted.apply(z, call, _sign_slope(z.detach()))
        if name in _STAIRS:
            return _Rerouted.apply(z, call, 1.0)
        if self.blur is None or not _is_activation(name, z, len(self.blur.shares)):
            return call(z)
        with torch.no_grad():
            slope = _blurred_slope(name, call, z.detach(), self.blur)
        return _Rerouted.apply(z, call, slope)


def _tied(z: Tensor, pixels: Tensor) -> Tensor:
    """With the slope of a normalisation, so that this branch weighs rightly beside others."""
    given, seen = pixels.detach(), z.detach().reshape(pixels.shape)
    slope = (seen.std(1, keepdim=True) / given.std(1, keepdim=True)).nan_to_num(1.0, 1.0)
    return z + ((pixels - given) * slope.clamp_min(1e-3)).reshape(z.shape).to(z.dtype)


def _is_trainable(z: Tensor) -> bool:
    return z.requires_grad and z.is_leaf


def _sign_slope(z: Tensor) -> Tensor:
    """Steepest where a unit is about to flip, and about 1 on average."""
    width = _SIGN_WIDTH * z.abs().mean(tuple(range(1, z.dim())), keepdim=True).clamp_min(1e-12)
    return (1 + z.abs() / width) ** -2 / _SIGN_WIDTH


def _blurred_slope(name: str, call: Call, z: Tensor, blur: _Blur) -> Tensor:
    """Its tails fall off slowly, so even a unit that is far from switching has some say."""
    size = z.abs()
    typical = size.mean(tuple(range(1, z.dim())), keepdim=True)
    if name == "relu":  # the commonest, in as few operations as can be
        width = torch.addcmul(blur.least, typical, blur.shares.view_as(typical))
        return torch.addcdiv(blur.half, z, size.add_(width), value=0.5).to(z.dtype)
    width = (typical * blur.shares.view_as(typical)).clamp_min(1e-4).to(z.dtype)

    def secant(reach: Tensor) -> Tensor:
        return (call(z + reach) - call(z - reach)) / (2 * reach)

    return torch.lerp(secant(8 * width), secant(2 * width), 0.6)


class Activations(TorchFunctionMode):
    """Watches a gradient pass for the kinds of activation that `Surrogate` would blur."""

    def __init__(self, saved: Sized) -> None:
        """`saved` grows whenever the pass keeps a tensor for its way back."""
        super().__init__()
        self.saved = saved
        self.images = torch.Size()  # the shape of the batch that is passing
        self._values = Counter[str]()
        # Under checkpointing they keep nothing, and run again later, where no blur reaches them.
        self.are_recomputed = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        before, name = len(self.saved), call_name(func)
        result = func(*args, **(kwargs or {}))
        if _is_activation(name, result, self.images[0]) and result.requires_grad:
            self.are_recomputed |= len(self.saved) == before
            is_clamp = name in ("clamp", "clip")
            limits = [limit for limit in (*args[1:], *(kwargs or {}).values()) if limit is not None]
            saturates = name in _SATURATING and not (is_clamp and len(limits) < 2)
            if not (is_clamp and result.shape == self.images):  # that only keeps pixels in range
                self._values["saturating" if saturates else "ramp"] += result.numel()
        return result

    @property
    def kinds(self) -> frozenset[str]:
        """A clamp on the probabilities, or a few gates, do not shape the landscape."""
        least = _LEAST_SHARE * self._values.total()
        return frozenset(kind for kind, values in self._values.items() if values > least)


def _is_activation(name: str, z: Any, rows: int) -> bool:
    is_named_so = name == "relu" or name in _RAMPS or name in _SATURATING
    return is_named_so and isinstance(z, Tensor) and z.dim() >= 2 and len(z) == rows
