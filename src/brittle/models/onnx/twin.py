"""An ONNX graph as a torch module that gives the scores before any softmax."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from onnx2pytorch import ConvertModel
from onnx2pytorch.operations import LayerNorm, Swish
from torch import Tensor, nn
from torch.nn import functional as F

from brittle.models.onnx.activations import rejoin_activations
from brittle.models.onnx.floating import to_float, widen
from brittle.models.onnx.graph import Graph, attributes
from brittle.models.onnx.inlet import Inlet

_RESHAPING = {"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_NAMING = {"ZipMap", "ArrayFeatureExtractor", "LabelEncoder", "Gather", "ArgMax", "TopK"}
_LIMITING = {"Min", "Max"}
_QUANTISING = {"Add", "Div", "Relu", "Sub", "Mul"}


class Twin(nn.Module):
    def __init__(self, graph: Graph, inlet: Inlet, output: str, *, is_label: bool) -> None:
        super().__init__()
        self.inlet, self.batch = inlet, inlet.batch
        for node in graph.back_from(output, _RESHAPING | (_NAMING if is_label else {"ZipMap"})):
            output = graph.variable_inputs(node)[0]
        graph = Graph(graph.up_to(output))  # a copy
        if (test := graph.maker_of(output)) and test.op_type in ("Greater", "GreaterOrEqual"):
            output = graph.add("Sub", test.input)  # one score, and its threshold
        widen(graph)
        graph = Graph(_simplified(graph.up_to(output)))
        output = _unsaturated(graph, to_float(graph, output))
        if inlet.batch and "N" in inlet.axes:
            _free_batch(graph, inlet.batch)
        rejoin_activations(graph)
        _shield_weights(graph)
        with warnings.catch_warnings(action="ignore"):
            self.net = ConvertModel(graph.up_to(output))
        self.net.needed_by = {}  # which it would copy on every call, to free what a graph keeps
        for layer in self.net.modules():
            if isinstance(layer, LayerNorm):
                layer.__class__ = _QuickLayerNorm
            elif isinstance(layer, Swish) and layer.alpha == 1:
                layer.__class__ = _Silu

    def forward(self, images: Tensor) -> Tensor:
        size, parts = self.batch or len(images), []
        for part in images.split(size):
            padding = part.detach()[:1].expand(size - len(part), *part.shape[1:])
            whole = torch.cat([part, padding]) if len(padding) else part
            with warnings.catch_warnings(action="ignore"):
                parts.append(self.net(self.inlet.arranged(whole)).reshape(size, -1)[: len(part)])
        return torch.cat(parts)

    def try_any_batch(self, images: Tensor) -> None:
        """Take whole batches from now on, if that gives the same as the file's own size does."""
        if self.batch is None or "N" not in self.inlet.axes:
            return
        images = images[torch.arange(3 if self.batch == 2 else 2) % len(images)]
        expected, self.batch = self(images), None
        try:
            is_same = torch.allclose(
                self(images), expected, atol=1e-3 * float(expected.abs().max())
            )
        except RuntimeError, IndexError:
            is_same = False
        self.batch = None if is_same else self.inlet.batch


class _QuickLayerNorm(LayerNorm):  # type: ignore[misc]
    """In one call, where the converter's own takes a pass over the values for each step."""

    def forward(self, x: Tensor, *affine: Tensor) -> tuple[Tensor]:
        shape = x.shape[self.axis :]
        weight, bias = [*(each.expand(shape) for each in affine), None, None][:2]
        return (F.layer_norm(x, shape, weight, bias, self.eps),)


class _Silu(Swish):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return F.silu(x)


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """With functions inlined, constants worked out, and BatchNorm folded in."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # so weights are constants
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    with TemporaryDirectory(prefix="brittle-") as folder:
        options.optimized_model_filepath = str(Path(folder, "simplified.onnx"))
        onnxruntime.InferenceSession(
            model.SerializeToString(),
            options,
            ["CPUExecutionProvider"],
            disabled_optimizers=["MatMulAddFusion"],  # which merges the batch into other axes
        )
        return onnx.load(options.optimized_model_filepath)


def _unsaturated(graph: Graph, output: str) -> str:
    """The value before a last softmax, and before the limits that a quantiser has set on it."""
    for node in graph.back_from(output, _RESHAPING | _LIMITING | _QUANTISING | {"Softmax"}):
        if len(graph.variable_inputs(node)) > 1:  # such as a sum of several softmaxes
            break
        if node.op_type == "Softmax":
            output = node.input[0]
            break
    for node in graph.back_from(output, _RESHAPING | _LIMITING):
        if len(graph.variable_inputs(node)) > 1:
            break
        output = node.input[0]
    return output


def _free_batch(graph: Graph, batch: int) -> None:
    """An export for one batch size has that number written into its shapes and its tokens."""
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        if node.op_type == "Reshape" and node.input[-1] in graph.constants:
            first, *rest = graph.constants[node.input[-1]].tolist() or [0]
            if first > 0 and (-1 not in rest or first == batch):
                node.input[1] = graph.constant([0 if -1 in rest else -1, *rest], np.int64)
                del node.attribute[:]  # so that 0 copies a side
        if node.op_type == "Concat" and attributes(node)["axis"] and graph.variable_inputs(node):
            _spread_tokens(graph, node)
        graph.nodes.append(node)


def _spread_tokens(graph: Graph, concat: onnx.NodeProto) -> None:
    shape = graph.add("Shape", graph.variable_inputs(concat)[:1])
    rows = graph.add("Gather", [shape, graph.constant([0], np.int64)])
    for place, name in enumerate(concat.input):
        if (token := graph.constants.get(name)) is not None and token.ndim > 1:
            sides = graph.add("Concat", [rows, graph.constant(token.shape[1:], np.int64)], axis=0)
            concat.input[place] = graph.add("Expand", [graph.constant(token[:1]), sides])


def _shield_weights(graph: Graph) -> None:
    """The converter takes any stored operand of a product for the matrix of a linear layer."""
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        for place, name in enumerate(node.input if node.op_type == "MatMul" else ()):
            if name in graph.constants:
                value = numpy_helper.from_array(graph.constants[name])
                node.input[place] = graph.add("Constant", [], value=value)
        graph.nodes.append(node)
