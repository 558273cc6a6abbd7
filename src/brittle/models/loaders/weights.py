"""Loading weights strictly: all that the network needs, and no layer that it lacks."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from brittle.errors import BrittleError, listing
from brittle.models.loaders.checkpoint import Checkpoint, State
from brittle.models.loaders.saved_names import as_saved, from_saved


@dataclass(frozen=True)
class Match:
    """A network's own state beside what a checkpoint has for it, under the same names."""

    wanted: State
    found: State
    beside: list[str]  # layers in the checkpoint that are outside the network
    is_renamed: bool = False  # the names are those of `save_pretrained`

    @property
    def missing(self) -> list[str]:
        absent = [key for key in self.wanted if key not in self.found]
        # Old checkpoints lack this counter, which evaluation never reads.
        needed = [key for key in absent if not key.endswith("num_batches_tracked")]
        # Of tensors that share memory, safetensors and transformers save only one.
        loaded = [value for key, value in self.wanted.items() if key in self.found]
        return [k for k in needed if not any(_fills(one, self.wanted[k]) for one in loaded)]

    @property
    def unexpected(self) -> list[str]:
        return [key for key in self.found if key not in self.wanted]

    @property
    def misshapen(self) -> list[str]:
        return [
            key
            for key, value in self.wanted.items()
            if key in self.found
            and isinstance(value, Tensor)
            and getattr(self.found[key], "shape", None) != value.shape
        ]

    @property
    def untied(self) -> list[str]:
        """Names of one tensor in the network, for which the checkpoint has different values."""
        first: dict[object, Tensor] = {}
        differing = []
        for key, value in self.wanted.items():
            if isinstance(given := self.found.get(key), Tensor) and (place := _place(value)):
                earlier = first.setdefault(place, given)
                if earlier is not given and not torch.equal(earlier, given):
                    differing.append(key)
        return differing

    def class_count(self, usual: int) -> int:
        """How many classes the checkpoint has, where the network was built for `usual`."""
        for key in reversed(self.misshapen):
            shape, given = self.wanted[key].shape, getattr(self.found[key], "shape", ())
            if given and shape[:1] == (usual,) and given[1:] == shape[1:]:
                return int(given[0])
        return usual


def match(net: nn.Module, checkpoint: Checkpoint) -> Match:
    wanted = net.state_dict()
    lengths = [len(value) for value in wanted.values() if isinstance(value, Tensor) and value.ndim]
    outputs = lengths[-1] if lengths else 0
    plain = Match(wanted, *checkpoint.find(wanted, outputs))
    if not plain.missing or (saved := as_saved(net, wanted)).keys() == wanted.keys():
        return plain
    renamed = Match(saved, *checkpoint.find(saved, outputs), is_renamed=True)
    return min(plain, renamed, key=lambda one: len(one.missing))


def load_strictly(net: nn.Module, checkpoint: Checkpoint) -> None:
    fit = match(net, checkpoint)
    mismatches = {
        "missing": fit.missing,
        "unexpected": fit.unexpected,
        "of another shape": fit.misshapen,
        "tied in the model but not in the file": fit.untied,
    }
    source = checkpoint.path
    if problems := [f"{kind}: {listing(keys)}" for kind, keys in mismatches.items() if keys]:
        is_size = any("pos" in key for key in fit.misshapen)  # position embeddings
        raise BrittleError(
            f"The weights in {source} do not fit the model; {'; '.join(problems)}. Use the "
            f"architecture{' and the --size' if is_size else ''} that they were saved from."
        )
    if fit.beside:
        raise BrittleError(
            f"{source} holds weights that the model lacks: {listing(fit.beside)}. Use the "
            "architecture that they were saved from or, if the prediction does not need them, "
            f"--weights {checkpoint.spelled(checkpoint.prefixes(fit.wanted)[0])}."
        )
    state = fit.wanted | _with_ties(fit)
    if fit.is_renamed:
        state = net.state_dict() | from_saved(net, state)
    net.load_state_dict(state)


def _with_ties(fit: Match) -> State:
    """What was found, also under each other name that the network has for the same tensor."""
    by_place = {_place(fit.wanted[key]): value for key, value in fit.found.items()}
    places = {key: _place(value) for key, value in fit.wanted.items()}
    return {k: by_place[at] for k, at in places.items() if at and at in by_place} | fit.found


def _place(value: object) -> tuple[object, ...] | None:
    if not isinstance(value, Tensor) or value.layout != torch.strided or not value.data_ptr():
        return None
    return value.data_ptr(), value.shape, value.stride()


def _fills(loaded: Tensor, other: Tensor) -> bool:
    """Whether loading into the one tensor sets every value of the other."""
    if not (place := _place(loaded)) or not _place(other):
        return False
    memory = loaded.untyped_storage()
    is_whole = loaded.is_contiguous() and loaded.nbytes == memory.nbytes()
    is_shared = memory.data_ptr() == other.untyped_storage().data_ptr()
    return place == _place(other) or (is_whole and is_shared)
