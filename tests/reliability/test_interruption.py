"""Ctrl-C ends long work, and what was interrupted can be used again."""

import contextlib
import os
import signal
import subprocess
import threading

import numpy as np
import onnx
import pytest
import small_models as models
from onnx_cases import parse_model
from tested_devices import resolve

import strop

ENDLESS = np.array(2**62)


def counting(elements):
    return parse_model(f"""g (float[{elements}] x, int64 rounds) => (float y) <float one = {{1}}> {{
        y = Loop(rounds, "", x) <body = b (int64 i, bool go, float[{elements}] a) => (bool on, float c) {{
            on = Identity(go) c = Add(a, one) }}> }}""")


@contextlib.contextmanager
def ctrl_c(seconds):
    # A job in a shell's background ignores it.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, earlier)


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


def test_benchmarking():
    with ctrl_c(0.3):
        strop.compile(models.classifier()).bench(seconds=1e6)


@pytest.mark.parametrize(
    ("method", "options"), [("bench", {}), ("bench", {"concurrency": 2}), ("profile", {}), ("verify", {})]
)
def test_measuring_an_endless_loop(method, options):
    model = strop.compile(counting(4), threads=1)
    with ctrl_c(0.3):
        getattr(model, method)({"x": np.zeros(4, np.float32), "rounds": ENDLESS}, **options)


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
