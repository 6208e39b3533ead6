"""`precision="f16"` and `"tf32"` on a GPU."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_cases import parse_model
from small_models import make_model, random_array, save
from tested_devices import APIS, EXECUTABLE, NAMED, WITH_CUDA, resolve

import strop

pytestmark = pytest.mark.filterwarnings("ignore:.*has no matrix units")

LAYERS = make_model(
    [
        helper.make_node("Conv", ["x", "first"], ["c"], pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["c"], ["r"]),
        helper.make_node("Conv", ["r", "second"], ["d"]),
        helper.make_node("Add", ["d", "far"], ["y"]),
    ],
    {"x": (1, 8, 9, 9)},
    {"y": (1, 64, 9, 9)},
    {
        "first": random_array(64, 8, 3, 3, seed=1) / 8,
        "second": random_array(64, 64, 1, 1, seed=2) / 8,
        "far": np.array(1e5, np.float32),
    },
)


@pytest.mark.parametrize("device", [NAMED] if NAMED else APIS)
def test_layers_are_rounded_but_outputs_are_not(device):
    x = random_array(1, 8, 9, 9)
    model = strop.compile(LAYERS, device=resolve(device), precision="f16")
    found, expected = model(x) - 1e5, strop.compile(LAYERS)(x) - 1e5
    assert found.dtype == np.float32
    assert 0 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < 1e-2
    assert model.verify({"x": x}).ok


@pytest.mark.parametrize(
    ("between", "halved"),
    [
        ("m = Concat<axis=2>(a, a)", [True, True]),
        ("m = GlobalAveragePool(a)", [True, True]),
        ("axes = Constant<value_ints=[2]>()  m = ReduceSum(a, axes)", [True, False]),
        ("s = Mul(a, a)  m = GlobalAveragePool(s)", [False, False]),
        ("s = Concat<axis=2>(a, a)  m = Exp(s)", [False, False]),
        ("m = Concat<axis=2>(a, x)", [True, False]),
    ],
)
def test_what_keeps_its_size_between_layers_is_stored_as_f16(cli, between, halved):
    body = f"a = Conv(x, w)  {between}  y = Conv(m, w)"
    onnx.save(parse_model(f"case (float[1, 4, 6, 6] x, float[4, 4, 1, 1] w) => (y) {{ {body} }}"), "m.onnx")
    shown = cli.json("inspect", "m.onnx", "--show", "graph", "--target", "vulkan", "--precision", "f16")
    kernels = re.findall(r"^kernel .*", shown["graph"], re.MULTILINE)
    assert ["as f16" in kernel for kernel in kernels[:2]] == halved


def test_a_saved_model_keeps_its_precision_and_is_smaller(tmp_path):
    sizes = {}
    for precision in ("f32", "f16"):
        path = tmp_path / f"{precision}.strop"
        strop.compile(LAYERS, targets=["opencl:mali"], precision=precision).save(path)
        sizes[precision] = path.stat().st_size
    assert sizes["f16"] < sizes["f32"] - 10_000  # 17 kB of weights, less the conversions in the source

    device = resolve("vulkan")
    strop.compile(LAYERS, device=device, precision="f16").save(path)
    assert "f16" in str(strop.load(path, device=device).bench(seconds=1e-3))


def test_a_gpu_says_what_arithmetic_it_lacks():
    with pytest.warns(UserWarning, match="opencl:mali stores f16, but has no matrix units"):
        strop.compile(LAYERS, targets=["opencl:mali"], precision="f16")
    with pytest.warns(UserWarning, match="vulkan has no tf32 arithmetic"):
        strop.compile(LAYERS, targets=["vulkan"], precision="tf32")


def test_verify_names_the_kernel_that_overflows():
    model = strop.compile(LAYERS, device=resolve("vulkan"), precision="f16")
    report = model.verify({"x": 6e4 * np.sign(random_array(1, 8, 9, 9))})
    assert not report.ok
    assert "convolution_1" in report.message
    assert "overflows in f16" in report.message


@pytest.mark.parametrize(
    ("precision", "scale", "overflows"), [("tf32", 1e5, False), ("f16", 1, False), ("f16", 1e5, True)]
)
def test_verify_knows_how_tensor_cores_round(tmp_path, precision, scale, overflows):
    """The input and the output are f32, so only the rounding of a factor can overflow."""
    product = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    model = make_model(product, {"x": (64, 64)}, {"y": (64, 64)}, {"w": random_array(64, 64, seed=1)})
    np.save(tmp_path / "x.npy", scale * random_array(64, 64))
    words = ["verify", save(model, tmp_path / "m.onnx"), "-i", tmp_path / "x.npy", "--precision", precision]
    done = subprocess.run([WITH_CUDA, EXECUTABLE, *words, "--device", "cuda", "--json"], capture_output=True)
    assert b"computes in f32" not in done.stderr
    report = json.loads(done.stdout)
    assert report["ok"] != overflows
    assert ("overflows in f16, which ends at 65504: a factor" in report["message"]) == overflows
    assert report["kernels"][0]["error"] is None or report["kernels"][0]["error"] > 1e-4 * scale


def test_verify_names_an_overflow_inside_a_nested_kernel(tmp_path):
    """Neither the kernel's input nor its result is large."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["wide"], "expand"),
        helper.make_node("Conv", ["wide", "d"], ["y"], "depthwise", group=32, pads=[1] * 4),
    ]
    weights = {"w": 1e3 * random_array(32, 16, 1, 1, seed=1), "d": 1e-3 * random_array(32, 1, 3, 3, seed=2)}
    model = make_model(nodes, {"x": (1, 16, 7, 7)}, {"y": (1, 32, 7, 7)}, weights)
    np.save(tmp_path / "x.npy", 100 * random_array(1, 16, 7, 7))
    words = ["verify", save(model, tmp_path / "m.onnx"), "-i", tmp_path / "x.npy", "--precision", "f16"]
    done = subprocess.run([WITH_CUDA, EXECUTABLE, *words, "--device", "cuda", "--json"], capture_output=True)
    assert "Inside the kernel, the result of 'expand' overflows f16" in json.loads(done.stdout)["message"]


def test_turing_has_no_tf32(tmp_path):
    words = ["inspect", save(LAYERS, tmp_path / "m.onnx"), "--show", "graph", "--precision", "tf32"]
    targets = ["--target", "cuda:sm_75", "--target", "cuda:sm_80"]
    done = subprocess.run([WITH_CUDA, EXECUTABLE, *words, *targets], capture_output=True, text=True)
    assert "cuda:sm_75 has no tf32 arithmetic" in done.stderr
    assert "sm_80" not in done.stderr
