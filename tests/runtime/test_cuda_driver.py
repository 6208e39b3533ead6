"""CUDA's devices, programs and refusals, on the stand-in for its driver."""

import json
import sys
from pathlib import Path

import onnx
import pytest
from onnx_cases import parse_model
from tested_devices import EXECUTABLE, on_standin


def bench(model, device="cuda", **settings):
    done = on_standin(
        EXECUTABLE, "bench", model, "--device", device, "--seconds", "0.001", "--json", **settings
    )
    return json.loads(done.stdout)["results"][0]


def refusal(model, device="cuda", **settings):
    return on_standin(EXECUTABLE, "bench", model, "--device", device, status=1, **settings).stderr


@pytest.fixture
def compiled_for(tmp_path):
    source = tmp_path / "model.onnx"
    onnx.save(parse_model("g (float[8] x) => (y) { y = Neg(x) }"), source)

    def compile_file(*capabilities):
        targets = [f"--target=cuda:sm_{capability}" for capability in capabilities]
        on_standin(EXECUTABLE, "compile", source, *targets, "-o", tmp_path / "model.strop")
        return tmp_path / "model.strop"

    return compile_file


def test_cards_keep_their_numbers_beside_one_that_is_too_old(compiled_for):
    listed = json.loads(on_standin(EXECUTABLE, "devices", "--json", cards="61,86,120").stdout)
    cards = [device for device in listed["devices"] if device["id"].startswith("cuda")]
    assert [(card["id"], card["target"], card["features"][-1]) for card in cards] == [
        ("cuda:1", "cuda:sm_86", "sm_86"),
        ("cuda:2", "cuda:sm_80", "sm_120"),
    ]
    assert "compute capability 6.1" in json.dumps(listed["missing"])
    model = compiled_for(80)
    for name, chosen in {"cuda": "cuda:1", "cuda:2": "cuda:2", "cuda:SM_120": "cuda:2"}.items():
        assert bench(model, name, cards="61,86,120")["device"] == chosen
    assert "capability 6.1, and Strop's CUDA kernels need 7.5" in refusal(model, "cuda:0", cards="61,86")
    assert "vulkan or opencl" in refusal(model, cards="61")


def test_auto_takes_the_card_that_the_file_serves(compiled_for):
    assert bench(compiled_for(90), "auto", cards="86,90")["device"] == "cuda:1"


def test_a_card_takes_the_highest_capability_that_serves_it(compiled_for):
    model = compiled_for(90, 75, 80)
    for card, chosen in {75: 75, 89: 80, 90: 90, 100: 80}.items():
        assert bench(model, cards=card)["target"] == f"cuda:sm_{chosen}"


def test_a_file_for_another_architecture_names_the_target_to_add(compiled_for):
    model = compiled_for(90)
    assert "9.0 exactly, where the device has 10.0. Compile it again with --target cuda:sm_80" in refusal(
        model, cards=100
    )
    model = compiled_for(80)
    assert "8.0 or later, where the device has 7.5. Compile it again with --target cuda:sm_75" in refusal(
        model, cards=75
    )


def test_each_failure_of_the_driver_says_what_to_do(compiled_for):
    model = compiled_for(90)
    for setting, advice in [
        ({"version": 11080}, "is for CUDA 11.8, and Strop needs CUDA 12.0; install version 525"),
        ({"cards": ""}, "CUDA_VISIBLE_DEVICES"),
        ({"init_error": 34}, "stub"),
        ({"init_error": 803}, "Restart the machine"),
        ({"load_error": 222}, "is too old: it is for CUDA 13.0"),
        ({"failing_launch": 1}, "only a new process"),
        ({"failing_launch": 2}, "only a new process"),
    ]:
        assert advice in refusal(model, **setting)


def test_what_needs_a_process_of_its_own():
    script = Path(__file__).with_name("cuda_checks.py")
    assert "from its ptx" in on_standin(sys.executable, script, memory=64 << 20).stdout
