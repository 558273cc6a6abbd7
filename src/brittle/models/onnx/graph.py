"""An ONNX graph in a form that is easy to read and to change."""

from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

Array = NDArray[Any]


def attributes(node: NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _reads(node: NodeProto) -> Iterator[str]:
    """A branch or a loop may also read values from outside it."""
    yield from node.input
    for item in node.attribute:
        for inner in item.g.node:
            yield from _reads(inner)


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._numbers = model, count()
        self.constants = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        self.inputs = [value for value in model.graph.input if value.name not in self.constants]
        self.nodes: list[NodeProto] = []
        for node in model.graph.node:
            if node.op_type == "Constant" and "value" in (settings := attributes(node)):
                self.constants[node.output[0]] = numpy_helper.to_array(settings["value"])
            else:
                self.nodes.append(node)

    def has(self, kinds: Collection[str]) -> bool:
        return any(node.op_type in kinds for node in self.nodes)

    def maker_of(self, name: str) -> NodeProto | None:
        return next((node for node in reversed(self.nodes) if name in node.output), None)

    def readers_of(self, name: str) -> list[NodeProto]:
        return [node for node in self.nodes if name in node.input]

    def variable_inputs(self, node: NodeProto) -> list[str]:
        return [name for name in node.input if name and name not in self.constants]

    def back_from(self, name: str, kinds: Collection[str]) -> list[NodeProto]:
        """The nodes of these kinds that lead to a value, the last one first."""
        node = self.maker_of(name)
        if node is None or node.op_type not in kinds or not self.variable_inputs(node):
            return []
        return [node, *self.back_from(self.variable_inputs(node)[0], kinds)]

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        self.constants[name := f"brittle_{next(self._numbers)}"] = np.asarray(value, dtype)
        return name

    def add(self, kind: str, inputs: Sequence[str], output: str = "", **settings: Any) -> str:
        output = output or f"brittle_{next(self._numbers)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **settings))
        return output

    def up_to(self, output: str) -> onnx.ModelProto:
        """Only what it takes to compute that value."""
        needed, nodes = {output}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_reads(node))
        kept = (name for name in self.constants if name in needed)
        weights = [numpy_helper.from_array(self.constants[name], name) for name in kept]
        result = onnx.ValueInfoProto(name=output)
        graph = helper.make_graph(nodes[::-1], "guide", self.inputs, [result], weights)
        return helper.make_model(
            graph,
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
            ir_version=max(4, self._model.ir_version),  # before that, weights had to be inputs
        )
