"""Smooth class scores for a vote among an image's nearest stored examples."""

from typing import Any

import torch
from torch import Tensor

_RANKINGS = {"topk", "sort", "argsort", "argmax", "argmin", "max", "min"}
_LOOKUPS = {"getitem", "gather", "index_select", "take", "take_along_dim", "embedding"}
_NEAREST = 16  # whose spread says how soft the vote should be


class Neighbours:
    """Waits for a model to rank its stored examples, and then to look up their labels."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self._closeness: Tensor | None = None  # [images, examples]

    def see(self, name: str, given: list[Tensor], result: Any) -> Tensor | None:
        """The class scores, if this call completes a vote."""
        if name in _RANKINGS and given and given[0].dim() == 2 and given[0].is_floating_point():
            self._rank(given[0], result[1] if isinstance(result, tuple) else result)
        elif name in _LOOKUPS and self._closeness is not None and len(given) > 1:
            for table in given:
                if (labels := self._labels(table, self._closeness.shape[1])) is not None:
                    closeness, self._closeness = self._closeness, None
                    return _soft_vote(closeness, labels, self.classes)
        return None

    def _rank(self, scores: Tensor, chosen: Tensor) -> None:
        are_indices = chosen.dtype == torch.long and chosen.shape[:1] == scores.shape[:1]
        if are_indices and scores.shape[1] > self.classes:
            first = scores.gather(1, chosen.reshape(len(scores), -1)[:, :1])
            self._closeness = scores if first.mean() > scores.mean() else -scores

    def _labels(self, table: Tensor, examples: int) -> Tensor | None:
        if table.shape == (examples, self.classes) and not table.requires_grad:
            return table.argmax(1)
        if table.dtype not in (torch.long, torch.int, torch.uint8):
            return None
        if table.shape[-1:] != (examples,) or table.max() >= self.classes:
            return None
        return table.reshape(-1, examples)[0].long()


def _soft_vote(closeness: Tensor, labels: Tensor, classes: int) -> Tensor:
    """For each class, a soft maximum of its examples' closeness."""
    nearest = closeness.detach().topk(min(_NEAREST, len(labels))).values
    heat = nearest.std(1, keepdim=True).clamp_min(1e-12)
    labels = labels.expand_as(closeness)
    farthest = closeness.detach().amin(1, keepdim=True).repeat(1, classes)
    peak = farthest.scatter_reduce(1, labels, closeness.detach(), "amax")
    weights = ((closeness - peak.gather(1, labels)) / heat).exp()
    return peak + heat * torch.zeros_like(peak).scatter_add(1, labels, weights).clamp_min(0.5).log()
