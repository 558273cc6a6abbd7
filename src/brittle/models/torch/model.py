"""A network together with what is needed to feed it and to read it."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from brittle.budgets import Bounds
from brittle.data.preprocessing import Preprocessing
from brittle.devices import has_float64
from brittle.errors import BrittleError
from brittle.models.judge import Judge
from brittle.models.outputs import Reading
from brittle.models.preflight import Examined, Trial, first_look, learn_habits
from brittle.models.scaling import Statistics, require_statistics, rescaled, unnormalised_note
from brittle.models.torch.autograd import Feed
from brittle.models.torch.guides import with_guides
from brittle.models.torch.quantised import FloatTwin, QuantisedCalls
from brittle.models.torch.state import Snapshot, require_stateless
from brittle.models.torch.tuning import FoldFinder


class Model(nn.Module, Judge):
    """A module that takes pixels within `bounds` and normalises them itself.

    `classes` are its class names, if it has any, and `preprocessing` turns a picture into its
    input. `brittle.load_model` and `brittle.train` return one.
    """

    offers_guide = True
    summary = ""  # of one that `train` has just returned: what came of it, and what to run next
    mean: Tensor | None
    std: Tensor | None

    def __init__(
        self,
        net: nn.Module,
        name: str,
        *,
        preprocessing: Preprocessing | None = None,
        classes: Sequence[str] | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        bounds: Bounds = (0.0, 1.0),
    ) -> None:
        super().__init__()
        self.net, self.name, self.bounds = net, name, bounds
        self.preprocessing = preprocessing or Preprocessing()
        self.classes = None if classes is None else list(classes)
        self.normalised_by_user = False  # and not as its publisher or its training says
        self.training = net.training
        require_statistics(mean, std)
        for key, values in (("mean", mean), ("std", std)):
            column = None if values is None else torch.tensor(values).float().view(-1, 1, 1)
            placed = column if column is None else column.to(self.home())
            self.register_buffer(key, placed, persistent=False)

    def forward(self, x: Tensor) -> Any:
        if self.mean is not None and self.std is not None:
            x = (x - self.mean.to(x)) / self.std.to(x)
        return self.net(x)

    def answer(self, images: Tensor) -> Any:
        return self(images)

    def statistics(self, bounds: Bounds) -> Statistics:
        mean, std = (None if v is None else v.flatten().tolist() for v in (self.mean, self.std))
        return rescaled(mean, std, self.bounds, bounds)

    def home(self) -> torch.device | None:
        return next((weight.device for weight in self._floats()), None)

    def fits_on(self, device: torch.device) -> bool:
        """Quantised kernels are the CPU's, and MPS has no float64."""
        weights = [value for value in self.state_dict().values() if isinstance(value, Tensor)]
        is_quantised = any(weight.is_quantized for weight in weights) and device.type != "cpu"
        is_too_fine = any(w.dtype == torch.float64 for w in weights) and not has_float64(device)
        return not (is_quantised or is_too_fine)

    def move_to(self, device: torch.device) -> None:
        if not self.fits_on(device):
            raise BrittleError(
                f"{device.type} cannot hold this model's weights. Give --device cpu."
            )
        self.to(device)

    def digest(self) -> str:
        geometry = self.preprocessing.model_dump_json(exclude={"channels"})
        hasher = hashlib.sha256(f"{geometry} {self.statistics(self.bounds)}".encode())
        for name, value in self.net.state_dict().items():
            if isinstance(value, Tensor) and not value.is_quantized:
                hasher.update(name.encode())
                hasher.update(value.detach().cpu().flatten().view(torch.uint8).numpy().data)
        return hasher.hexdigest()[:16]

    @contextmanager
    def borrowed(self, device: torch.device | None = None) -> Iterator[None]:
        """In evaluation mode and frozen inside."""
        modes = [(module, module.training) for module in self.modules()]
        trainable = [p for p in self.parameters() if p.requires_grad and not p.is_inference()]
        home = self.home()
        moves = home not in (None, device or home)
        try:
            for module, _ in modes:
                module.training = False  # an exported graph refuses `eval()`
            for parameter in trainable:
                parameter.requires_grad_(False)
            if device and moves:
                self.move_to(device)
            yield
        finally:
            if moves:
                self.to(home)
            for parameter in trainable:
                parameter.requires_grad_(True)
            for module, mode in modes:
                module.training = mode

    def examine(self, trial: Trial) -> Examined:
        low, high = self.bounds
        dtype = next((weight.dtype for weight in self._floats()), trial.sample.dtype)
        feed, finder, at_first = Feed(self, dtype), FoldFinder(self), Snapshot(self)
        scorer = replace(
            trial.scorer(feed), reading=Reading(self.output), rounding=torch.finfo(dtype).eps
        )
        quantised = QuantisedCalls()
        look = first_look(scorer, trial, self.classes, [finder, quantised])
        require_stateless(look.scorer, trial.x, at_first)
        examined = learn_habits(look, trial, self.bounds)
        feed = replace(feed, twin=FloatTwin()) if quantised.seen else feed
        if trial.needs_guide:
            examined = with_guides(examined, feed, finder.pairs, trial, high - low)

        notes, normalisation = list(examined.notes), None
        lowest, highest = finder.first_range or self.bounds
        slack = 0.1 * (high - low)  # a resize may overshoot
        if self.mean is None and low - slack <= lowest and highest <= high + slack:
            normalisation = [0.0], [1.0]
            notes.append(unnormalised_note(self.bounds))
        elif self.mean is not None and self.std is not None and self.normalised_by_user:
            normalisation = self.mean.flatten().tolist(), self.std.flatten().tolist()
        if dtype.itemsize < 4:
            notes.append(
                f"The model runs in {str(dtype).removeprefix('torch.')}, so a break has to clear "
                "its rounding error. In float32, somewhat smaller changes will do."
            )
        return replace(examined, notes=notes, normalisation=normalisation, class_names=self.classes)

    def _floats(self) -> Iterator[Tensor]:
        tensors = chain(self.net.parameters(), self.net.buffers())
        return (tensor for tensor in tensors if tensor.is_floating_point())
