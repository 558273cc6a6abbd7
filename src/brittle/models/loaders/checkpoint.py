"""Finding one network's weights among all that a checkpoint holds."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from brittle.errors import BrittleError, listing
from brittle.models.loaders.weight_files import Unread, needs_leave, read_file

State = dict[str, Any]  # tensors, but for a module's extra state

_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "net")
_DEEPEST = 6  # settings beside the weights may refer to themselves

# What a training module stores beside its network, and evaluation never reads.
_LOSS = re.compile(r"(^|_)(loss(es|fn|func)?|criteri(on|a)|(class|pos)_weights?)($|_)")
_METRIC = re.compile(
    r"(^|_)(metrics?|acc|accuracy|top\d|f1|f1score|auc|auroc|precision|recall|confusion)($|_|\d)"
)
_COUNTERS = {"tp", "fp", "tn", "fn", "confmat", "mean_value", "pos_weight", "n_averaged"}


@dataclass(frozen=True)
class Checkpoint:
    """All entries of a file by dotted names, however its dictionaries were nested."""

    path: Path
    entries: State
    holders: dict[str, str]  # for each entry, the dictionary that it was in
    part: str | None = None  # what the user chose, with FILE:PART

    def find(self, names: Collection[str], outputs: int) -> tuple[State, list[str]]:
        """The state of a network with these `names` and `outputs`, and the layers beside it."""
        prefixes = self.prefixes(names)
        prefix = prefixes[0]
        ours = [prefix + name for name in names if prefix + name in self.entries]
        holders = {self.holders[key] for key in ours} or set(self.holders.values())
        known = {start + name for start in prefixes for name in names}  # ours, and its copies
        attributes = {name.partition(".")[0] for name in names}
        state = {key.removeprefix(prefix): self.entries[key] for key in ours}
        beside = []
        for key, value in self.entries.items():
            if key in known or not isinstance(value, Tensor):
                continue
            # Another dictionary, such as the optimiser's, matters only if it holds layers.
            if self.holders[key] not in holders and not _is_layer(key, value):
                continue
            is_inside, name = key.startswith(prefix), key.removeprefix(prefix)
            is_in_layer = is_inside and name.partition(".")[0] in attributes
            if not is_in_layer and self._is_for_training(key, outputs):
                continue
            if is_inside:
                state[name] = value
            else:
                beside.append(key)
        return state, beside

    def spelled(self, prefix: str) -> str:
        """What to give --weights for the entries under `prefix`."""
        return f"{self.path}:" + f"{self.part or ''}.{prefix}".strip(".")

    def prefixes(self, names: Collection[str]) -> list[str]:
        """The prefix under which most of `names` stand, then those of copies to pass over."""
        votes: Counter[str] = Counter()
        for key in self.entries:
            starts = [0, *(dot.end() for dot in re.finditer(r"\.", key))]
            votes.update(key[:start] for start in starts if key[start:] in names)
        most = max(votes.values(), default=0)
        best = sorted((prefix for prefix in votes if votes[prefix] == most), key=len) or [""]
        is_chosen = self.part is not None and best[0] == ""
        if is_chosen or all(self._are_same(best[0], other, names) for other in best[1:]):
            return best
        raise BrittleError(
            f"{self.path} holds {len(best)} different sets of weights for this model. Choose one "
            f"with --weights: {listing(map(self.spelled, best))}."
        )

    def _are_same(self, prefix: str, other: str, names: Collection[str]) -> bool:
        pairs = ((self.entries.get(prefix + n), self.entries.get(other + n)) for n in names)
        return all(
            isinstance(second, Tensor) and torch.equal(first, second)
            for first, second in pairs
            if isinstance(first, Tensor)
        )

    def _is_for_training(self, key: str, outputs: int) -> bool:
        value, parts = self.entries[key], key.lower().split(".")
        if any(map(_LOSS.search, parts)) or parts[-1] in _COUNTERS:
            return True
        if any(map(_METRIC.search, parts)):
            return not _is_layer(key, value)
        # Under any name, a loss's class weights are one number for each class, with no bias.
        has_bias = key.removesuffix("weight") + "bias" in self.entries
        return parts[-1] == "weight" and value.shape == (outputs,) and not has_bias


def read_state(given: Path, allow_pickle: bool = False) -> Checkpoint:
    """From FILE, or from FILE:PART for what stands under one name in it."""
    file, colon, part = str(given).rpartition(":")
    has_part = bool(colon) and not given.exists() and Path(file).is_file()
    path = Path(file) if has_part else given
    content = read_file(path, allow_pickle, skip_objects=True)
    found = list(_flattened(content, ""))
    entries = {holder + name: value for holder, name, value in found}
    holders = {holder + name: holder for holder, name, _ in found}
    has_tensors = any(isinstance(value, Tensor) for value in entries.values())
    unread = [key for key, value in entries.items() if isinstance(value, Unread)]
    is_locked = isinstance(content, Unread) or any(key in _WRAPPER_KEYS for key in unread)
    if is_locked or (unread and not has_tensors):
        raise needs_leave(path)
    if not has_tensors:
        kind = type(content).__name__
        raise BrittleError(f"{path} holds a {kind} with no weights. Give a state dict.")
    if not has_part:
        return Checkpoint(path, entries, holders)
    root = _root(path, part, entries)
    return Checkpoint(path, under(root, entries), under(root, holders), root.rstrip("."))


def under(prefix: str, state: State) -> State:
    """The entries whose names start with `prefix`, by the rest of their names."""
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}


def _root(path: Path, part: str, entries: State) -> str:
    if not part:
        return ""
    for root in (f"{part}.", *(f"{wrapper}.{part}." for wrapper in _WRAPPER_KEYS)):
        if any(key.startswith(root) for key in entries):
            return root
    layers = (key for key, value in entries.items() if _is_layer(key, value))
    raise BrittleError(
        f"{path} has no part {part!r}. Give the start of its weights' names: {listing(layers, 3)}."
    )


def _flattened(content: Any, holder: str, depth: int = 0) -> Iterator[tuple[str, str, Any]]:
    if isinstance(content, nn.Module):
        content = content.state_dict()
    if not isinstance(content, Mapping) or depth > _DEEPEST:
        return
    for key, value in content.items():
        name = str(key)
        if holder == "" and name == "hyper_parameters":
            continue  # Lightning keeps the constructor's arguments here, a network among them
        if isinstance(value, Mapping | nn.Module) and not name.endswith("_extra_state"):
            yield from _flattened(value, f"{holder}{name}.", depth + 1)
        else:
            yield holder, name, value


def _is_layer(key: str, value: Any) -> bool:
    return key.endswith(".weight") and isinstance(value, Tensor) and value.ndim > 1
