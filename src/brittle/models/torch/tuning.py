"""A private, faster copy of a model for the attacks to run on. Verdicts never come from it."""

import copy
import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_weights

Pair = tuple[str, str]  # the names of a convolution, and of the BatchNorm that it feeds


class FoldFinder:
    """Watches one forward pass, so it needs no tracing and works with any Python in `forward`."""

    def __init__(self, module: nn.Module) -> None:
        self._names = {layer: name for name, layer in module.named_modules()}

    def __enter__(self) -> FoldFinder:
        self._latest: tuple[nn.Module, Tensor] | None = None
        self._calls: Counter[nn.Module] = Counter()
        self._pairs: list[tuple[nn.Module, nn.Module]] = []
        self.first_range: tuple[float, float] | None = None  # of what the first layer is given
        kinds = (nn.Conv2d, nn.BatchNorm2d, nn.Linear)
        plain = (layer for layer in self._names if type(layer) in kinds)
        self._hooks = [layer.register_forward_hook(self._see) for layer in plain]
        return self

    def __exit__(self, *_: object) -> None:
        self._latest = None
        for hook in self._hooks:
            hook.remove()

    def _see(self, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        if not self._calls and inputs:
            self.first_range = float(inputs[0].min()), float(inputs[0].max())
        self._calls[layer] += 1
        if isinstance(layer, nn.Linear):
            return
        if isinstance(layer, nn.Conv2d):
            self._latest = layer, output
        elif self._latest and inputs and inputs[0] is self._latest[1] and layer.track_running_stats:
            self._pairs.append((self._latest[0], layer))

    @property
    def pairs(self) -> list[Pair]:
        once = (pair for pair in self._pairs if all(self._calls[layer] == 1 for layer in pair))
        return [(self._names[conv], self._names[norm]) for conv, norm in once]


class _StemGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Any) -> Tensor:
        ctx.layer, ctx.size = layer, x.shape[2:]
        return nn.Conv2d.forward(layer, x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer = ctx.layer
        patches = layer.weight.flatten(1).T.to(gradient) @ gradient.flatten(2)
        return F.fold(patches, ctx.size, layer.kernel_size, 1, layer.padding, layer.stride), None


class _Stem(nn.Conv2d):
    """A strided first layer. On a CPU, the usual kernel for its gradient wastes most of each
    vector on so few channels, and takes a third of a small network's time."""

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        is_plain = layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
        overlap = layer.weight[0].numel() / math.prod(layer.stride)
        is_stem = layer.in_channels <= 4 and min(layer.stride) > 1 and overlap <= 16
        return type(layer) is nn.Conv2d and layer.weight.is_cpu and is_plain and is_stem

    def forward(self, input: Tensor) -> Tensor:
        if not (input.requires_grad and torch.is_grad_enabled()):
            return super().forward(input)  # where a repair can still give it a graph
        output: Tensor = _StemGradient.apply(input, self)
        return output


def tuned_copy(module: nn.Module, pairs: list[Pair], channels_last: bool) -> nn.Module:
    """With each BatchNorm folded into its convolution."""
    tuned = copy.deepcopy(module)
    for conv_name, norm_name in pairs:
        conv: Any = tuned.get_submodule(conv_name)
        norm: Any = tuned.get_submodule(norm_name)
        statistics = norm.running_mean, norm.running_var, norm.eps
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, *statistics, norm.weight, norm.bias
        )
        tuned.set_submodule(norm_name, nn.Identity())
    for layer in tuned.modules():
        if isinstance(layer, nn.Conv2d) and _Stem.suits(layer):
            layer.__class__ = _Stem
        if channels_last and isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
    return tuned.requires_grad_(False)
