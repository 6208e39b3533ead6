"""Naming and choosing devices. The GPU here is whichever Vulkan lists first, which may be software."""

import os

import numpy as np
import pytest
import small_models as models

import strop

BRIEFLY = ["--seconds", "0.01"]

# These name Mesa's and PoCL's devices.
pytestmark = pytest.mark.linux


@pytest.fixture
def run(cli):
    """Runs a small classifier, checks its result, and gives the JSON document."""
    model, x = models.classifier(), models.random_array(1, 3, 12, 12)
    models.save(model, "m.onnx")
    np.save("x.npy", x)

    def run(file, device, *options):
        document = cli.json("run", file, "-i", "x.npy", "-o", "y.npy", "--device", device, *options)
        models.assert_close(np.load("y.npy"), models.reference(model, {"x": x})["y"])
        return document

    return run


def test_every_api_is_listed_and_software_is_marked(cli):
    devices = cli.json("devices")["devices"]
    assert {"cpu", "opencl:0", "vulkan:0", "opengl:0"} <= {device["id"] for device in devices}
    for device in devices:
        assert device["driver"]
        assert device["software"] == ("software" in device["features"])
        assert device["software"] or "llvmpipe" not in device["name"]


@pytest.mark.parametrize(
    ("backend", "variables"),
    [
        ("vulkan", ["VK_ICD_FILENAMES", "VK_DRIVER_FILES"]),
        ("opencl", ["OCL_ICD_VENDORS"]),
        ("opengl", ["__EGL_VENDOR_LIBRARY_FILENAMES"]),
    ],
)
def test_an_absent_driver_is_explained_and_never_replaced(cli, monkeypatch, tmp_path, backend, variables):
    for variable in variables:
        monkeypatch.setenv(variable, str(tmp_path / "absent.json"))
    reason = {each["name"]: each["reason"] for each in cli.json("devices")["missing"]}[backend]
    assert "install" in reason
    models.save(models.classifier(), "m.onnx")
    assert reason in cli.refusal("bench", "m.onnx", "--device", backend)
    assert cli.json("compile", "m.onnx", "--target", backend, "-o", "m.strop")["targets"] == [backend]


def test_a_device_is_named_by_its_index_or_part_of_its_name(cli, run):
    [name] = [each["name"] for each in cli.json("devices")["devices"] if each["id"] == "vulkan:0"]
    assert run("m.onnx", f"vulkan:{name[:-1].upper()}")["device"] == "vulkan:0"
    for absent in ("vulkan:99", "vulkan:voodoo"):
        assert name in cli.refusal("bench", "m.onnx", "--device", absent)


def test_a_name_that_fits_several_devices_is_refused(cli, monkeypatch):
    monkeypatch.setenv("POCL_DEVICES", "basic pthread")
    models.save(models.classifier(), "m.onnx")
    message = cli.refusal("bench", "m.onnx", "--device", "opencl:portable")
    assert "several devices" in message
    assert message.count("opencl:") == 3


def test_memory_that_a_driver_does_not_tell_is_not_zero(cli):
    assert 0 not in [each["memory_bytes"] for each in cli.json("devices")["devices"]]
    assert 0 not in [each.memory_bytes for each in strop.devices()]


def test_one_file_serves_several_targets(cli, run):
    targets = ["vulkan", models.NATIVE_TARGET, models.FOREIGN_TARGET, "opencl:mali"]
    options = [word for target in targets for word in ("--target", target)]
    assert cli.json("compile", "m.onnx", *options, "-o", "m.strop")["targets"] == targets
    assert run("m.strop", "vulkan")["target"] == "vulkan"
    assert run("m.strop", "cpu")["target"] == models.NATIVE_TARGET
    assert "--target opengl" in cli.refusal("bench", "m.strop", "--device", "opengl")


def test_a_familys_kernels_can_be_tried_on_another_device(run):
    assert run("m.onnx", "vulkan", "--target", "vulkan:mali-midgard")["target"] == "vulkan:mali-midgard"


def test_a_damaged_driver_binary_is_rebuilt(run, cache_folder):
    run("m.onnx", "vulkan")
    entries = sorted((cache_folder / "drivers").iterdir())
    assert len(entries) > 1
    damaged = [b"", *(entry.read_bytes() + b"?" for entry in entries[1:])]
    for entry, contents in zip(entries, damaged, strict=True):
        entry.write_bytes(contents)
    run("m.onnx", "vulkan")
    assert all(entry.read_bytes() != contents for entry, contents in zip(entries, damaged, strict=True))


def test_a_cache_that_cannot_be_written_is_no_error(run, monkeypatch):
    monkeypatch.setenv("STROP_CACHE_DIR", os.path.abspath("m.onnx/cache"))
    assert not run("m.onnx", "vulkan")["from_cache"]


def test_auto_times_the_candidates_and_remembers(cli, run, monkeypatch):
    monkeypatch.setenv("STROP_AUTO_DEVICES", "vulkan,cpu")
    first = run("m.onnx", "auto")
    candidates = first["auto"]["candidates"]
    assert [each["device"] for each in candidates] == ["vulkan:0", "cpu"]
    assert first["device"] == min(candidates, key=lambda each: each["ms"])["device"]
    assert not first["auto"]["remembered"]

    again = cli.json("compile", "m.onnx", "--device", "auto", "-o", "m.strop")
    assert (again["auto"]["remembered"], again["auto"]["candidates"]) == (True, candidates)
    assert again["targets"] == [first["target"]]
    assert not run("m.onnx", "auto", "--threads", "1")["auto"]["remembered"]


def test_auto_tells_of_the_precision_of_the_device_that_it_chose(cli, monkeypatch):
    monkeypatch.setenv("STROP_AUTO_DEVICES", "vulkan")
    models.save(models.classifier(), "m.onnx")
    notes = cli("compile", "m.onnx", "--device", "auto", "--precision", "tf32", "-o", "m.strop").stderr
    assert "has no tf32 arithmetic" in notes
    assert "CPU code" not in notes


def test_auto_reports_a_candidate_that_fails_and_leaves_it_out(cli, monkeypatch):
    monkeypatch.setenv("STROP_AUTO_DEVICES", "opencl:portable,cpu")
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-Dget_group_id=(")
    models.save(models.unary("Relu", (1000,)), "m.onnx")
    done = cli("bench", "m.onnx", "--device", "auto", *BRIEFLY)
    assert "auto chose cpu" in done.stderr
    assert "failed: m.onnx: the OpenCL device" in done.stderr


def test_auto_takes_a_software_device_only_if_nothing_else_serves(cli, run):
    software = {each["id"] for each in cli.json("devices")["devices"] if each["software"]}
    assert not software & {each["device"] for each in run("m.onnx", "auto")["auto"]["candidates"]}
    cli("compile", "m.onnx", "--target", "vulkan", "-o", "m.strop")
    assert run("m.strop", "auto")["device"].startswith("vulkan:")
    cli("compile", "m.onnx", "--target", models.FOREIGN_TARGET, "-o", "m.strop")
    assert "no device of this machine" in cli.refusal("bench", "m.strop", "--device", "auto")


def test_bench_compares_devices_and_shows_the_stages(cli):
    models.save(models.classifier(), "m.onnx")
    words = ["bench", "m.onnx", "--device", "cpu", "--device", "vulkan", *BRIEFLY]
    cpu, gpu = cli.json(*words)["results"]
    assert (cpu["device"], gpu["device"]) == ("cpu", "vulkan:0")
    assert min(gpu["upload_ms"], gpu["execute_ms"], gpu["download_ms"]) > 0
    text = cli(*words).stdout
    assert {"upload", "execution", "download"} <= set(text.split())
    assert ("vulkan:0 (software)" in text) == gpu["software"]


def test_a_file_for_another_family_runs_on_a_device_that_offers_what_it_uses(cli, run):
    cli("compile", "m.onnx", "--target", "vulkan:mali", "-o", "m.strop")
    run("m.strop", "vulkan")
    assert "or run it with --device vulkan" in cli.refusal("bench", "m.strop")
    hosts = ["--target", "aarch64", "--target", "x86-64"]
    cli("compile", "m.onnx", "--target", "opencl", *hosts, "-o", "m.strop")
    assert "for opencl and aarch64 and x86-64," in cli.refusal("bench", "m.strop", "--device", "vulkan")
