import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import save_file

import strop
from bench.stats import TOLERANCE, relative_error
from examples.demo import assets
from examples.demo.resnet import resnet18, seeded_weights

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def network():
    return resnet18(seeded_weights())


@pytest.fixture
def run_demo(tmp_path):
    """Runs the demo with the model hub out of reach, on a grey bitmap whose name has a space."""
    image = tmp_path / "my photo.bmp"
    side = 32
    header = np.array([54 + 3 * side * side, 0, 54, 40, side, side, 24 << 16 | 1, 0, 0, 0, 0, 0, 0], "<u4")
    image.write_bytes(b"BM" + header.tobytes() + b"\x80" * (3 * side * side))
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub"), "STROP_CACHE_DIR": str(tmp_path)}

    def run(*options):
        executable = os.environ.get("STROP_EXECUTABLE", ROOT / "build/bin/strop")
        command = [
            "-m",
            "examples.demo",
            "--strop",
            executable,
            "--folder",
            tmp_path,
            "--image",
            image,
            *options,
        ]
        return subprocess.run(
            [sys.executable, *command], cwd=ROOT, env=os.environ | offline, capture_output=True, text=True
        )

    return run


def test_network_is_a_valid_resnet18_with_its_batch_norms(network):
    onnx.checker.check_model(network, full_check=True)
    learned = [tensor for tensor in network.graph.initializer if "running" not in tensor.name]
    assert sum(np.prod(tensor.dims) for tensor in learned) == 11_689_512
    assert sum(node.op_type == "BatchNormalization" for node in network.graph.node) == 20


def test_strop_agrees_with_onnx_runtime(network, tmp_path, monkeypatch):
    monkeypatch.setenv("STROP_CACHE_DIR", str(tmp_path))
    session = onnxruntime.InferenceSession(network.SerializeToString())
    model = strop.compile(network)
    images = np.random.default_rng(0).standard_normal((2, 1, 3, 224, 224), dtype=np.float32)
    expected = [session.run(None, {"image": image})[0] for image in images]
    assert relative_error(*expected) > 1e-2
    for image, logits in zip(images, expected, strict=True):
        assert relative_error(model(image), logits) <= TOLERANCE


def test_seeded_weights_give_way_once_the_download_works(tmp_path, monkeypatch):
    monkeypatch.setattr(assets, "_download", lambda repository, name: None)
    seeded = assets.model(tmp_path).read_bytes()

    published = resnet18(seeded_weights(1))
    parameters = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in published.graph.initializer}
    save_file(parameters, tmp_path / "model.safetensors")
    monkeypatch.setattr(assets, "_download", lambda repository, name: tmp_path / name)
    assert assets.model(tmp_path).read_bytes() == published.SerializeToString() != seeded


def test_with_no_network_the_demo_runs_and_says_that_weights_are_seeded(run_demo):
    result = run_demo()
    assert result.returncode == 0, result.stderr
    assert "seeded random weights" in result.stdout
    assert " ms" in result.stdout


def test_demo_takes_ones_own_model_and_labels(run_demo, network, tmp_path):
    model, labels = tmp_path / "my model.onnx", tmp_path / "my labels.txt"
    onnx.save(network, model)
    labels.write_text("".join(f"thing-{number}\n" for number in range(1000)))
    result = run_demo("--model", model, "--labels", labels)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("thing-") == 5
    assert "Downloading" not in result.stdout


def test_demo_names_a_missing_model(run_demo):
    result = run_demo("--model", "absent.onnx")
    assert result.returncode == 1
    assert "absent.onnx: there is no such file" in result.stderr
