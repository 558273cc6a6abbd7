"""Opening a file of weights, never running code in it unasked, and saying why one will not open."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from brittle.errors import BrittleError, gist

_LFS_POINTER = b"version https://git-lfs"
_OTHER_FORMATS = {
    "an ONNX model": (".onnx",),
    "an ONNX Runtime model": (".ort",),
    "a Keras or HDF5 file": (".keras", ".h5", ".hdf5"),
    "a TensorFlow model": (".pb", ".pbtxt", ".index", ".meta"),
    "a TensorFlow Lite model": (".tflite", ".lite"),
    "a Core ML model": (".mlmodel", ".mlpackage", ".mlmodelc"),
    "a TensorRT engine": (".engine", ".trt", ".plan"),
    "an OpenVINO model": (".xml",),
    "an ExecuTorch program": (".pte",),
    "a Flax checkpoint": (".msgpack",),
    "a PaddlePaddle model": (".pdparams", ".pdmodel", ".pdiparams"),
    "a Caffe model": (".caffemodel", ".prototxt"),
    "a Darknet model": (".weights",),
    "a GGUF model": (".gguf",),
    "a joblib or scikit-learn model": (".joblib", ".skops"),
    "a file of NumPy arrays": (".npz", ".npy"),
}


class Unread:
    """Stands in for a pickled object, so that none of its code is imported or run."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_file(path: Path, allow_pickle: bool, *, skip_objects: bool = False) -> Any:
    """With `skip_objects`, objects that would need `allow_pickle` come back as `Unread`."""
    if not path.is_file():
        refuse_other_formats(path)
        raise BrittleError(
            f"{path} is a folder. Name the file of weights in it."
            if path.is_dir()
            else f"There is no file {path}. Check the path."
        )
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        return torch.load(path, "cpu", weights_only=not allow_pickle)
    except Exception as error:  # unpickling raises all kinds
        is_code = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        if is_code and skip_objects and (content := _read_around_objects(path)) is not None:
            return content
        if not allow_pickle and (is_code or "TorchScript" in str(error)):
            raise needs_leave(path) from None
        # Only now, since PyTorch's own files are saved under any ending, .h5 included.
        refuse_other_formats(path)
        # The text of an unpickling error advises switching the safeguard off, whatever the cause.
        is_unknown = isinstance(error, pickle.UnpicklingError)
        cause = "it is damaged, or not from torch.save" if is_unknown else gist(error)
        raise BrittleError(
            f"Cannot load {path} ({cause}). Give a safetensors file or a state dict."
        ) from None


def needs_leave(path: Path) -> BrittleError:
    return BrittleError(
        f"{path} holds whole Python objects, and loading those can run any code. If you "
        "trust the file, pass --allow-pickle; otherwise ask for a state dict."
    )


def refuse_other_formats(path: Path) -> None:
    """Raise if this file or folder is something that people take for a PyTorch model."""
    refuse_lfs_pointer(path)
    start, suffix = _first_bytes(path), path.suffix.lower()
    if (path / "saved_model.pb").is_file():
        suffix = ".pb"
    elif start.startswith(b"\x89HDF"):
        suffix = ".h5"
    elif start[4:8] == b"TFL3":
        suffix = ".tflite"
    for kind, endings in _OTHER_FORMATS.items():
        if suffix in endings and path.exists():
            raise BrittleError(
                f"{path} is {kind}, and holds no PyTorch weights. MODEL itself can be an .onnx "
                "file, or a function that runs any other (FILE.py:FUNCTION, see docs/functions.md)."
            )


def refuse_lfs_pointer(path: Path) -> None:
    if _first_bytes(path).startswith(_LFS_POINTER):
        raise BrittleError(
            f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` in its "
            "repository, or download the file itself."
        )


def _first_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(64)
    except OSError:
        return b""


def _read_around_objects(path: Path) -> Any:
    """A checkpoint keeps its settings beside the weights: a Namespace, a Path, a config."""
    try:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        # The restricted unpickler puts items into plain dictionaries only.
        stand_ins: Any = [
            (_AsPlainDict if name.endswith(("Dict", "defaultdict")) else Unread, name)
            for name in names
        ]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, "cpu", weights_only=True)
    except Exception:
        return None


class _AsPlainDict:  # a class, since a pickle may call it or its __new__
    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()
