"""Activations that an export has taken apart, put together again.

Attacks blur an activation, and judge the ground by its kind. In pieces, a GELU is not seen at all,
and a SiLU passes for a sigmoid, which saturates.
"""

import math

from onnx import NodeProto

from brittle.models.onnx.graph import Graph, attributes


def rejoin_activations(graph: Graph) -> None:
    for node in list(graph.nodes):
        if node.op_type == "Erf":
            _rejoin_gelu(graph, node)
        elif node.op_type == "Sigmoid":
            _rejoin_gate(graph, node, "Swish")
        elif node.op_type == "HardSigmoid" and _is_near(attributes(node).get("alpha", 0), 1 / 6):
            _rejoin_gate(graph, node, "HardSwish")


def _rejoin_gate(graph: Graph, gate: NodeProto, kind: str) -> None:
    for reader in graph.readers_of(gate.output[0]):
        if reader.op_type == "Mul" and set(reader.input) == {gate.input[0], gate.output[0]}:
            _become(reader, kind, gate.input[0])


def _rejoin_gelu(graph: Graph, erf: NodeProto) -> None:
    """x · ½ · (1 + erf(x / √2)), with the factors in any order."""
    x, scale = _scaled(graph, erf.input[0])
    node = _only_reader(graph, erf)
    if not (_is_near(scale, 0.5**0.5) and node and node.op_type == "Add"):
        return
    if not _is_near(_number(graph, node), 1):
        return
    factor, has_x = 1.0, False
    while (product := _only_reader(graph, node)) and product.op_type == "Mul":
        other = next((name for name in product.input if name != node.output[0]), "")
        if other in graph.constants:
            factor *= _number(graph, product)
        else:
            source, scale = (x, 1.0) if other == x else _scaled(graph, other)
            if source != x or has_x:
                return
            factor, has_x = factor * scale, True
        if has_x and _is_near(factor, 0.5):
            _become(product, "Gelu", x)
            return
        node = product


def _scaled(graph: Graph, name: str) -> tuple[str, float]:
    """The value that this one is a multiple of, and by what."""
    node = graph.maker_of(name)
    if node and node.op_type in ("Mul", "Div") and len(graph.variable_inputs(node)) == 1:
        number = _number(graph, node) or math.nan
        return graph.variable_inputs(node)[0], number if node.op_type == "Mul" else 1 / number
    return name, 1.0


def _number(graph: Graph, node: NodeProto) -> float:
    values = [graph.constants[name] for name in node.input if name in graph.constants]
    return float(values[0].item()) if values and values[0].size == 1 else math.nan


def _only_reader(graph: Graph, node: NodeProto) -> NodeProto | None:
    readers = graph.readers_of(node.output[0])
    return readers[0] if len(readers) == 1 else None


def _is_near(value: float, expected: float) -> bool:
    return math.isclose(value, expected, rel_tol=1e-3)


def _become(node: NodeProto, kind: str, x: str) -> None:
    node.op_type, node.input[:] = kind, [x]
