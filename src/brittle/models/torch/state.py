"""Models that remember earlier calls, whose answer for an image is therefore not one thing."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from brittle.errors import BrittleError, listing
from brittle.models.scorer import Scorer
from brittle.randomness import private_state

_MOST_COPIED = 2**22  # values; a larger tensor is a table, not a memory


class Snapshot:
    """The numbers and tensors that a model holds beside its weights."""

    def __init__(self, model: nn.Module) -> None:
        self._held = [
            (f"{path}.{name}".lstrip("."), table, name, value, _copied(value))
            for path, table in _tables(model)
            for name, value in _items(table)
            if value is None or isinstance(value, Tensor | float | int)
        ]

    def changed(self) -> list[str]:
        return [
            path
            for path, table, name, value, copy in self._held
            if dict(_items(table)).get(name) is not value or _was_written(value, copy)
        ]

    def restore(self) -> None:
        for _, table, name, value, copy in self._held:
            with suppress(IndexError):  # a list that has shrunk since
                table[name] = value
            if isinstance(value, Tensor) and copy is not None and _was_written(value, copy):
                value.detach().copy_(copy)


def require_stateless(scorer: Scorer, x: Tensor, at_first: Snapshot) -> None:
    """Refuse a model whose answers depend on earlier calls, and leave it as it was found."""
    if not (changed := at_first.changed()):
        return

    def answer(images: Tensor) -> Tensor:
        with private_state(0, scorer.device):
            return scorer.logits(images).nan_to_num()

    def repeats_itself() -> bool:
        try:
            first, _, again = answer(x), answer(x.flip(0)), answer(x)
        except RuntimeError, ValueError:  # what it kept fits only the last batch's size
            return False
        return torch.equal(first, again)

    def afresh() -> Tensor:
        at_first.restore()
        return answer(x[: scorer.batches.size])

    if not repeats_itself() and torch.equal(afresh(), afresh()):
        at_first.restore()
        names = listing(name.removeprefix("net.") for name in changed)
        raise BrittleError(
            f"The model keeps state from one call to the next ({names}), so its answer for an "
            "image depends on what it saw before. Reset that state at the start of forward."
        )


def _tables(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """Each module's attributes and buffers, and the short lists and dicts among the former."""
    for path, module in model.named_modules():
        yield path, vars(module)
        yield path, module._buffers
        for name, value in vars(module).items():
            if type(value) in (list, dict) and len(value) < 100 and not name.startswith("_"):
                yield f"{path}.{name}", value


def _items(table: Any) -> Iterable[tuple[Any, Any]]:
    return enumerate(table) if isinstance(table, list) else table.items()


def _copied(value: object) -> Tensor | None:
    is_plain = isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta
    if isinstance(value, Tensor) and is_plain and value.numel() <= _MOST_COPIED:
        return value.detach().clone()
    return None


def _was_written(value: object, copy: Tensor | None) -> bool:
    return isinstance(value, Tensor) and copy is not None and not torch.equal(value, copy)
