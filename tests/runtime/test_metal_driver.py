"""Metal's devices, commands and refusals, on the stand-in for Apple's libraries."""

import json
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import small_models as models
from tested_devices import EXECUTABLE, on_standin

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has Metal itself: make check-mac")

WITH_METAL = EXECUTABLE.parents[1] / "tests/standin/with-metal"
BRIEFLY = ["--seconds", "0.001"]


class Commands(NamedTuple):
    """A command buffer that the stand-in has executed."""

    process: int
    gpu: str
    dispatches: int
    copies: int


class Mac:
    def __init__(self, folder):
        self.log = folder / "commands.log"

    def start(self, *command, status=0, **settings):
        self.log.write_text("")
        done = on_standin(*command, status=status, starter=WITH_METAL, log=self.log, **settings)
        assert "Metal stand-in:" not in done.stderr
        return done

    def json(self, *words, **settings):
        return json.loads(self.start(EXECUTABLE, *words, "--json", **settings).stdout)

    def refusal(self, device="metal", **settings):
        done = self.start(EXECUTABLE, "bench", "m.onnx", "--device", device, *BRIEFLY, status=1, **settings)
        [line] = done.stderr.splitlines()
        return line

    def classify(self, device="metal", file="m.onnx", **settings):
        document = self.json("run", file, "-i", "x.npy", "-o", "y.npy", "--device", device, **settings)
        models.assert_close(
            np.load("y.npy"), models.reference(models.classifier(), {"x": np.load("x.npy")})["y"]
        )
        return document

    def executed(self):
        lines = map(str.split, self.log.read_text().splitlines())
        return [Commands(int(process), gpu, *map(int, counts)) for process, gpu, *counts in lines]


@pytest.fixture
def mac(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STROP_SEPARATE_MEMORY")
    models.save(models.classifier(), "m.onnx")
    np.save("x.npy", models.random_array(1, 3, 12, 12))
    return Mac(tmp_path)


def kernel_names(mac):
    [program] = mac.json("inspect", "m.onnx", "--device", "metal", "--show", "plan")["programs"]
    return [launch["name"] for launch in program["kernels"] if launch["action"] == "device"]


def test_another_system_has_no_metal_and_says_so(cli, mac, monkeypatch):
    monkeypatch.setenv("STROP_STANDIN_GPUS", "apple")
    monkeypatch.setenv("STROP_CHECK_MESSAGES", "1")
    listed = cli.json("devices")
    assert not [device for device in listed["devices"] if device["id"].startswith("metal")]
    assert "needs macOS" in {each["name"]: each["reason"] for each in listed["missing"]}["metal"]
    assert "Metal and macOS have not run on Apple hardware" in cli("devices").stdout
    for device in ("metal", "metal:0", "metal:intel"):
        assert "needs macOS" in cli.refusal("bench", "m.onnx", "--device", device)


def test_every_gpu_is_listed_with_cards_first(mac):
    listed = mac.json("devices", gpus="intel,apple,amd,virtual")["devices"]
    found = [(each["id"], each["target"], *each["features"]) for each in listed if "Metal" in each["driver"]]
    assert found == [
        ("metal:0", "metal:amd", "f16"),
        ("metal:1", "metal:intel", "unified", "f16", "i64"),
        ("metal:2", "metal:apple", "unified", "f16", "i64", "matrices"),
        ("metal:3", "metal", "unified", "f16", "i64"),
    ]
    assert "Metal lists no GPU" in mac.refusal(gpus="")
    assert "metal:0 (stand-in for Apple M1)" in mac.refusal("metal:intel")


def test_a_run_on_unified_memory_is_one_command_buffer_without_copies(mac):
    count = len(kernel_names(mac))
    for version in (14, 15):  # they turn fast maths off differently
        mac.classify(macos=version)
        assert [each[1:] for each in mac.executed()] == [("apple", count, 0)]


def test_a_run_on_a_card_copies_in_the_same_command_buffer(mac):
    assert mac.classify("metal:radeon", gpus="intel,amd")["device"] == "metal:0"
    *weights, run = mac.executed()
    assert {each[1:] for each in weights} == {("amd", 0, 1)}
    assert (run.gpu, run.dispatches > 0, run.copies) == ("amd", True, 2)


@pytest.mark.parametrize("gpu", ["apple", "amd"])
def test_bench_profile_and_verify(mac, gpu):
    [result] = mac.json("bench", "m.onnx", "--device", "metal", *BRIEFLY, gpus=gpu)["results"]
    assert result["execute_ms"] > 0
    assert mac.json("verify", "m.onnx", "--device", "metal", gpus=gpu)["ok"]


def test_a_profile_times_each_kernel_by_the_gpus_clock(mac):
    profile = mac.json("profile", "m.onnx", "--device", "metal", *BRIEFLY)
    times = {kernel["name"]: kernel["ms"] for kernel in profile["kernels"]}
    assert all(times[name] > 0 for name in kernel_names(mac))


def test_tuning_runs_its_trials_on_the_gpu_that_was_named(mac):
    models.save(models.convolutions(1, 8, 8), "conv.onnx")
    for budget in ("3s", "20s", "90s"):  # with a cold cache, the untuned model may take all of a short one
        result = mac.json(
            "tune", "conv.onnx", "--device", "metal:intel", "--budget", budget, gpus="intel,amd"
        )
        if result["trials"] > 0:
            break
    assert result["device"] == "metal:1"
    assert result["trials"] > 0 == result["failed_trials"]
    assert {each.gpu for each in mac.executed()} == {"intel"}
    assert sum(each.dispatches > 0 for each in mac.executed()) > result["trials"]


def test_the_compilers_error_comes_with_the_kernels_name(mac):
    message = mac.refusal(source_suffix="\nconstant int broken = undeclared_name;")
    assert f"the Metal device 'stand-in for Apple M1' rejected kernel '{kernel_names(mac)[0]}': " in message
    assert "program_source:" in message
    assert "undeclared_name" in message


def test_a_pipeline_that_allows_too_few_threads_is_refused(mac):
    message = mac.refusal(most_threads=2)
    assert "and its pipeline allows 2" in message
    assert any(f"'{name}'" in message for name in kernel_names(mac))
    assert not mac.executed()


def test_a_pipeline_with_narrower_simd_groups_than_its_code_needs_is_refused(mac):
    models.save(models.unary("Softmax", (4, 2048)), "m.onnx")
    assert "SIMD groups of 32 threads, and its pipeline has 16" in mac.refusal(simd_width=16)


def test_each_failure_of_metal_says_what_happened(mac):
    for settings, words in [
        ({"failing_commands": 1}, "could not finish its commands: Execution was aborted (error 1)"),
        ({"failing_commands": 2, "command_error": 2}, "holds up the display"),
        ({"failing_commands": 1, "command_error": 4}, "Only a new process"),
        ({"failing_commands": 1, "command_error": 8}, "free other programs"),
        ({"failing_commands": 1, "command_error": 11, "gpus": "amd"}, "Connect the device again"),
        ({"nil": "newCommandQueue"}, "could not make a queue"),
        ({"nil": "newBufferWithLength:options:"}, "could not allocate"),
        ({"nil": "commandBuffer"}, "could not begin a command buffer"),
        ({"nil": "computeCommandEncoder", "gpus": "amd"}, "could not begin a command buffer"),
        ({"nil": "newFunctionWithName:"}, "no function 'run'"),
    ]:
        assert words in mac.refusal(**settings)


def test_a_model_goes_on_after_a_failed_run_and_leaves_nothing_behind(mac):
    script = """
import numpy as np, strop
model, x = strop.compile("m.onnx", device="metal"), np.load("x.npy")
first = model(x)
try:
    model(x)
except strop.DeviceError as error:
    print(error)
assert np.array_equal(model(x), first)
"""
    assert "Execution was aborted" in mac.start(sys.executable, "-c", script, failing_commands=2).stdout


def test_the_macs_report_has_its_checks_and_times(mac):
    words = ["--only", "driver", "speed", "--models", "m.onnx", "--rounds", "1", "--runs", "1"]
    mac.start(
        sys.executable, "-m", "bench.mac", "--build-dir", EXECUTABLE.parents[1], "--report", "r.md", *words
    )
    report = Path("r.md").read_text()
    assert "| driver | metal:0 | passed |" in report
    assert "| Model | metal:0 | metal:0 f16 | Strop, CPU | ONNX Runtime, CPU |" in report
    assert "stand-in, so its times mean nothing" in report


def test_the_macs_report_tells_of_a_failure(mac):
    words = ["--build-dir", EXECUTABLE.parents[1], "--report", "r.md", "--only", "driver"]
    mac.start(sys.executable, "-m", "bench.mac", *words, status=1, nil="newCommandQueue")
    report = Path("r.md").read_text()
    assert re.search(r"\| driver \| metal:0 \| (failed|crashed)", report)
    assert "could not make a queue" in report
