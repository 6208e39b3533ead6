"""Which devices the tests run on, and what a GPU's plan may leave to the host.

`STROP_TEST_DEVICE=vulkan:nvidia` names the one device that gets every test. Without it the CPU does, and each
API's software device gets a sample. So does CUDA, in a run on the stand-in.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
import pytest

import strop

NAMED = os.environ.get("STROP_TEST_DEVICE")
APIS = ("vulkan", "opengl", "opencl")
EXECUTABLE = Path(os.environ.get("STROP_EXECUTABLE", Path(__file__).parents[2] / "build/bin/strop")).resolve()


class _AbsentStandIn:
    """Skips the test that tries to run it."""

    def __fspath__(self):
        pytest.skip("the stand-ins need Linux")


# Runs a command on the stand-ins for libcuda and NVRTC.
WITH_CUDA = EXECUTABLE.parents[1] / "tests/standin/with-cuda" if sys.platform == "linux" else _AbsentStandIn()
IS_ON_STANDIN = "standin" in Path(os.environ.get("STROP_NVRTC", "")).name
MOST_BYTES_OF_SIZES = 1024


def on_standin(*command, status=0, starter=WITH_CUDA, **settings):
    environment = {f"STROP_STANDIN_{name.upper()}": str(value) for name, value in settings.items()}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run(
        [starter, *command], env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def cases_by_device(on_named, **sampled):
    """Pairs of a device and a case, to parametrise with. `sampled` has the cases for the CPU or an API."""
    if not IS_ON_STANDIN:
        sampled.pop("cuda", None)
    return [
        (device, case)
        for device, cases in ({NAMED: on_named} if NAMED else sampled).items()
        for case in cases
    ]


@functools.cache
def _devices():
    return strop.devices()


def resolve(device):
    """In a sample, an API stands for its software device."""
    if NAMED or device in ("cpu", "cuda"):
        return device
    for each in _devices():
        if each.id.startswith(device) and each.software:
            return each.id
    pytest.skip(f"there is no software device for {device}. `strop devices` says why")


@functools.cache
def _has_f64(device):
    text = '<ir_version: 10, opset_import: ["": 18]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    chosen = strop.compile(onnx.parser.parse_model(text), device=device).bench(seconds=1e-3).device
    return any(each.id == chosen and "f64" in each.features for each in _devices())


def plan_of(compiled):
    with tempfile.TemporaryDirectory() as folder:
        compiled.save(f"{folder}/model.strop")
        shown = subprocess.check_output(
            [EXECUTABLE, "inspect", f"{folder}/model.strop", "--show", "plan", "--json"]
        )
    [program] = json.loads(shown)["programs"]
    return program["kernels"]


def assert_runs_on(device, compiled):
    """Only shape arithmetic, non-max suppression and types that the device lacks may be on the host."""
    if device == "cpu":
        return

    def is_allowed(launch):
        if launch["generator"] == "sizes":
            written = sum(int(argument.rpartition("+")[2]) for argument in launch["writes"])
            return written <= MOST_BYTES_OF_SIZES
        reason = launch["configuration"].rpartition("on the host: ")[2]
        return reason == "non-max suppression" or (reason == "the device lacks f64" and not _has_f64(device))

    strays = [launch for launch in plan_of(compiled) if launch["action"] == "host" and not is_allowed(launch)]
    assert not strays, f"the plan for {device} has these on the host: {strays}"
