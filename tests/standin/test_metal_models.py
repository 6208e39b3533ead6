"""Whole models through Metal's driver, on the stand-in that executes their printed source."""

import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_cases import parse_model
from PIL import Image
from shared_models import shared
from tested_devices import EXECUTABLE

from bench.stats import TOLERANCE, relative_error
from bench.zoo import inputs
from examples.demo.resnet import resnet18, seeded_weights

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has Metal itself: make check-mac")

WITH_METAL = EXECUTABLE.parents[1] / "tests/standin/with-metal"
LIMITS = {"f32": TOLERANCE, "f16": 1e-2}
EVERY = [(gpu, precision) for gpu in ("apple", "intel", "amd", "virtual") for precision in LIMITS]


def sample(*cases):
    return pytest.mark.parametrize(("gpu", "precision"), EVERY if "STROP_TEST_SEEDS" in os.environ else cases)


@pytest.fixture
def check(cli, request, capsys):
    """Compares a run with ONNX Runtime's, and gives its outputs."""

    def run(path, x, gpu="apple", precision="f32"):
        np.save("x.npy", x)
        command = [EXECUTABLE, "run", path, "-i", "x.npy", "-o", "y.npz", "--precision", precision]
        environment = os.environ | {"STROP_STANDIN_GPUS": gpu}
        done = subprocess.run(
            [WITH_METAL, *command, "--device", "metal"], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        peer = onnxruntime.InferenceSession(path, options)
        found = [np.load("y.npz")[output.name] for output in peer.get_outputs()]
        error = max(map(relative_error, found, peer.run(None, {peer.get_inputs()[0].name: x})))
        with capsys.disabled():
            print(f"\n{request.node.name}: worst relative error {error:.1e}")
        assert error <= LIMITS[precision]
        return found

    return run


@sample(("apple", "f32"), ("apple", "f16"))
def test_resnet18(cli, check, gpu, precision):
    onnx.save(resnet18(seeded_weights()), "m.onnx")
    check("m.onnx", np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32), gpu, precision)
    if (gpu, precision) == ("apple", "f16"):
        options = ["--target", "metal:apple", "--precision", "f16", "--shape", "1x3x224x224"]
        assert (
            "simdgroup_multiply_accumulate" in cli("inspect", "m.onnx", "--show", "source", *options).stdout
        )


@sample(("intel", "f32"), ("amd", "f16"))
def test_the_face_detector(check, gpu, precision):
    path = shared("ultraface_rfb_320.onnx")
    picture = inputs.planes(Image.open(shared("portrait.bmp")), 240, 320, 127 / 255, 128 / 255)
    scores, boxes = check(path, picture, gpu, precision)
    np.testing.assert_allclose(boxes[0, scores[0, :, 1].argmax()], [0.339, 0.202, 0.698, 0.556], atol=2e-3)


def test_a_model_whose_middle_is_f64(check):
    text = """g (float[16, 16] x) => (float[16, 16] y) {
        p = Softmax(x)  wide = Cast<to = 11>(p)  square = MatMul(wide, wide)  narrow = Cast<to = 1>(square)
        y = MatMul(narrow, x)
    }"""
    onnx.save(parse_model(text), "m.onnx")
    check("m.onnx", np.random.default_rng(0).standard_normal((16, 16), np.float32))
