"""Users' own models: an exported graph, an ONNX file, or a pickle."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map, tree_map_only

from brittle.errors import BrittleError, refusing
from brittle.models.judge import Judge
from brittle.models.loaders.weight_files import read_file, refuse_lfs_pointer
from brittle.models.torch.adapter import Adapter


def load_onnx(path: Path, name: str) -> Judge:
    refuse_lfs_pointer(path)
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnx2pytorch"))):
        raise BrittleError("ONNX files need the onnx extra: run `pip install '.[onnx]'`.")
    from brittle.models.onnx.judge import OnnxJudge

    return OnnxJudge(path, name)


def load_pickle(path: Path, allow_pickle: bool) -> nn.Module:
    sys.path.insert(0, folder := str(path.resolve().parent))  # its classes are defined somewhere
    try:
        net = read_file(path, allow_pickle)
    finally:
        sys.path.remove(folder)
    if not isinstance(net, nn.Module):
        raise BrittleError(
            f"{path} holds weights but no architecture. Give FILE.py:FACTORY as the MODEL, "
            f"with --weights {path}."
        )
    return net


class Exported(Adapter):
    """A `torch.export` graph, taking any number of images whatever it was exported for."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        refuse_lfs_pointer(path)
        remedy = "Export it again with this version of torch."
        with refusing(f"Cannot load {path}", remedy, Exception):
            program = torch.export.load(path)
        inputs = program.graph_signature.user_inputs
        count, *shape = next(n for n in program.graph.nodes if n.name in inputs).meta["val"].shape
        self.graph, self._device = program.module(), torch.device("meta")
        self.shape = tuple(shape) if all(isinstance(side, int) for side in shape) else None
        self.fewest = self.most = count
        if not isinstance(count, int):
            allowed = program.range_constraints[count.node.expr]
            self.fewest, self.most = int(allowed.lower), int(min(allowed.upper, 2**20))
        if any(_is_training_step(node) for node in program.graph.nodes):
            raise BrittleError(
                f"{path} was exported in train mode, which cannot be undone. "
                "Call model.eval() before torch.export.export."
            )

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, x: Tensor) -> Any:
        if x.device != self._device:
            _retarget(self.graph, x.device)
            self._device = x.device
        if len(x) > self.most:
            parts = [self.forward(part) for part in x.split(self.most)]
            return tree_map(lambda *pieces: torch.cat(pieces), *parts)
        padding = x.detach()[:1].expand(max(0, self.fewest - len(x)), *x.shape[1:])
        return tree_map_only(Tensor, lambda t: t[: len(x)], self.graph(torch.cat([x, padding])))


def _retarget(net: nn.Module, device: torch.device) -> None:
    """An export spells out its device in each step that makes a tensor, and holds constants."""
    for module in net.modules():
        for name, constant in vars(module).items():
            if isinstance(constant, Tensor):
                vars(module)[name] = constant.to(device)
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.args, node.kwargs = torch.fx.node.map_aggregate(
                    (node.args, node.kwargs), lambda a: device if isinstance(a, torch.device) else a
                )
            module.recompile()


def _is_training_step(node: torch.fx.Node) -> bool:
    name = str(node.target)
    if name.startswith("aten.dropout"):
        return bool(node.args[1] and node.args[2])
    return name.startswith("aten.batch_norm") and node.args[3] is not None and bool(node.args[5])
