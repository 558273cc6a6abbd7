"""Gradients that see past flat spots, while the forward pass stays exactly the model's own.

A ReLU that is off, a saturated tanh and a rounding step all report a slope of zero, however
little it would take to change their output. Inside `Surrogate`, they report the slope of a
blurred version instead. Nothing in the model is edited: the calls are caught as they are made.
"""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_RAMPS = {"relu6", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "mish", "softplus"}
_SATURATING = {"tanh", "sigmoid", "hardtanh", "hardsigmoid", "softsign", "clamp", "clip"}
_STAIRS = {"round", "floor", "ceil", "trunc", "sign"}
_FIRST_LAYERS = {"conv2d", "convolution", "linear"}

Kind = Literal["ramp", "saturating"]
Call = Callable[[Tensor], Tensor]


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

    `blur` has one value per image. With `bridge`, the pixels, the model is taken to cut the
    graph before its first layer (JPEG, a median filter, a cast to integers), and that layer's
    input is tied straight to them. With `switch_on`, a `no_grad` inside the model is overruled.
    """

    def __init__(self, blur: Tensor | None, bridge: Tensor | None, switch_on: bool) -> None:
        super().__init__()
        self.blur, self.bridge, self.switch_on = blur, bridge, switch_on
        self.kinds: set[Kind] = set()  # of the activations that it has blurred

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # The calls that switch gradients off and on come through here too, with no tensor.
        if self.switch_on and args and isinstance(args[0], Tensor | list | tuple):
            with torch.enable_grad():
                return self._run(func, args, kwargs or {})
        return self._run(func, args, kwargs or {})

    def _run(self, func: Any, args: Any, options: dict[str, Any]) -> Any:
        z = args[0] if args else None
        if not isinstance(z, Tensor) or not z.is_floating_point() or not torch.is_grad_enabled():
            return func(*args, **options)

        def call(z: Tensor) -> Any:
            return func(z, *args[1:], **options)

        name = call_name(func)
        if self.bridge is not None and name in _FIRST_LAYERS and z.numel() == self.bridge.numel():
            tie, self.bridge = (self.bridge - self.bridge.detach()).reshape(z.shape), None
            return call(z + tie.to(z.dtype))
        if not z.requires_grad:
            return call(z)
        if name in _STAIRS:
            return _Rerouted.apply(z, call, 1.0)
        is_activation = name == "relu" or name in _RAMPS or name in _SATURATING
        if self.blur is None or not is_activation or z.dim() < 2 or len(z) != len(self.blur):
            return call(z)
        self.kinds.add("saturating" if name in _SATURATING else "ramp")
        with torch.no_grad():
            slope = _blurred_slope(name, call, z.detach(), self.blur)
        return _Rerouted.apply(z, call, slope)


def _blurred_slope(name: str, call: Call, z: Tensor, blur: Tensor) -> Tensor:
    """Its tails fall off slowly, so even a unit that is far from switching has some say."""
    typical = z.abs().mean(tuple(range(1, z.dim())), keepdim=True)
    width = (typical * blur.view_as(typical)).clamp_min(1e-4).to(z.dtype)
    if name == "relu":
        return (z / z.abs().add_(width)).add_(1).mul_(0.5)

    def secant(reach: Tensor) -> Tensor:
        return (call(z + reach) - call(z - reach)) / (2 * reach)

    return torch.lerp(secant(8 * width), secant(2 * width), 0.6)


def call_name(func: Any) -> str:
    """One name for `F.relu`, `Tensor.relu_` and an exported graph's `aten.relu.default`."""
    return str(getattr(func, "__name__", "")).split(".")[0].strip("_")


class LastSquash(TorchFunctionMode):
    """Remembers the input of the latest softmax or sigmoid, which no saturation has touched."""

    _latest: tuple[Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        before = args[0].clone() if args and call_name(func) in ("softmax", "sigmoid") else None
        after = func(*args, **(kwargs or {}))
        if before is not None:
            self._latest = before, after.detach().clone()
        return after

    def source_of(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The input, and for each row whether `scores` are bit for bit what came of it.

        They are not in an average of several softmaxes, however well those agree.
        """
        if self._latest is None or self._latest[0].numel() != scores.numel():
            return scores, torch.zeros_like(scores[:, :1], dtype=torch.bool)
        before, after = (tensor.reshape(scores.shape).to(scores) for tensor in self._latest)
        return before, (after == scores).all(1, keepdim=True)

    def undo(self, scores: Tensor) -> Tensor:
        """Logits for these probabilities: the originals if they were seen, else logarithms."""
        before, is_source = self.source_of(scores)
        tiny = torch.finfo(scores.dtype).tiny
        rest = (1 - scores + tiny).log() if scores.shape[1] == 1 else 0
        return torch.where(is_source, before, (scores + tiny).log() - rest)
