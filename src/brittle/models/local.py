"""Users' own models: a factory in a Python file, an exported graph, or a pickle."""

import importlib.util
import sys
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from brittle.data.decode import digest
from brittle.errors import BrittleError, gist, unknown
from brittle.models.weight_files import read_file, refuse_lfs_pointer


def call_factory(path: Path, name: str) -> nn.Module:
    if not path.is_file():
        raise BrittleError(f"There is no file {path}. Check the path in FILE.py:FACTORY.")
    # A name of its own, so that two files called model.py do not displace each other.
    spec = importlib.util.spec_from_file_location(f"factory_{digest(bytes(path.resolve()))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(path.resolve().parent))  # it may import its neighbours
    try:
        spec.loader.exec_module(module)
        if not hasattr(module, name):
            offered = (k for k, v in vars(module).items() if callable(v) and k[0] != "_")
            raise unknown(f"factory in {path}:", name, offered)
        factory = getattr(module, name)
        net = factory if isinstance(factory, nn.Module) else factory()
    except BrittleError:
        raise
    except (Exception, SystemExit) as error:  # a script's exit must not become ours
        raise BrittleError(
            f"{path}:{name} failed ({gist(error)}). It has to build the model with no arguments."
        ) from error
    finally:
        sys.path.remove(folder)
    if not isinstance(net, nn.Module):
        raise BrittleError(f"{path}:{name} gave a {type(net).__name__}. Return a torch.nn.Module.")
    return net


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


class Exported(nn.Module):
    """A `torch.export` graph, taking any number of images whatever it was exported for."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        refuse_lfs_pointer(path)
        try:
            program = torch.export.load(path)
        except Exception as error:
            raise BrittleError(
                f"Cannot load {path} ({gist(error)}). Export it again with this version of torch."
            ) from None
        inputs = program.graph_signature.user_inputs
        count, *shape = next(n for n in program.graph.nodes if n.name in inputs).meta["val"].shape
        self.graph = program.module()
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
        if len(x) > self.most:
            parts = [self.forward(part) for part in x.split(self.most)]
            return torch.utils._pytree.tree_map(lambda *pieces: torch.cat(pieces), *parts)
        padding = x.detach()[:1].expand(max(0, self.fewest - len(x)), *x.shape[1:])
        return tree_map_only(Tensor, lambda t: t[: len(x)], self.graph(torch.cat([x, padding])))


def _is_training_step(node: torch.fx.Node) -> bool:
    name = str(node.target)
    if name.startswith("aten.dropout"):
        return bool(node.args[1] and node.args[2])
    return name.startswith("aten.batch_norm") and node.args[3] is not None and bool(node.args[5])
