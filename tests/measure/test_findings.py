"""Each finding's condition is caused, by a wide margin where times decide it, and is then taken away."""

import json
import os
import platform
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
import small_models as models
from processes import PROCESSORS
from tested_devices import WITH_CUDA, resolve

import strop

BRIEFLY = 0.05
HEALTHY = models.convolutions(8)
TINY = models.unary("Neg", (4,))
DEVFREQ = "sys/class/devfreq/fb000000.gpu"


def kinds(result):
    return [finding.kind for finding in result.findings]


def finding_of(result, kind):
    [finding] = [each for each in result.findings if each.kind == kind]
    assert finding.message == f"{finding.evidence} {finding.advice}"
    return finding


def bench(device="cpu", threads=1, seconds=BRIEFLY, **options):
    return strop.compile(TINY, device=resolve(device), threads=threads).bench(seconds=seconds, **options)


def profile(model, device="cpu"):
    return strop.compile(model, device=resolve(device), threads=1).profile(seconds=BRIEFLY)


@contextmanager
def falling(write, start):
    """The number that is written halves each second."""
    began, done = time.monotonic(), threading.Event()
    write(start)

    def fall():
        while not done.wait(0.005):
            write(max(round(start * 0.5 ** (time.monotonic() - began)), 1))

    thread = threading.Thread(target=fall)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_healthy_run_gives_no_warning(system):
    system.write_for_processors("scaling_governor", "performance")
    system.write_for_processors("scaling_cur_freq", 3_000_000)
    result = profile(HEALTHY)
    assert [finding for finding in result.findings if finding.severity == "warning"] == []
    assert (result.machine.cpu_governor, result.machine.cpu_mhz) == ("performance", 3000)
    assert "Nothing is amiss" in str(result)


def test_what_cannot_be_read_is_unavailable(system):
    system.write_for_processors("scaling_cur_freq", "<unknown>")
    system.write("proc/stat", "cpu  0 0 0 0 0 0 0 0\ncpu0 0 0 0 0 0 0 0 0\ncpu1 0 0 0 0 0 0 0 0")
    result = bench("opencl", seconds=0.3)
    machine = result.machine
    assert {machine.cpu_mhz, machine.gpu_mhz, machine.other_load, machine.cpu_governor} == {None}
    assert str(result).count("unavailable") == 3


def test_one_kernel_dominates_far_from_its_ceiling():
    sorting = models.from_text(
        "(float[1, 50000] x) => (int64[1, 50000] order)",
        "k = Constant <value = int64[1] {50000}> ()  [ranking] values, order = TopK(x, k)",
    )
    result = profile(sorting)
    assert "ranking" in finding_of(result, "dominant_kernel").evidence
    assert kinds(result) == ["dominant_kernel", "tuning"]
    assert finding_of(result, "tuning").severity == "note"
    assert finding_of(result, "tuning").ms <= sum(kernel.ms for kernel in result.kernels)


def test_a_kernel_near_its_ceiling_may_dominate():
    assert "dominant_kernel" not in kinds(profile(models.convolutions(1, channels=256, size=1)))


def test_launches_dominate():
    assert "batch" in finding_of(profile(TINY), "launches").advice


def test_copies_dominate():
    corner = models.from_text(
        "(float[16000000] x) => (float[4] y)",
        "a = Constant <value = int64[1] {0}> ()  b = Constant <value = int64[1] {4}> ()  y = Slice(x, a, b)",
    )
    model = strop.compile(corner, device=resolve("opencl"), threads=1)
    # On a busy machine, waiting for the driver's threads may outweigh the copies in a few runs.
    for seconds in (BRIEFLY, 0.5, 2, 5):
        if "copies" in kinds(result := model.profile(seconds=seconds)):
            break
    assert "--input-format" in finding_of(result, "copies").advice


def test_a_software_device_is_named_and_is_slower_than_the_cpu():
    result = profile(HEALTHY, "vulkan")
    assert kinds(result)[:2] == ["software_device", "faster_on_cpu"]
    assert "--device cpu" in finding_of(result, "faster_on_cpu").advice
    assert not {"copies", "launches"} & set(kinds(result))


def test_a_file_is_set_against_the_cpu_only_if_it_has_code_for_it(cli):
    models.save(HEALTHY, "m.onnx")
    for targets, is_found in {("vulkan",): False, ("vulkan", models.NATIVE_TARGET): True}.items():
        cli("compile", "m.onnx", "-o", "m.strop", *(f"--target={target}" for target in targets))
        result = cli.json(
            "profile", "m.strop", "--device", resolve("vulkan"), "--threads", 1, "--seconds", BRIEFLY
        )
        assert ("faster_on_cpu" in [finding["kind"] for finding in result["findings"]]) == is_found


def test_the_cpu_governor(system):
    system.write_for_processors("scaling_governor", "ondemand")
    finding = finding_of(bench(), "cpu_governor")
    assert "'ondemand'" in finding.evidence
    assert (
        "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor" in finding.advice
    )
    system.write_for_processors("scaling_governor", "performance")
    system.write("sys/devices/system/cpu/cpu4000/cpufreq/scaling_governor", "powersave")
    assert kinds(bench()) == []


def test_the_gpu_governor(system):
    system.write(f"{DEVFREQ}/governor", "simple_ondemand")
    system.write("sys/class/devfreq/dmc/governor", "powersave")
    assert (
        f"echo performance | sudo tee /{DEVFREQ}/governor"
        in finding_of(bench("opencl"), "gpu_governor").advice
    )
    assert kinds(bench("cpu")) == []
    system.write(f"{DEVFREQ}/governor", "performance")
    assert kinds(bench("opencl")) == ["software_device"]


@pytest.mark.linux
def test_the_cpus_clock_falls(system):
    with falling(lambda khz: system.write_for_processors("scaling_cur_freq", khz), 2_000_000):
        assert "CPU's clock fell" in finding_of(bench(seconds=0.6), "clock_fell").evidence


@pytest.mark.linux
def test_a_gpus_clock_falls(system):
    with falling(lambda hz: system.write(f"{DEVFREQ}/cur_freq", hz), 900_000_000):
        assert "GPU's clock fell" in finding_of(bench("opencl", seconds=0.6), "clock_fell").evidence
    assert "clock_fell" not in kinds(bench("opencl"))


def test_nvidias_clock_is_read_from_its_library(cli, system):
    system.write("clock", 1755)
    command = [
        WITH_CUDA,
        cli.path,
        "bench",
        models.save(TINY, "m.onnx"),
        "--device=cuda",
        "--seconds=0.01",
        "--json",
    ]
    output = subprocess.check_output(
        command, env=os.environ | {"STROP_STANDIN_CLOCK": str(system.root / "clock")}
    )
    assert json.loads(output)["results"][0]["machine"]["gpu_mhz"] == 1755


def test_more_threads_than_cores():
    cores = PROCESSORS
    assert f"--threads {cores}" in finding_of(bench(threads=cores + 1), "too_many_threads").advice
    assert "--concurrency" in finding_of(bench(concurrency=cores + 1), "too_many_threads").advice
    assert kinds(bench(threads=cores)) == []


@pytest.mark.skipif(PROCESSORS < 2, reason="there is one processor")
def test_more_threads_than_the_quota(system):
    system.write("proc/self/cgroup", "0::/box")
    system.write("sys/fs/cgroup/box/cpu.max", "150000 100000")
    finding = finding_of(bench(threads=2), "too_many_threads")
    assert "quota is 1.5 processors" in finding.evidence
    assert finding.advice == "Use --threads 1."
    assert kinds(bench(threads=1)) == []


def test_other_load(monkeypatch):
    monkeypatch.delenv("STROP_SYSTEM_ROOT")
    spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    hogs = [subprocess.Popen(spin, stdout=subprocess.PIPE) for _ in range(2 * PROCESSORS)]
    try:
        for hog in hogs:
            hog.stdout.readline()
        result = bench(seconds=0.5)
    finally:
        for hog in hogs:
            hog.kill()
            hog.communicate()
    if result.machine.other_load is None:
        pytest.skip("this system does not count its processors' time")
    assert "`top`" in finding_of(result, "other_load").advice


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AArch64 has one level")
def test_code_for_an_older_processor(tmp_path):
    [own] = [device.target for device in strop.devices() if device.id == "cpu"]
    if own == "x86-64":
        pytest.skip("this processor has the oldest level")
    for targets in (["x86-64"], ["x86-64", own]):
        strop.compile(TINY, targets=targets).save(tmp_path / "m.strop")
        result = strop.load(tmp_path / "m.strop", threads=1).bench(seconds=BRIEFLY)
        assert kinds(result) == ([] if own in targets else ["older_code"])
        assert own in targets or f"--target {own}" in result.findings[0].advice


def test_frames_that_come_too_fast():
    model = strop.compile(HEALTHY, threads=1)
    result = model.bench(seconds=BRIEFLY, fps=1e6)
    assert result.late_runs == result.runs
    assert "--fps" in finding_of(result, "late_frames").advice
