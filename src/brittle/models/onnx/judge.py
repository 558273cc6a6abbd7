"""ONNX Runtime, on the file as it is."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from brittle.data.labels import Classes
from brittle.errors import BrittleError, gist, refusing
from brittle.models.answers import Expected
from brittle.models.function import Function
from brittle.models.onnx.floating import DYNAMIC, is_quantised
from brittle.models.onnx.graph import Array, Graph
from brittle.models.onnx.guidance import guided
from brittle.models.onnx.inlet import Inlet, class_names, read_metadata
from brittle.models.onnx.outlets import Outlets
from brittle.models.onnx.twin import Twin
from brittle.models.preflight import Examined, Trial
from brittle.models.scaling import rescaled
from brittle.models.torch.model import Model
from brittle.paths import without_paths
from brittle.runs.schema import Finding

_FEWEST_LEVELS = 32  # normalised pixels span under ten, so what spans more is in levels already


class OnnxJudge(Function):
    offers_guide = True

    def __init__(self, path: Path, name: str) -> None:
        with refusing(f"Cannot load {path}", "Check the file, or export it again.", Exception):
            model = onnx.load(path)  # with any weights that lie beside it
            self._session = onnxruntime.InferenceSession(path, _options(), ["CPUExecutionProvider"])
        super().__init__(self._answer, name)
        metadata = read_metadata({item.key: item.value for item in model.metadata_props})
        self._graph = graph = Graph(model)
        self._inlet = inlet = Inlet.of(graph, metadata)
        self._outputs = [value.name for value in model.graph.output]
        self._outlets = Outlets(graph, self._outputs)
        # Dynamic quantisation takes its scale from the whole batch.
        self._is_dynamic, self._is_quantised = graph.has(DYNAMIC), is_quantised(graph)
        self.preprocessing = inlet.preprocessing(metadata)
        self.classes = self._outlets.class_names() or class_names(metadata)
        if inlet.range:
            self.mean, self.std = rescaled(None, None, inlet.range, self.bounds)
            self.knows_range = True

    def changed(self, **attributes: Any) -> Self:
        """Normalised pixels reach a quantised input at that input's own scale."""
        judge = super().changed(**attributes)
        if self._inlet.dtype.kind == "f" or judge.mean is None or judge.std is None:
            return judge
        if (judge.bounds[1] - judge.bounds[0]) / max(judge.std) > _FEWEST_LEVELS:
            return judge
        if (grid := self._inlet.grid) is None:
            raise BrittleError(f"{self.name} takes whole levels. Leave out --mean and --std.")
        mean, std = np.broadcast_arrays(judge.mean, np.multiply(judge.std, grid[0]))
        judge.mean, judge.std = (mean - grid[1] * std).tolist(), std.tolist()
        return judge

    def digest(self) -> str:
        geometry = self.preprocessing.model_dump_json(exclude={"channels"})
        hasher = hashlib.sha256(f"{geometry} {self.statistics(self.bounds)}".encode())
        for node in self._graph.nodes:
            hasher.update(node.SerializeToString())
        for value in self._graph.constants.values():
            hasher.update(
                repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
            )
        return hasher.hexdigest()[:16]

    def examine(self, trial: Trial) -> Examined:
        judged = super().examine(replace(trial, expected=lambda: self._expected(trial)))
        judged = replace(judged, notes=[*self._notes(), *judged.notes])
        if not trial.needs_guide:
            return judged
        try:
            return self._with_guide(judged, trial)
        except Exception as error:  # a converter fails in all kinds of ways
            reason = str(error) if isinstance(error, BrittleError) else gist(error)
            finding = Finding(
                code="no-guide",
                message="The graph, converted to torch, could not serve as a guide: "
                f"{without_paths(reason).rstrip('.')}.",
                advice="Export it with standard operators, or give the torch model that it came "
                "from as --source, with --queries.",
            )
            return replace(judged, findings=[finding, *judged.findings])

    def _expected(self, trial: Trial) -> Expected:
        """A file that gives only a label still shows how many classes it has."""
        expected = trial.expected()
        with suppress(Exception):  # the guide will say why, if it is needed
            scores = self._twin(self.output or self._labels()[0], trial)(trial.sample.float())
            own = Classes(max(2, scores.shape[1]), None)
            expected = expected._replace(like=expected.like or own)
        return expected

    def _labels(self) -> list[str]:
        """The outputs that are not floats."""
        floats = ("tensor(float", "tensor(double", "seq(map")
        return [o.name for o in self._session.get_outputs() if not o.type.startswith(floats)]

    def _twin(self, output: str, trial: Trial) -> Twin:
        twin = Twin(self._graph, self._inlet, output, is_label=output in self._labels())
        return twin.to(trial.sample.device)

    def _with_guide(self, judged: Examined, trial: Trial) -> Examined:
        net = self._twin(judged.scorer.reading.output or self._outputs[0], trial)
        model = Model(net, self.name, mean=self.mean, std=self.std, bounds=self.bounds)
        model.normalised_by_user = self.normalised_by_user
        with model.borrowed():
            net.try_any_batch(trial.sample.float())
            twin = model.examine(replace(trial, batch_size=net.batch or trial.batch_size))
        model.requires_grad_(False).eval()
        is_rounded = self._is_quantised or self._inlet.dtype != np.float32
        examined = guided(judged, twin, self.bounds[1] - self.bounds[0], is_rounded=is_rounded)
        if self._inlet.range and not self.normalised_by_user:
            return examined
        notes = list(dict.fromkeys([*examined.notes, *twin.notes]))
        return replace(examined, notes=notes, normalisation=twin.normalisation)

    def _answer(self, images: Array) -> Array | dict[str, Array]:
        outputs = self._run(images)
        return outputs if len(outputs) > 1 else outputs[self._outputs[0]]

    def _run(self, images: Array) -> dict[str, Array]:
        """Every output, for any number of images."""
        size = self._inlet.batch or (1 if self._is_dynamic else len(images))
        step, parts = 1 if self._is_dynamic else size, []
        for start in range(0, len(images), step):
            part = images[start : start + step]
            # Copies of an image change no dynamic scale.
            whole = np.concatenate([part, part[:1].repeat(size - len(part), 0)])
            outputs = self._session.run(None, {self._inlet.name: self._fed(whole)})
            rows = [
                self._outlets.as_rows(*pair, size)
                for pair in zip(self._outputs, outputs, strict=True)
            ]
            parts.append([each[: len(part)] for each in rows])
        joined = map(np.concatenate, zip(*parts, strict=True))
        return dict(zip(self._outputs, joined, strict=True))

    def _fed(self, images: Array) -> Array:
        x: Tensor = self._inlet.arranged(torch.from_numpy(images))
        if (dtype := self._inlet.dtype).kind != "f":
            limits = np.iinfo(dtype.name)
            x = x.round().clamp(limits.min, limits.max)
        return np.ascontiguousarray(x.numpy(), dtype)

    def _notes(self) -> list[str]:
        inlet, notes = self._inlet, []
        if inlet.range and not self.normalised_by_user:
            low, high = inlet.range
            notes.append(f"The file takes pixels from {low} to {high}, and is given them so.")
        if inlet.is_bgr:
            notes.append("The file takes its colours in the order BGR, and is given them so.")
        if self._is_dynamic:
            notes.append("The file is quantised dynamically, so it was given one image at a time.")
        return notes


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
    # Its threads would otherwise stay busy after a call, on the cores that the guide needs next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options
