"""A graph in plain float32 operators, through which a gradient can pass.

A quantised tensor becomes a float one that is cut off at the same limits, and not rounded. The
limits have to stay: a quantiser drops each ReLU whose work they do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto
from onnx.numpy_helper import from_array, to_array

from brittle.models.onnx.graph import Array, Graph, attributes

_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_BYTES = (TensorProto.UINT8, TensorProto.INT8)
_ONE_INPUT = ("AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu", "Softmax", "ReduceMean")
DYNAMIC = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")


def is_quantised(graph: Graph) -> bool:
    return any("Quantize" in node.op_type or "QLinear" in node.op_type for node in graph.nodes)


def widen(graph: Graph) -> None:
    """From any other precision to float32."""
    for name, value in graph.constants.items():
        if value.dtype.kind == "f":
            graph.constants[name] = value.astype(np.float32, copy=False)
    for value_type in (value.type.tensor_type for value in graph.inputs):
        if value_type.elem_type in _OTHER_FLOATS:
            value_type.elem_type = TensorProto.FLOAT
    for item in (item for node in graph.nodes for item in node.attribute):
        if item.name == "to" and item.i in _OTHER_FLOATS:
            item.i = TensorProto.FLOAT
        if item.name == "value" and item.t.data_type in _OTHER_FLOATS:
            item.t.CopyFrom(from_array(to_array(item.t).astype(np.float32)))


def to_float(graph: Graph, output: str) -> str:
    """Returns what `output` is called afterwards."""
    renamed: dict[str, str] = {}
    rewriter, nodes, graph.nodes = _Rewriter(graph), graph.nodes, []
    for node in nodes:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        if rule := rewriter.rules.get(node.op_type):
            renamed[node.output[0]] = rule(node)
        else:
            graph.nodes.append(node)
    return renamed.get(output, output)


class _Rewriter:
    """Each rule adds the nodes that stand for one, and returns the name of their result."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.add, self.constant = graph, graph.add, graph.constant
        # For a quantised value, its real one, so that it need not be scaled up and down again.
        self._real: dict[str, tuple[str, float, float]] = {}
        self.rules: dict[str, Callable[[NodeProto], str]] = {
            "QuantizeLinear": lambda n: self._quantised(n, n.input[0], *n.input[1:]),
            "DequantizeLinear": lambda n: self._real_of(n.input, axis=attributes(n).get("axis", 1)),
            "QLinearConv": self._convolution,
            "QLinearMatMul": self._binary,
            "QLinearAdd": self._binary,
            "QLinearMul": self._binary,
            "QLinearConcat": self._concat,
            "QGemm": self._gemm,
            **{f"QLinear{kind}": self._unary for kind in _ONE_INPUT},
            "DynamicQuantizeLinear": self._unquantised,
            "ConvInteger": self._on_integers,
            "MatMulInteger": self._on_integers,
            "DynamicQuantizeMatMul": self._dynamic_product,
            "MatMulIntegerToFloat": self._product_to_float,
            "Cast": self._cast,
            "ImageScaler": self._image_scaler,
            "FusedConv": self._fused,
            "FusedGemm": self._fused,
            "BiasGelu": self._gelu,
            "FastGelu": self._gelu,
            "QuickGelu": self._quick_gelu,
        }

    def _quantised(self, node: NodeProto, x: str, scale: str, zero: str = "") -> str:
        step, offset = float(self._value(scale).item()), float(self._value(zero).item())
        usual = np.int8 if attributes(node).get("output_dtype") == TensorProto.INT8 else np.uint8
        limits = np.iinfo(self.graph.constants[zero].dtype if zero else usual)
        low, high = ((limit - offset) * step for limit in (limits.min, limits.max))
        x = self.add("Relu", [x]) if low == 0 else self.add("Max", [x, self.constant(low)])
        real = self.add("Min", [x, self.constant(high)])
        levels = self.add("Add", [self.add("Div", [real, scale]), self.constant(offset)])
        self._real[levels] = real, step, offset
        return levels

    def _real_of(self, names: Sequence[str], axis: int = 1) -> str:
        """From the names of a quantised value, its scale and its zero point."""
        x, scale, zero = [*names, ""][:3]
        step, offset = self._value(scale, 1), self._value(zero)
        if (whole := self.graph.constants.get(x)) is not None:
            along = [-1 if place == axis % max(1, whole.ndim) else 1 for place in range(whole.ndim)]
            step, offset = (v.reshape(along if v.size > 1 else ()) for v in (step, offset))
            return self.constant((whole.astype(np.float32) - offset) * step)
        real, *made_with = self._real.get(x, ("",))
        if made_with == [step.item(), offset.item()]:
            return real
        return self.add("Mul", [self.add("Sub", [x, self.constant(offset)]), self.constant(step)])

    def _value(self, name: str, default: float = 0) -> Array:
        return np.asarray(self.graph.constants[name] if name else default, np.float32)

    def _convolution(self, node: NodeProto) -> str:
        x, weight, output, bias = node.input[:3], node.input[3:6], node.input[6:8], node.input[8:]
        inputs = [self._real_of(x), self._real_of(weight, axis=0), *self._bias(bias, x, weight)]
        return self._quantised(node, self.add("Conv", inputs, **self._settings(node)), *output)

    def _gemm(self, node: NodeProto) -> str:
        x, weight, bias, output = node.input[:3], node.input[3:6], node.input[6:7], node.input[7:]
        axis = 0 if attributes(node).get("transB") else 1
        inputs = [
            self._real_of(x),
            self._real_of(weight, axis=axis),
            *self._bias(bias, x, weight),
        ]
        product = self.add("Gemm", inputs, **self._settings(node))
        return self._quantised(node, product, *output) if any(output) else product

    def _bias(self, bias: list[str], x: list[str], weight: list[str]) -> list[str]:
        step = self._value(x[1]) * self._value(weight[1])
        return [self.constant(self._value(name) * step) for name in bias if name]

    def _binary(self, node: NodeProto) -> str:
        inputs = [self._real_of(node.input[start : start + 3], axis=-1) for start in (0, 3)]
        result = self.add(node.op_type.removeprefix("QLinear"), inputs)
        return self._quantised(node, result, *node.input[6:])

    def _unary(self, node: NodeProto) -> str:
        kind, x = node.op_type.removeprefix("QLinear"), self._real_of(node.input[:3])
        return self._quantised(node, self.add(kind, [x], **self._settings(node)), *node.input[3:])

    def _concat(self, node: NodeProto) -> str:
        parts = [self._real_of(node.input[i : i + 3]) for i in range(2, len(node.input), 3)]
        joined = self.add("Concat", parts, **self._settings(node))
        return self._quantised(node, joined, *node.input[:2])

    def _unquantised(self, node: NodeProto) -> str:
        """Its limits are those of the values themselves, so it cuts nothing off."""
        for name, value in zip(node.output[1:], (1, 0), strict=True):
            self.graph.constants[name] = np.asarray(value, np.float32)
        return str(node.input[0])

    def _on_integers(self, node: NodeProto) -> str:
        kind = node.op_type.removesuffix("Integer")
        x, weight, x_zero, weight_zero = [*node.input, "", ""][:4]
        x = self._real_of([x, "", x_zero]) if self._value(x_zero).any() else x
        weight = self._real_of([weight, "", weight_zero], axis=0 if kind == "Conv" else -1)
        return self.add(kind, [x, weight], **self._settings(node))

    def _dynamic_product(self, node: NodeProto) -> str:
        product = self.add("MatMul", [node.input[0], self._real_of(node.input[1:4], axis=-1)])
        return self._plus(product, node.input[4:])

    def _product_to_float(self, node: NodeProto) -> str:
        inputs = [self._real_of(node.input[start:6:2], axis=-1) for start in (0, 1)]
        return self._plus(self.add("MatMul", inputs), node.input[6:])

    def _plus(self, x: str, bias: list[str]) -> str:
        return self.add("Add", [x, bias[0]]) if any(bias) else x

    def _cast(self, node: NodeProto) -> str:
        kind = attributes(node)["to"]
        return self.add("Cast", node.input, to=TensorProto.FLOAT if kind in _BYTES else kind)

    def _image_scaler(self, node: NodeProto) -> str:
        settings = attributes(node)
        scaled = self.add("Mul", [node.input[0], self.constant(settings.get("scale", 1))])
        bias = np.reshape(settings.get("bias", 0), (-1, 1, 1))
        return self.add("Add", [scaled, self.constant(bias)])

    def _fused(self, node: NodeProto) -> str:
        settings = attributes(node)
        plain = {k: v for k, v in self._settings(node).items() if not k.startswith("activation")}
        x = self.add(node.op_type.removeprefix("Fused"), node.input[:3], **plain)
        kind = settings["activation"].decode()
        names = ("min", "max") if kind == "Clip" else ("alpha", "beta")
        given = dict(zip(names, settings.get("activation_params", ()), strict=False))
        return self.add(kind, [self._plus(x, node.input[3:])], **given)

    def _gelu(self, node: NodeProto) -> str:
        x = self._plus(node.input[0], node.input[1:])
        return self.add("Gelu", [x], approximate="tanh" if node.op_type == "FastGelu" else "none")

    def _quick_gelu(self, node: NodeProto) -> str:
        slope = self.constant(attributes(node).get("alpha", 1.702))
        gate = self.add("Sigmoid", [self.add("Mul", [node.input[0], slope])])
        return self.add("Mul", [node.input[0], gate])

    def _settings(self, node: NodeProto) -> dict[str, Any]:
        return {k: v for k, v in attributes(node).items() if k not in ("channels_last", "opset")}
