"""Gradients for a quantised network, from a float twin that runs beside it call by call.

Every value stays the quantised network's own. Only the slopes are the twin's.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_any, tree_map_only

from brittle.models.outputs import call_name

Layer = Callable[[Tensor], Tensor]

_ENTRIES_AND_EXITS = {
    "quantize_per_tensor", "quantize_per_tensor_dynamic", "quantize_per_channel",
    "dequantize", "dequantize_per_tensor", "dequantize_per_channel",
}  # fmt: skip
# What each `torch.ops.quantized` call does in float. The rest of its arguments scale the output.
_IN_FLOAT: dict[str, Callable[..., Tensor]] = {
    "add": lambda a, b, *_: a + b,
    "mul": lambda a, b, *_: a * b,
    "matmul": lambda a, b, *_: a @ b,
    "cat": lambda parts, dim=0, *_: torch.cat(parts, dim),
    "batch_norm2d": lambda x, w, b, mean, var, eps, *_: F.batch_norm(x, mean, var, w, b, eps=eps),
    "layer_norm": lambda x, shape, w, b, eps, *_: F.layer_norm(x, shape, w, b, eps),
    "group_norm": lambda x, groups, w, b, eps, *_: F.group_norm(x, groups, w, b, eps),
    "leaky_relu": lambda x, slope, *_: F.leaky_relu(x, slope),
    "softmax": lambda x, dim, *_: x.softmax(dim),
    "hardswish": lambda x, *_: F.hardswish(x),
    "sigmoid": lambda x, *_: x.sigmoid(),
    "relu6": lambda x, *_: F.relu6(x),
    "elu": lambda x, *_: F.elu(x),
}


def is_quantised_call(func: Any) -> bool:
    is_operator = getattr(func, "__module__", None) == "torch._ops.quantized"
    return is_operator or call_name(func) in _ENTRIES_AND_EXITS


class QuantisedCalls(TorchFunctionMode):
    """Watches a pass for them. They need not come from any module."""

    seen = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.seen |= is_quantised_call(func)
        return func(*args, **(kwargs or {}))


class FloatTwin(TorchFunctionMode):
    """An integer tensor cannot have a graph, so each carries a float `twin` that does."""

    def __init__(self) -> None:
        super().__init__()
        self._layers: dict[Any, Layer] = {}  # by packed weights, which are slow to unpack

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = kwargs or {}
        if not is_quantised_call(func) and not tree_any(_has_twin, args):
            return func(*args, **options)
        twins = tree_map_only(Tensor, lambda z: getattr(z, "twin", z), args)
        real = func(*tree_map_only(Tensor, _without_graph, args), **options)
        if not isinstance(real, Tensor) or tree_any(_is_quantised, twins):
            return real
        twin = self._in_float(func, twins, options)
        if twin is None or twin.shape != real.shape or not twin.is_floating_point():
            return real
        if real.is_floating_point():
            return real + (twin - twin.detach())
        exact = real.dequantize() + (twin - twin.detach()) if real.is_quantized else twin
        real.twin = exact  # type: ignore[attr-defined]
        return real

    def _in_float(self, func: Any, args: Any, options: dict[str, Any]) -> Any:
        name = call_name(func)
        if name in _ENTRIES_AND_EXITS:
            return args[0]
        if not is_quantised_call(func):  # pooling, reshaping and the like take either kind
            return None if name == "int_repr" else func(*args, **options)
        name_alone = name.removesuffix("_fp16").removesuffix("_dynamic")
        kind = name_alone if name_alone in _IN_FLOAT else name_alone.removesuffix("_relu")
        if kind in ("linear", "conv2d"):
            if args[1] not in self._layers:
                self._layers[args[1]] = _unpacked(name, args[1])
            twin = self._layers[args[1]](args[0])
        elif operation := _IN_FLOAT.get(kind.removesuffix("_scalar")):
            twin = operation(*args, *options.values())
        else:
            return args[0]
        return twin if kind == name_alone else twin.relu()


def _without_graph(z: Tensor) -> Tensor:
    return z.detach() if z.requires_grad else z  # the same object, for calls that work in place


def _has_twin(value: Any) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "twin")


def _is_quantised(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_quantized


def _unpacked(name: str, packed: Any) -> Layer:
    if name.startswith("conv2d"):
        weight, bias = packed.unpack()
        weight = weight.dequantize()
        geometry = packed.stride(), packed.padding(), packed.dilation(), packed.groups()
        return lambda x: F.conv2d(x, weight, bias, *geometry)
    ops = torch.ops.quantized
    weight, bias = (ops.linear_unpack_fp16 if name.endswith("fp16") else ops.linear_unpack)(packed)
    weight = weight.dequantize()
    return lambda x: F.linear(x, weight, bias)
