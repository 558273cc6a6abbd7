"""ONNX files: linear graphs with exact distances, and a real network's float and int8 exports."""

import json
import logging

import numpy as np
import onnx
import pytest
import torch
from helpers import codes, linear_problem
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from torch import nn

import brittle

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Converting a tensor")
NAMES = ["cat", "dog", "eel"]
node = helper.make_node


@pytest.fixture
def problem():
    return linear_problem(classes=3, count=6, shape=(3, 4, 6))


def write_linear(
    path,
    problem,
    *,
    shape=("N", 3, 4, 6),
    kind=TensorProto.FLOAT,
    arrange=lambda weight: weight,
    before=(),
    after=(),
    outputs=("logits",),
    metadata=None,
    **constants,
):
    """`before` leads from "x" to "pixels", and `after` on from "logits"."""
    weight, bias = (tensor.detach() for tensor in problem.model[1].parameters())
    constants |= {"w": arrange(weight.view(3, 3, 4, 6)).flatten(1).T, "b": bias, "row": [-1, 72]}
    nodes = [
        *(before or [node("Cast", ["x"], ["pixels"], to=TensorProto.FLOAT)]),
        node("Reshape", ["pixels", "row"], ["flat"]),
        node("Gemm", ["flat", "w", "b"], ["logits"]),
        *after,
    ]
    graph = helper.make_graph(
        nodes,
        "linear",
        [helper.make_tensor_value_info("x", kind, shape)],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    versions = {"": 17, "ai.onnx.ml": 1, "com.microsoft": 1}
    opsets = [helper.make_opsetid(*pair) for pair in versions.items()]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


SOFTMAX = node("Softmax", ["logits"], ["shares"])
LABEL = [
    node("ArgMax", ["logits"], ["index"], axis=1, keepdims=0),
    node("Gather", ["names", "index"], ["label"]),
]
FORMS = {
    "plain": {},
    "batch of 1": {"shape": (1, 3, 4, 6)},
    "batch of 4": {"shape": (4, 3, 4, 6)},
    "no batch": {"shape": (3, 4, 6)},
    "flat": {"shape": ("N", 72)},
    "NHWC": {"shape": ("N", 4, 6, 3), "arrange": lambda w: w.permute(0, 2, 3, 1)},
    "float64": {"kind": TensorProto.DOUBLE},
    "BGR levels": {
        "arrange": lambda w: w.flip(1) / 255,
        "metadata": {"Image.BitmapPixelFormat": "Bgr8"},
    },
    "Keras's rescaling": {
        "before": [node("Mul", ["x", "scale"], ["pixels"])],
        "scale": np.float32(1 / 255),
    },
    "probabilities": {"after": [SOFTMAX], "outputs": ["shares"]},
    "several outputs": {"after": [SOFTMAX], "outputs": ["flat", "shares", "logits"]},
    "label and map": {
        "after": [
            SOFTMAX,
            *LABEL,
            node("ZipMap", ["shares"], ["map"], domain="ai.onnx.ml", classlabels_strings=NAMES),
        ],
        "outputs": ["label", "map"],
        "names": np.array(NAMES, object),
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_linear_graph_gives_the_exact_distances(problem, tmp_path, form):
    path = write_linear(tmp_path / "m.onnx", problem, **FORMS[form])
    result = brittle.evaluate(path, problem.data, effort="quick")
    assert not result.findings
    assert torch.allclose(result.distances, problem.exact("linf"), rtol=0.03)
    assert (result.run.model.classes == NAMES) == (form == "label and map")


def test_a_label_alone_is_guided_by_the_scores_behind_it(problem, tmp_path):
    names = np.array(NAMES, object)
    path = write_linear(tmp_path / "m.onnx", problem, after=LABEL, outputs=["label"], names=names)
    exact = problem.exact("linf")
    result = brittle.evaluate(path, problem.data, eps=(eps := 1.05 * float(exact.median())))
    assert result.distances.isfinite().tolist() == (exact < eps).tolist()
    assert result.run.model.classes == NAMES and not result.run.settings.queries


def test_bytes_go_in_as_levels(problem, tmp_path):
    form = {"kind": TensorProto.UINT8, "arrange": lambda w: w / 255}
    path, exact = write_linear(tmp_path / "m.onnx", problem, **form), problem.exact("linf")
    result = brittle.evaluate(path, problem.data, eps=[k / 255 for k in range(1, 40)])
    assert torch.allclose(255 * result.distances, (255 * exact).ceil())


def test_a_bare_index_needs_no_classes(problem, tmp_path):
    path = write_linear(tmp_path / "m.onnx", problem, after=LABEL[:1], outputs=["flat", "index"])
    result = brittle.evaluate(path, problem.x, eps=1.05 * float(problem.exact("linf").max()))
    assert result.distances.isfinite().all() and not result.run.settings.queries


def test_a_quantised_input_takes_normalised_pixels_at_its_own_scale(problem, tmp_path):
    first = [node("DequantizeLinear", ["x", "step", "zero"], ["pixels"])]
    grid = {"step": np.float32(4 / 255), "zero": np.uint8(128), "kind": TensorProto.UINT8}
    path = write_linear(tmp_path / "m.onnx", problem, before=first, **grid)
    model = brittle.load_model(brittle.load_model(path, mean=128 / 255, std=0.25))
    expected = problem.model((problem.x - 128 / 255) / 0.25).detach()
    assert np.allclose(model(problem.x), expected, atol=1e-3)


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": "{0: 'cat', 1: 'dog', 2: 'eel'}", "imgsz": "[4, 6]"},
        {"Class_Names": json.dumps(NAMES), "imgsz": "4x6"},
        {"labels": "cat, dog, eel", "imgsz": "4,6"},
        {"classes": json.dumps({"dog": 1, "eel": 2, "cat": 0}), "imgsz": "[4, 6]"},
    ],
)
def test_names_and_a_size_in_the_metadata(problem, tmp_path, metadata):
    path = write_linear(tmp_path / "m.onnx", problem, shape=("N", 3, "H", "W"), metadata=metadata)
    model = brittle.load_model(path)
    assert model.classes == NAMES and model.preprocessing.size == (4, 6)


def test_a_graph_that_cannot_be_converted_is_asked(problem, tmp_path):
    odd = node("Scaler", ["logits"], ["scores"], domain="ai.onnx.ml", offset=[0.0], scale=[2.0])
    path = write_linear(tmp_path / "m.onnx", problem, after=[odd], outputs=["scores"])
    result = brittle.evaluate(path, problem.data, eps=1.5 * float(problem.exact("linf").max()))
    assert codes(result) == ["no-guide", "queries"] and result.distances.isfinite().all()


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda z: -z, "scores differ"),
        (lambda z: 2 * z.detach() - z, "gradient does not move"),
    ],
)
def test_a_wrong_conversion_is_not_trusted(problem, tmp_path, monkeypatch, fault, reason):
    from brittle.models.onnx.twin import Twin

    monkeypatch.setattr(Twin, "forward", lambda self, x, f=Twin.forward: fault(f(self, x)))
    result = brittle.evaluate(write_linear(tmp_path / "m.onnx", problem), problem.data, eps=0.5)
    assert reason in result.findings[0] and result.accuracy(0.5) == 0


def export(model, x, path, **options):
    torch.onnx.export(model.eval(), x, path, input_names=["x"], dynamo=False, **options)
    return path


@pytest.fixture(scope="module")
def original(digits, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "float.onnx"
    export(digits.model, digits.x[:2], path, dynamic_axes={"x": {0: "N"}})
    return path, brittle.evaluate(digits.model, digits.data, eps=0.08)


def test_a_float_export_leaves_what_its_original_does(digits, original):
    path, expected = original
    result = brittle.evaluate(path, digits.data, eps=0.08)
    assert result.distances.isinf().tolist() == expected.distances.isinf().tolist()
    assert 5 < result.curve[0].correct < 35 and result.passes < 1.2 * expected.passes


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_an_int8_export_falls_at_least_as_far_as_to_transfer(digits, original, tmp_path, form):
    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": digits.x.numpy()}])

        def get_next(self):
            return next(self.batches, None)

    (source, crafted), path = original, tmp_path / "int8.onnx"
    logging.disable(logging.WARNING)
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    else:
        kind, unsigned = quantization.QuantFormat[form], quantization.QuantType.QUInt8
        quantization.quantize_static(
            source, path, Calibration(), kind, per_channel=True, activation_type=unsigned
        )
    logging.disable(logging.NOTSET)
    result, judge = brittle.evaluate(path, digits.data, eps=0.08), brittle.load_model(path)

    def stands(images):  # one at a time, as in use
        return np.array([judge(x[None]).argmax() for x in images]) == digits.y.numpy()

    assert stands(result.adversarials()).tolist() == result.distances.isinf().tolist()
    assert result.curve[0].correct <= stands(crafted.adversarials()).sum()
    assert result.passes < 10 * crafted.passes and set(codes(result)) <= {"near-miss"}
    assert abs(brittle.compare(crafted, result).differences[-1].change) <= 2 / 40


def test_a_transformer_for_one_image_guides_whole_batches_at_its_originals_cost(tmp_path):
    from timm.models import VisionTransformer

    net = VisionTransformer(8, 4, num_classes=4, embed_dim=16, depth=1, num_heads=2).eval()
    x = torch.rand(8, 3, 8, 8)
    expected = brittle.evaluate(net, (x, net(x).argmax(1)), eps=1e-5)
    result = brittle.evaluate(export(net, x[:1], tmp_path / "m.onnx"), x, eps=1e-5)
    assert result.curve == expected.curve and not result.findings
    assert result.passes < 1.5 * expected.passes


def test_a_binarised_network_that_takes_levels(digits, tmp_path):
    class Binarised(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = torch.randn(784, 400).sign()
            targets = nn.functional.one_hot(digits.y).float()
            self.head = torch.linalg.pinv(self.bits(255 * digits.x)) @ targets

        def bits(self, x):
            return torch.sign(torch.sign((x.flatten(1) - 30.5) @ self.features) + 0.1)

        def forward(self, x):
            return (10 * self.bits(x) @ self.head).softmax(1)

    path = export(Binarised(), digits.x[:1].permute(0, 2, 3, 1), tmp_path / "m.onnx")
    options = {"bounds": (0, 255), "eps": 30, "effort": "quick"}
    result = brittle.evaluate(path, (255 * digits.x, digits.y), **options)
    assert (result.accuracy(0), result.accuracy(30)) == (1, 0) and not result.run.settings.queries


def test_a_damaged_file_is_refused(problem, tmp_path):
    path = write_linear(tmp_path / "m.onnx", problem)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(brittle.BrittleError, match=r"Cannot load.*export it again"):
        brittle.evaluate(path, problem.data)
