"""A model's ONNX exports beside the model itself: images left, passes and time.

"By transfer" is what the examples of the torch run leave, when the export judges them.
"""

import logging
import tempfile
import warnings
from pathlib import Path

import onnxruntime.quantization as quantization
import torch
from common import load, parser, timed

import brittle


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.images = iter(x.split(1))

    def get_next(self):
        return next(({"images": image.numpy()} for image in self.images), None)


def exports(model, x, folder):
    kinds = ("float", "float, batch of 1", "QDQ", "QLinear", "dynamic")
    paths = {kind: folder / f"{number}.onnx" for number, kind in enumerate(kinds)}
    options = {"input_names": ["images"], "dynamo": False, "opset_version": 17}
    any_batch = {"images": {0: "batch"}}
    torch.onnx.export(model, x[:2], paths["float"], dynamic_axes=any_batch, **options)
    torch.onnx.export(model, x[:1], paths["float, batch of 1"], **options)
    forms = {"QDQ": quantization.QuantFormat.QDQ, "QLinear": quantization.QuantFormat.QOperator}
    for kind, form in forms.items():
        quantization.quantize_static(
            paths["float"],
            paths[kind],
            Calibration(x[:32]),
            form,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
        )
    quantization.quantize_dynamic(
        paths["float"], paths["dynamic"], weight_type=quantization.QuantType.QUInt8
    )
    return paths


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--eps", required=True)
    arguments.add_argument("--only", nargs="*", help="these kinds of export")
    options = arguments.parse_args()
    model, x, y = load(options)
    logging.disable(logging.WARNING)
    brittle.evaluate(model, (x[:2], y[:2]), eps=options.eps)  # so that no import is timed
    original, seconds = timed(brittle.evaluate, model, (x, y), eps=options.eps)
    crafted = original.adversarials()
    print("| Model | Right | Left | By transfer | Passes | Time | Findings |")
    print(
        f"| torch | {original.accuracy() * len(x):.0f} | {original.curve[-1].correct} | | ", end=""
    )
    print(f"{original.passes:,} | {seconds:.1f} s | {len(original.findings)} |")
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        for kind, path in exports(model, x, Path(folder)).items():
            if options.only and kind not in options.only:
                continue
            judge = brittle.load_model(path)
            clean, moved = judge(x), judge(crafted)
            right = clean.argmax(1) == y.numpy()
            by_transfer = (right & (moved.argmax(1) == y.numpy())).sum()
            result, took = timed(brittle.evaluate, path, (x, y), eps=options.eps)
            codes = ", ".join(finding.code for finding in result.run.findings)
            print(
                f"| {kind} | {right.sum()} | {result.curve[-1].correct} | {by_transfer} | "
                f"{result.passes / original.passes:.2f}× | {took / seconds:.2f}× | {codes} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
