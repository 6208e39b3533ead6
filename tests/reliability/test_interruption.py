"""Ctrl-C ends long work, and what was interrupted can be used again."""

import os
import signal
import subprocess

import numpy as np
import onnx
import pytest
import small_models as models
from interruptions import ENDLESS, counting, ctrl_c
from onnx_cases import parse_model
from tested_devices import resolve

import strop


@pytest.mark.parametrize(("device", "elements"), [("cpu", 4), ("cpu", 1 << 18), ("vulkan", 4)])
def test_an_endless_loop(device, elements):
    model = strop.compile(counting(elements), device=resolve(device), threads=2)
    x = np.zeros(elements, np.float32)
    with ctrl_c(0.2):
        model(x, ENDLESS)
    assert (model(x, np.array(7)) == 7).all()


@pytest.mark.parametrize(("elements", "rounds"), [(4, 4_000_000), (1 << 18, 5000)])
def test_a_loop_that_is_only_looked_in_on_loses_no_round(elements, rounds):
    model = strop.compile(counting(elements), threads=2)
    assert (model(np.zeros(elements, np.float32), np.array(rounds)) == rounds).all()


def test_compiling_leaves_nothing_in_the_cache(cache_folder):
    sides = [(side % 7 + 1, side // 7 + 1) for side in range(200)]
    body = " ".join(f"y{i} = MaxPool<kernel_shape=[{h}, {w}]>(x)" for i, (h, w) in enumerate(sides))
    outputs = ", ".join(f"float y{i}" for i in range(len(sides)))
    with ctrl_c(0.1):
        strop.compile(parse_model(f"g (float[1,19,64,64] x) => ({outputs}) {{ {body} }}"))
    assert not list(cache_folder.rglob("*.strop"))


@pytest.mark.parametrize("fps", [None, 0.01])
def test_benchmarking(fps):
    model = strop.compile(models.classifier())
    with ctrl_c(1):
        model.bench(seconds=1e6, fps=fps)


@pytest.mark.parametrize(
    ("method", "options"), [("bench", {}), ("bench", {"concurrency": 2}), ("profile", {}), ("verify", {})]
)
def test_measuring_an_endless_loop(method, options):
    model = strop.compile(counting(4), threads=1)
    with ctrl_c(0.3):
        getattr(model, method)({"x": np.zeros(4, np.float32), "rounds": ENDLESS}, **options)


def test_tuning_an_endless_loop():
    with ctrl_c(1):
        strop.tune(counting(4), inputs={"x": np.zeros(4, np.float32), "rounds": ENDLESS}, budget=1e6)


def test_choosing_a_device_for_an_endless_loop(monkeypatch):
    """The interruption is not taken for one candidate's failure."""
    monkeypatch.setenv("STROP_AUTO_DEVICES", f"cpu,{resolve('vulkan')}")
    source = counting(4)
    source.graph.input.pop()
    source.graph.initializer.append(onnx.numpy_helper.from_array(ENDLESS, "rounds"))
    with ctrl_c(0.5):
        strop.compile(source, device="auto")


def test_the_command_in_an_endless_loop(cli):
    onnx.save(counting(4), "m.onnx")
    np.savez("in.npz", x=np.zeros(4, np.float32), rounds=ENDLESS)
    words = [cli.path, "run", "m.onnx", "-i", "in.npz", "-o", "out.npz"]
    with subprocess.Popen(words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as running:
        with pytest.raises(subprocess.TimeoutExpired):
            running.wait(0.5)
        running.send_signal(signal.SIGINT)
    assert running.returncode == -signal.SIGINT
    assert not os.path.exists("out.npz")
