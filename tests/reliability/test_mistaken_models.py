"""Each is refused by `strop compile` with a message and no file, in little memory."""

import os
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest
import small_models as models
from onnx import TensorProto, helper, numpy_helper
from onnx_cases import parse_model

import strop

pytestmark = pytest.mark.linux


def of_text(body, inputs="float[1,1,8,8] x", constants=""):
    return parse_model(f"g ({inputs}) => (float y) <{constants}> {{ {body} }}".replace("<>", ""))


def with_weight(dims, **fields):
    model = of_text("y = Add(x, w)")
    model.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=dims, **fields))
    return model


def with_sparse_weight(dims):
    model = of_text("y = Add(x, w)", "float[1] x")
    values, indices = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, dims))
    return model


def field(number, contents):
    length, size = bytearray(), len(contents)
    while size >= 128:
        length.append(size % 128 + 128)
        size //= 128
    return bytes([number * 8 + 2, *length, size]) + contents


def nested(depth):
    """As bytes, since protobuf itself refuses to go so deep."""
    graph = b""
    for _ in range(depth):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    return of_text("y = Relu(x)").SerializeToString() + field(7, graph)


def calling_itself():
    return parse_model("""g (float[2] x) => (float y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 18, "local": 1]> F (a) => (b) { b = local.F(a) }""")


FILTER = "float[1,1,1,1] w = {1}"
HUGE = "int64[2] s = {1000000, 1000000}"
MISTAKES = {
    "cycle": (of_text("a = Add(x, y) y = Relu(a)"), "cycle"),
    "own input": (of_text("y = Add(x, y)"), "cycle"),
    "undefined input": (of_text("y = Add(x, absent)"), "'absent'"),
    "undefined output": (of_text("z = Relu(x)"), "'y'"),
    "defined twice": (of_text("y = Relu(x) y = Neg(x)"), "twice"),
    "short weight": (with_weight([8, 8], raw_data=bytes(12)), "256 bytes"),
    "terabyte weight": (with_weight([10**6, 10**6], raw_data=bytes(4)), "bytes"),
    "overflowing weight": (with_weight([2**40, 2**40], raw_data=bytes(4)), "too large"),
    "negative weight": (with_weight([-1, -1], raw_data=bytes(4)), "negative"),
    "weight of many axes": (with_weight([1] * 10_000, raw_data=bytes(4)), "limit is 64"),
    "terabyte sparse weight": (with_sparse_weight([10**6, 10**6]), "limit"),
    "terabyte constant": (of_text("c = ConstantOfShape(s) y = Add(x, c)", "float[1] x", HUGE), "limit"),
    "terabyte sum": (of_text("c = Expand(x, s) y = ReduceSum(c)", "float[1] x", HUGE), "limit"),
    "terabyte range": (
        of_text("y = Range(a, b, c)", constants="float a = {0}, float b = {1e12}, float c = {1}"),
        "limit",
    ),
    "terabyte input": (of_text("y = Relu(x)", "float[1000000,1000000] x"), "limit"),
    "zero stride": (of_text("y = Conv<strides=[0,0]>(x, w)", constants=FILTER), "stride"),
    "zero dilation": (of_text("y = Conv<dilations=[0,0]>(x, w)", constants=FILTER), "dilation"),
    "zero groups": (of_text("y = Conv<group=0>(x, w)", constants=FILTER), "group"),
    "zero pooling stride": (of_text("y = MaxPool<kernel_shape=[2,2], strides=[0,1]>(x)"), "stride"),
    "zero step": (of_text("y = Slice(x, z, z, z, z)", constants="int64[1] z = {0}"), "step"),
    "wrong reshape": (of_text("y = Reshape(x, s)", constants="int64[2] s = {5, 5}"), "5"),
    "contradicting reshapes": (
        of_text(
            "s = Shape(x) a = Reshape(c, s) b = Reshape(a, eight) y = ReduceSum(b)",
            "float[n] x",
            "float[4] c = {1, 2, 3, 4}, int64[1] eight = {8}",
        ),
        "no size of the inputs",
        "--dim=n=1..16",
    ),
    "deep nesting": (nested(5000), "nested more than 32 deep"),
    "recursion": (calling_itself(), "calls itself"),
}


def capped():
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        return  # it reserves terabytes
    resource.setrlimit(resource.RLIMIT_AS, (8 * 10**9, 8 * 10**9))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistaken_model(cli, name):
    model, words, *options = MISTAKES[name]
    Path("m.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    assert words in cli.refusal("compile", "m.onnx", *options, "-o", "out.strop", preexec_fn=capped)
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]


def test_every_truncation_is_refused():
    whole = models.classifier().SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(strop.ModelError):
            strop.compile(whole[:length], cache=False)


def test_a_product_of_constants_that_would_take_minutes_to_fold_is_left_to_the_run(cli):
    body = "c = ConstantOfShape(s) p = MatMul(c, c) y = Add(x, p)"
    onnx.save(of_text(body, "float[1] x", "int64[2] s = {4000, 4000}"), "m.onnx")
    cli("compile", "m.onnx", "-o", "out.strop", preexec_fn=capped)
    assert "contraction" in cli("inspect", "out.strop", "--show", "plan").stdout
