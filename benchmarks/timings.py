"""Each feature through the library and the command, on some images and on ten times as many.

The library's time leaves out imports and writes no report. The command's is from its start.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from scaling import measure

import brittle
from brittle.names import flag_of


def features(model, eps, folder):
    """Each one's function, model and keywords."""
    onnx, small = str(folder / "model.onnx"), {"eps": eps}
    return {
        "check": ("check", model, {}),
        "`auto` at a budget": ("evaluate", model, small),
        "`auto` without one": ("evaluate", model, {}),
        "`--save-images`": ("evaluate", model, small | {"save_images": True}),
        "Three attacks": ("evaluate", model, small | {"attack": "fgsm,pgd,auto"}),
        "`--change blur`": ("evaluate", model, {"change": "blur"}),
        "`--change jpeg`": ("evaluate", model, {"change": "jpeg"}),
        "`--change pose`": ("evaluate", model, {"change": "pose", "eps": 15}),
        "`--through jpeg:75`": ("evaluate", model, small | {"through": "jpeg:75"}),
        "`--queries 100`": ("evaluate", model, small | {"queries": 100}),
        "`label-search`": ("evaluate", model, {"attack": "label-search", "queries": 100}),
        "`--source`": ("evaluate", model, small | {"source": model}),
        "`carlini-wagner`": ("evaluate", model, {"attack": "cw", "norm": "l2"}),
        "An ONNX file": ("evaluate", onnx, small),
    }


def prepare(model, data, path):
    """Export the model, and get the imports done."""
    import torch
    from common import load

    net, x, _ = load(argparse.Namespace(model=model, data=data, limit=2, first=None))
    any_batch = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
    torch.onnx.export(net, x, path, dynamo=False, **any_batch)
    brittle.evaluate(model, data, limit=2)


def flags(keywords):
    for name, value in keywords.items():
        yield flag_of(name)
        if value is not True:
            yield str(value)


def in_library(verb, model, data, keywords, out):
    """Seconds, and the share of them inside the model."""
    needs_folder = verb == "check" or "save_images" in keywords
    began = time.perf_counter()
    result = getattr(brittle, verb)(model, data, **keywords, out=out if needs_folder else None)
    seconds = time.perf_counter() - began
    runs = result.rows.values() if verb == "check" else [result]
    return seconds, sum(each.run.provenance.model_seconds for each in runs) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--eps", required=True)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--only", nargs="*", default=[""], help="features with these in their name")
    options = parser.parse_args()
    print("| Feature | Images | Library | In the model | Command | Peak memory |")
    print("|---|---|---|---|---|---|")
    # This process stays small, since a command would inherit its peak memory.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as python:
        folder = Path(scratch)
        python.submit(prepare, options.model, options.data, folder / "model.onnx").result()
        every = features(options.model, options.eps, folder)
        for number, (name, (verb, model, keywords)) in enumerate(every.items()):
            if not any(word in name for word in options.only):
                continue
            for count in (options.count, 10 * options.count):
                given, out = keywords | {"limit": count}, folder / f"{number}-{count}"
                call = python.submit(in_library, verb, model, options.data, given, out / "library")
                library, inside = call.result()
                words = [verb, model, options.data, *flags(given), "--out", out / "command"]
                command, peak = measure("-m", "brittle", *words)
                print(
                    f"| {name} | {count:,} | {library:.1f} s | {inside:.0%} | {command:.1f} s "
                    f"| {peak / 1024:.1f} GB |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
