"""An ONNX file's outputs, as one row of plain numbers or names for each image."""

from typing import Any

import numpy as np

from brittle.models.onnx.floating import is_quantised
from brittle.models.onnx.graph import Array, Graph, attributes

_TO_NAMES = {"Identity", "Cast", "Reshape", "ZipMap", "ArrayFeatureExtractor", "Gather"}
_MOST_PROBABILITY = 1.5


class Outlets:
    def __init__(self, graph: Graph, outputs: list[str]) -> None:
        self._graph, self._outputs = graph, outputs
        self._has_rounded_softmax = is_quantised(graph) and graph.has(("Softmax", "QLinearSoftmax"))

    def as_rows(self, name: str, output: Any, count: int) -> Array:
        if isinstance(output, list) and isinstance(output[0], dict):  # a map for each image
            keys = self._map_keys(name) or list(output[0])
            output = np.array([[scores[key] for key in keys] for scores in output], np.float32)
        rows: Array = np.asarray(output)
        if rows.size % count or not rows.size:
            return np.zeros((count, 0), int)  # it is not about the images
        is_batched = rows.ndim > 2 and len(rows) == count
        rows = rows if is_batched else rows.reshape(count, -1)
        if rows.dtype in (np.int8, np.uint8):
            rows = self._dequantised(name, rows)
        if self._has_rounded_softmax and rows.dtype.kind == "f" and rows[0].size > 1:
            sums = rows.sum(tuple(range(1, rows.ndim)), keepdims=True)
            if rows.min() >= 0 and 0 < sums.min() <= sums.max() < _MOST_PROBABILITY:
                rows = rows / sums  # so that they add up to 1 again
        return rows

    def _dequantised(self, name: str, rows: Array) -> Array:
        maker, constants = self._graph.maker_of(name), self._graph.constants
        known = [constants[key] for key in (maker.input[-2:] if maker else ()) if key in constants]
        is_scaled = len(known) == 2 and known[0].dtype.kind == "f" and known[0].size == 1
        if not is_scaled:
            return rows
        scale, zero = known
        return np.asarray((rows.astype(np.float32) - zero) * scale, np.float32)

    def _map_keys(self, output: str) -> list[Any]:
        for node in self._graph.back_from(output, _TO_NAMES):
            if node.op_type == "ZipMap":
                (keys,) = attributes(node).values()
                return [key.decode() if isinstance(key, bytes) else key for key in keys]
        return []

    def class_names(self) -> list[str] | None:
        """The keys of a map of scores, or the table in which a label is looked up."""
        for output in self._outputs:
            if (keys := self._map_keys(output)) and keys != list(range(len(keys))):
                return [*map(str, keys)]
            for node in self._graph.back_from(output, _TO_NAMES):
                table = self._graph.constants.get(node.input[0])
                if table is not None and table.dtype == object:
                    return [*map(str, table.flatten())]
        return None
