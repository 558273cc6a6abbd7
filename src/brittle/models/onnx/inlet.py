"""What an ONNX file says of its input, and of itself in its metadata."""

import ast
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from onnx import ValueInfoProto, helper
from torch import Tensor

from brittle.data.preprocessing import Preprocessing
from brittle.errors import BrittleError, listing
from brittle.models.onnx.graph import Graph
from brittle.names import match_key

_CLASS_KEYS = ("classes", "class names", "class labels", "labels", "names", "id2label")
_ORDER_KEYS = ("image.bitmappixelformat", "channel order", "color order", "colour order")
_RANGES = {"nominalrange 0 255": (0, 255), "normalized 0 1": (0, 1), "normalized 1 1": (-1, 1)}
_REARRANGING = {"Transpose", "Cast", "Identity", "Reshape", "Flatten", "Gather", "Resize"}
_LEVELS_PER_UNIT = (40, 260)  # a first step that divides by so much is meant for 0 to 255


@dataclass(frozen=True)
class Inlet:
    name: str
    dtype: np.dtype[np.generic]
    axes: str  # as in "NHWC". V is all of an image's values in one row
    sides: Mapping[str, int]  # of the axes that are fixed
    is_bgr: bool
    range: tuple[int, int] | None  # of pixels, if the file shows it
    grid: tuple[float, float] | None  # the scale and zero point of a quantised input

    @classmethod
    def of(cls, graph: Graph, metadata: Mapping[str, str]) -> Inlet:
        if len(graph.inputs) != 1:
            names = listing(value.name for value in graph.inputs)
            raise BrittleError(
                f"The model has {len(graph.inputs)} inputs ({names}), but is given an image "
                "alone. Wrap it in a function that supplies the others."
            )
        (value,) = graph.inputs
        dims = [dim.dim_value for dim in value.type.tensor_type.shape.dim] or [0] * 4
        axes, dtype = _axes(dims), _dtype(value)
        return cls(
            value.name,
            dtype,
            axes,
            sides={axis: side for axis, side in zip(axes, dims, strict=True) if side > 0},
            is_bgr=any("bgr" in metadata.get(key, "").lower() for key in _ORDER_KEYS),
            range=_range(graph, dtype, metadata),
            grid=_grid(graph, value.name),
        )

    @property
    def batch(self) -> int | None:
        """The only number of images that it takes at once."""
        return self.sides.get("N") if "N" in self.axes else 1

    def preprocessing(self, metadata: Mapping[str, str]) -> Preprocessing:
        sides = dict(self.sides) if "C" in self.axes else {"C": 1, **self.sides}
        for channels in (3, 1) if "V" in sides else ():
            if channels * (side := math.isqrt(sides["V"] // channels)) ** 2 == sides["V"]:
                sides |= {"C": channels, "H": side, "W": side}
        if stated := [*map(int, re.findall(r"[0-9]+", metadata.get("imgsz", "")))]:
            sides = {"H": stated[0], "W": stated[-1]} | sides
        size = (sides["H"], sides["W"]) if {"H", "W"} <= sides.keys() else None
        return Preprocessing(size=size, channels=sides.get("C"))

    def arranged(self, images: Tensor) -> Tensor:
        """From [N, C, H, W], in RGB."""
        images = images.flip(1) if self.is_bgr else images
        if "V" in self.axes:
            return images.flatten(1)
        if "C" not in self.axes:
            return images.squeeze(1)
        images = images.permute(0, 2, 3, 1) if self.axes.endswith("C") else images
        return images if "N" in self.axes else images[0]


def read_metadata(properties: Mapping[str, str]) -> dict[str, str]:
    return {match_key(key): value for key, value in properties.items()}


def class_names(metadata: Mapping[str, str]) -> list[str] | None:
    """From a list or a table in Python's or JSON's spelling, or from lines or commas."""
    text = next((metadata[key] for key in _CLASS_KEYS if key in metadata), "").strip()
    with suppress(ValueError, SyntaxError, KeyError):
        names = ast.literal_eval(text)
        if isinstance(names, dict):
            is_by_number = all(str(key).isdecimal() for key in names)
            table = (
                {int(k): v for k, v in names.items()}
                if is_by_number
                else {number: name for name, number in names.items()}
            )
            names = [table[number] for number in range(len(table))]
        return [*map(str, names)] if isinstance(names, list | tuple) else None
    parts = [part.strip() for part in text.split("\n" if "\n" in text else ",")]
    return parts if len(parts) > 1 else None


def _axes(dims: list[int]) -> str:
    """0 is a side that is not fixed."""
    match dims:
        case [_, first, _, last]:
            is_last = first not in (1, 3) and (last in (1, 3) or 0 < last < first)
            return "NHWC" if is_last else "NCHW"
        case [_, _, 3]:
            return "HWC"
        case [first, _, _]:
            return "CHW" if first == 3 else "NHW"
        case [_, _]:
            return "NV"
    raise BrittleError(f"The model's input has {len(dims)} axes, so it is no image classifier.")


def _dtype(value: ValueInfoProto) -> np.dtype[np.generic]:
    kind = value.type.tensor_type.elem_type
    dtype = helper.tensor_dtype_to_np_dtype(kind) if kind else np.dtype(object)
    if dtype.kind not in "fiu":
        raise BrittleError("The model's input is not an array of numbers. Wrap it in a function.")
    return dtype


def _range(
    graph: Graph, dtype: np.dtype[np.generic], metadata: Mapping[str, str]
) -> tuple[int, int] | None:
    if stated := _RANGES.get(match_key(metadata.get("image.nominalpixelrange", ""))):
        return stated
    if dtype == np.int8:
        return -128, 127
    # A bitmap format without a range is how Windows ML says 0 to 255.
    takes_levels = dtype.kind != "f" or "image.bitmappixelformat" in metadata
    return (0, 255) if takes_levels or _scales_levels(graph, graph.inputs[0].name) else None


def _scales_levels(graph: Graph, name: str) -> bool:
    """Whether the first arithmetic on a value is of a size that only suits 0 to 255."""
    for node in graph.readers_of(name):
        operands = [graph.constants[name] for name in node.input if name in graph.constants]
        if node.op_type in _REARRANGING and _scales_levels(graph, node.output[0]):
            return True
        if node.op_type in ("Mul", "Div", "Sub", "Add") and operands:
            size = float(np.abs(operands[0].astype(float)).mean())
            size = 1 / size if size and node.op_type == "Mul" else size
            return _LEVELS_PER_UNIT[0] < size < _LEVELS_PER_UNIT[1]
    return False


def _grid(graph: Graph, name: str) -> tuple[float, float] | None:
    for node in graph.readers_of(name):
        if node.op_type in _REARRANGING:
            return _grid(graph, node.output[0])
        numbers = [graph.constants[name] for name in node.input[1:3] if name in graph.constants]
        if node.op_type.startswith(("DequantizeLinear", "QLinear")) and numbers:
            return float(numbers[0].flat[0]), float(numbers[-1].flat[0]) * (len(numbers) > 1)
    return None
