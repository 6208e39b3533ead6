"""Seeded random graphs: compiled code against the reference interpreter, and both against two peers.

`STROP_TEST_SEEDS=10` runs ten times as many.
"""

import itertools
import os
import re
import zlib

import numpy as np
import onnx
import pytest
from random_graph import run_specification
from random_operators import random_graph
from tested_devices import assert_runs_on, cases_by_device, resolve

import strop
from strop._compile import interpret

SEEDS = 120 * int(os.environ.get("STROP_TEST_SEEDS", "1"))
PAST_A_LIMIT = (8201, 17546)  # these need a wider range even to compile
PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def agree(found, expected, tolerance):
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return False
    if found.dtype.kind != "f":
        return np.array_equal(found, expected)
    return np.allclose(found, expected, rtol=0, atol=tolerance, equal_nan=True)


def build(device, model, ranges, precision="f32"):
    try:
        compiled = strop.compile(
            model, device=device, dims=ranges, precision=precision, threads=2, cache=False
        )
    except strop.DeviceError as error:
        if "needs a buffer of" in str(error):
            pytest.skip(f"the graph does not fit: {error}")
        raise
    assert_runs_on(device, compiled)
    return compiled


def variant(graph, seed, side):
    return graph.variant(lambda leaf: zlib.crc32(f"{seed}{leaf.name}".encode()) // 2 % 2 == side)


def answers_of(device, model, ranges, worlds):
    """Compiled and interpreted. A size that depends on data has a default limit, raised here as advised."""
    try:
        compiled = build(device, model, ranges)
        return [(compiled.run(feeds), interpret(model, feeds, dims=ranges)) for feeds in worlds]
    except (strop.InputError, strop.ModelError) as error:
        advice = re.search(r"(.*?)\. [A-Z].* --dim '(.*)=(\d+)\.\.N'", str(error))
        if advice is None:
            raise
    fault, name, least = advice.groups()
    needed = max(map(int, re.findall(r"(?<= )\d+\b(?!\.\.)", fault)))
    assert name not in ranges or ranges[name].max < needed
    return answers_of(device, model, ranges | {name: strop.Range(int(least), needed)}, worlds)


def check(device, graph, model, ranges, worlds):
    answers = answers_of(device, model, ranges, worlds)
    floats = [array for value in graph.results if value.dtype.kind == "f" for array in value.arrays]
    rounding = 1e-4 * max([1, *(float(np.abs(array).max(initial=0)) for array in floats)])
    text = onnx.printer.to_text(model.graph)
    for world, (feeds, (found, reference)) in enumerate(zip(worlds, answers, strict=True)):
        for i, output in enumerate(graph.outputs()):
            tolerance = 0 if output.exact else rounding
            where = f"'{output.name}' in world {world} of\n{text}"
            ours = found[output.name]
            assert agree(ours, reference[output.name], tolerance), f"the interpreter differs on {where}"
            # The two share the importer, so they need a witness. Each peer has faults of its own.
            if not agree(ours, output.arrays[world], tolerance):
                try:
                    specified = run_specification(model, [feeds])[0][i]
                except ValueError as error:
                    pytest.skip(
                        f"ONNX Runtime differs on '{output.name}', and ONNX's own code fails: {error}"
                    )
                assert agree(ours, specified, tolerance), f"both peers differ on {where}"


@pytest.mark.parametrize(
    ("device", "seed"),
    cases_by_device(
        range(SEEDS),
        cpu=sorted({*range(SEEDS), *PAST_A_LIMIT}),
        vulkan=range(8),
        opengl=range(8, 12),
        opencl=[12],
        cuda=range(13, 19),
    ),
)
def test_a_random_graph_with_each_operand_both_fed_and_constant(device, seed):
    graph = random_graph(seed)
    for side in (0, 1):
        check(resolve(device), graph, *variant(graph, seed, side))


@pytest.mark.filterwarnings("ignore::UserWarning")  # that the device lacks some of the arithmetic
@pytest.mark.parametrize("precision", ["f16", "tf32"])
@pytest.mark.parametrize(("device", "seed"), cases_by_device(range(SEEDS // 3), vulkan=[0]))
def test_a_random_graph_with_a_product_in_lower_precision(device, seed, precision):
    """Rounding can flip a later comparison, so each kernel is judged on its own inputs."""
    graphs = map(random_graph, itertools.count(seed, SEEDS))
    graph = next(each for each in graphs if PRODUCTS & {node.op_type for node in each.nodes})
    model, ranges, worlds = variant(graph, seed, 0)
    compiled = build(resolve(device), model, ranges, precision)
    for feeds in worlds:
        report = compiled.verify(feeds)
        assert report.ok, f"{report.message} in\n{onnx.printer.to_text(model.graph)}"
