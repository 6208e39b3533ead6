import json
import math

import numpy as np
import pytest
import small_models as models
from onnx import helper
from processes import PROCESSORS
from tested_devices import APIS, on_standin, resolve

import strop

BRIEFLY = 0.02
SMALL_CARD = 16 << 20


def kernels_of(model, inputs=None, device="cpu", **options):
    return strop.compile(model, device=resolve(device), **options).profile(inputs, seconds=BRIEFLY).kernels


def product(rows, depth=96, columns=80):
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    weights = {"w": models.random_array(depth, columns)}
    return models.make_model([node], {"x": (rows, depth)}, {"y": (rows, columns)}, weights)


@pytest.mark.parametrize("device", ["cpu", *APIS])
def test_every_kernel_of_the_plan_has_a_row(cli, device):
    options = [models.save(models.classifier(), "m.onnx"), "--device", resolve(device)]
    profile = cli.json("profile", *options, "--seconds", BRIEFLY)
    [plan] = cli.json("inspect", *options, "--show", "plan")["programs"]
    launches = [launch for launch in plan["kernels"] if launch["action"] in ("host", "device")]
    for launch, kernel in zip(launches, profile["kernels"], strict=True):
        for key in ("number", "name", "nodes", "generator", "configuration"):
            assert kernel[key] == launch[key]
        assert kernel["bound"] in ("arithmetic", "memory", "launch")
        assert kernel["fraction_of_ceiling"] == pytest.approx(kernel["floor_ms"] / kernel["ms"])
    assert profile["kernels"][0]["operands"][0] == {"dtype": "f32", "shape": [1, 3, 12, 12]}
    assert sum(kernel["flops"] for kernel in profile["kernels"]) >= 2 * 27 * 8 * 144
    assert set(profile["latency_ms"]) == {"median", "p90", "p99", "min"}
    rows = {row["name"]: row["ms"] for row in profile["overheads"]}
    assert min(rows.values()) >= 0
    assert "gaps between kernels" in rows
    assert ({"upload", "download"} <= set(rows)) == (device != "cpu")


def test_each_threads_time_is_that_of_the_kernels_and_the_gaps():
    profile = strop.compile(models.convolutions(4), threads=2).profile(seconds=BRIEFLY)
    [gaps] = [row.ms for row in profile.overheads if "gaps" in row.name]
    assert len(profile.thread_times) == min(2, PROCESSORS)
    for thread in profile.thread_times:
        states = (thread.working_ms, thread.spinning_ms, thread.sleeping_ms)
        assert min(states) >= 0
        assert sum(states) == pytest.approx(gaps + sum(kernel.ms for kernel in profile.kernels))


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_a_products_work_follows_the_size_that_is_run(device):
    inputs = {"x": models.random_array(24, 96)}
    kernels = kernels_of(product("rows"), inputs, device, dims={"rows": strop.Range(1, 64)})
    assert sum(kernel.flops for kernel in kernels) == 2 * 24 * 96 * 80
    assert kernels[-1].results[0].shape == (24, 80)
    assert kernels[0].bytes == pytest.approx(4 * (24 * 96 + 96 * 80 + 24 * 80), rel=0.2)


def test_winograd_counts_what_it_really_does():
    kernels = kernels_of(models.convolutions(1, channels=64, side=56))
    [size] = {int(kernel.configuration[2]) for kernel in kernels if kernel.generator == "winograd"}
    products = 2 * (size + 2) ** 2 * 64 * 64 * (56 // size) ** 2
    assert products < sum(kernel.flops for kernel in kernels) < 1.15 * products < 2 * 9 * 64 * 64 * 56 * 56


def test_taps_that_are_never_multiplied_do_not_count():
    kernels = kernels_of(models.convolutions(1, side=8, dilations=[12, 12], pads=[12] * 4))
    assert sum(kernel.flops for kernel in kernels) == 2 * 32 * 32 * 8 * 8


def test_a_lookup_counts_only_the_rows_that_it_reads():
    table = {"table": models.random_array(5000, 64)}
    model = models.make_model(
        [helper.make_node("Gather", ["table", "x"], ["y"])], {"x": (10,)}, {"y": (10, 64)}, table
    )
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(np.int64))
    [kernel] = kernels_of(model)
    assert (kernel.flops, kernel.bytes) == (0, 10 * 8 + 2 * 10 * 64 * 4)


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_a_loops_kernel_counts_all_its_rounds(device):
    model = models.from_text(
        "(float[100] x) => (float[100] y)",
        """n = Constant <value = int64 {37}> ()  go = Constant <value = bool {1}> ()
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[100] v) => (bool d, float[100] w) {
            d = Identity(c)  [square] w = Mul(v, v) }>""",
    )
    [kernel] = [each for each in kernels_of(model, device=device) if each.flops]
    assert (kernel.runs, kernel.flops, kernel.bytes) == (37, 37 * 100, 37 * 800)


@pytest.mark.parametrize("units", [32, 320])
def test_a_recurrent_layer_counts_every_step(units):
    node = helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=units)
    weights = {"w": models.random_array(1, 4 * units, 16), "r": models.random_array(1, 4 * units, units)}
    kernels = kernels_of(models.make_model([node], {"x": (9, 1, 16)}, {"y": (9, 1, 1, units)}, weights))
    assert sum(kernel.flops for kernel in kernels) == pytest.approx(
        2 * 9 * 4 * units * (16 + units), rel=0.05
    )


def test_a_saved_file_keeps_its_counts(tmp_path):
    model = strop.compile(models.classifier())
    model.save(tmp_path / "m.strop")
    counts = [
        [(kernel.flops, kernel.bytes, kernel.operands) for kernel in each.profile(seconds=BRIEFLY).kernels]
        for each in (model, strop.load(tmp_path / "m.strop"))
    ]
    assert counts[0] == counts[1]


def test_ceilings_are_measured_once_for_each_number_of_threads(tmp_path, monkeypatch):
    monkeypatch.setenv("STROP_CACHE_DIR", str(tmp_path))
    # Its kernel can be above no ceiling, which would have them measured again.
    model = models.unary("Exp", (256,))
    first, second = (strop.compile(model, threads=1).profile(seconds=BRIEFLY).ceilings for _ in range(2))
    assert (first.from_cache, second.from_cache) == (False, True)
    assert (first.flops_per_second, first.memory) == (second.flops_per_second, second.memory)
    rates = [each.reading_bytes_per_second for each in first.memory]
    assert rates == sorted(rates, reverse=True)
    assert 0 < rates[-1] < math.inf
    assert first.memory[-1].level == "memory"
    assert not strop.compile(model, threads=1, cache=False).profile(seconds=BRIEFLY).ceilings.from_cache


def profile_on_small_card(cli, model, *options, card="90", free=SMALL_CARD):
    command = [cli.path, "profile", models.save(model, "m.onnx"), "--device=cuda", "--json", *options]
    done = on_standin(*command, cards=card, units=1, memory=SMALL_CARD, taken=SMALL_CARD - free)
    return json.loads(done.stdout)


@pytest.mark.parametrize(("card", "precision"), [("90", "f16"), ("80", "tf32")])
def test_cuda_has_a_ceiling_for_its_tensor_cores(cli, card, precision):
    profile = profile_on_small_card(cli, product(64), f"--precision={precision}", "--seconds=0.01", card=card)
    assert profile["ceilings"]["matrix_flops_per_second"] > 0
    assert [kernel["flops"] for kernel in profile["kernels"]] == [2 * 64 * 96 * 80]


def contexts_of_short_runs(cli, most_rows, **card):
    """A context takes 64 bytes of the card for each row."""
    model = models.make_model([helper.make_node("Relu", ["x"], ["y"])], {"x": ("n", 8)}, {"y": ("n", 8)}, {})
    np.save("x.npy", models.random_array(4, 8))
    options = [f"--dim=n=1..{most_rows}", "--input=x.npy", "--seconds=1"]
    profile = profile_on_small_card(cli, model, *options, **card)
    assert [(kernel["runs"], kernel["flops"]) for kernel in profile["kernels"]] == [(1, 4 * 8)]
    return profile["contexts"]


def test_contexts_share_a_cuda_profile_as_far_as_the_card_has_room(cli, monkeypatch, tmp_path):
    # Where load cannot be read, the cached ceilings stand. The probes would not fit the full card.
    monkeypatch.setenv("STROP_SYSTEM_ROOT", str(tmp_path / "empty"))
    assert contexts_of_short_runs(cli, 256) > 1
    assert contexts_of_short_runs(cli, 65536) == 1
    assert contexts_of_short_runs(cli, 256, free=24 << 10) == 1


def test_a_result_prints_in_a_terminal_and_a_notebook():
    profile = strop.compile(models.classifier()).profile(seconds=BRIEFLY)
    for shown in (str(profile), profile._repr_html_()):
        assert shown.index("findings") < shown.index("of ceiling") < shown.index("spinning")
        assert all(kernel.name in shown and kernel.generator in shown for kernel in profile.kernels)


@pytest.mark.parametrize("option", ["--html", "--trace"])
def test_a_report_overwrites_nothing_that_was_given(cli, option):
    models.save(models.classifier(), "m.onnx")
    np.save("x.npy", models.random_array(1, 3, 12, 12))
    for name in ("m.onnx", "x.npy"):
        assert "overwrite" in cli.refusal("profile", "m.onnx", "-i", "x.npy", option, name)
    assert "absent" in cli.refusal("profile", "m.onnx", "--seconds", BRIEFLY, option, "absent/report")
    assert "of its own" in cli.refusal("profile", "m.onnx", "--html", "report", "--trace", "./report")
