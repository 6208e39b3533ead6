"""One compiled model serves a range of sizes, whatever shape arithmetic the exporter wrote."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node
from onnx_cases import assert_matches, ints, make_model, noise, parse_model

import strop

CONSTANTS = {
    "first": np.int64(0),
    "zero": ints(0),
    "one": ints(1),
    "two": ints(2),
    "last": ints(-1),
    "end": ints(2**63 - 1),
    "keep_rest": ints(0, -1),
    "filters": noise(3, 4, 3),
}
BATCH = [make_node("Shape", ["x"], ["batch"], end=1)]
WIDTH = [make_node("Shape", ["x"], ["width"], start=-1)]

GRAPHS = {
    "gathered batch": [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Gather", ["shape", "first"], ["number"]),
        make_node("Unsqueeze", ["number", "zero"], ["batch"]),
        make_node("Concat", ["batch", "last"], ["wanted"], axis=0),
        make_node("Reshape", ["x", "wanted"], ["y"], allowzero=1),
    ],
    "arithmetic on sizes": [
        *BATCH,
        make_node("Cast", ["batch"], ["narrow"], to=TensorProto.INT32),
        make_node("Cast", ["narrow"], ["wide"], to=TensorProto.INT64),
        make_node("Add", ["wide", "batch"], ["twice"]),
        make_node("Mul", ["twice", "two"], ["four_times"]),
        make_node("Div", ["four_times", "two"], ["rows"]),
        make_node("Concat", ["rows", "last"], ["wanted"], axis=0),
        make_node("Reshape", ["x", "wanted"], ["y"]),
    ],
    "strided convolution, flattened": [
        make_node("Conv", ["x", "filters"], ["features"], strides=[2], auto_pad="SAME_LOWER"),
        make_node("Reshape", ["features", "keep_rest"], ["y"]),
    ],
    "average pool": [
        make_node("AveragePool", ["x"], ["y"], kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1)
    ],
    "mean over free axes": [make_node("ReduceMean", ["x", "keep_rest"], ["y"])],
    "second half": [
        *WIDTH,
        make_node("Div", ["width", "two"], ["middle"]),
        make_node("Slice", ["x", "middle", "end", "last"], ["y"]),
    ],
    "last column": [
        *WIDTH,
        make_node("Sub", ["width", "one"], ["index"]),
        make_node("Gather", ["x", "index"], ["y"], axis=2),
    ],
    "token for each image": [
        *BATCH,
        make_node("Concat", ["batch", "one", "one"], ["wanted"], axis=0),
        make_node("Constant", [], ["token"], value=numpy_helper.from_array(noise(1, 4, 1))),
        make_node("Expand", ["token", "wanted"], ["tokens"]),
        make_node("Concat", ["tokens", "x"], ["y"], axis=2),
    ],
    "filled like the input": [
        make_node("Shape", ["x"], ["shape"]),
        make_node("ConstantOfShape", ["shape"], ["zeros"]),
        make_node("Max", ["x", "zeros"], ["y"]),
    ],
    "size as a number": [
        *WIDTH,
        make_node("CastLike", ["width", "x"], ["count"]),
        make_node("Div", ["x", "count"], ["y"]),
    ],
    "shape as the output": [make_node("Shape", ["x"], ["y"])],
}


@pytest.mark.parametrize("name", GRAPHS)
def test_one_compilation_serves_every_size(name):
    model = make_model(GRAPHS[name], {"x": noise(1)}, CONSTANTS, shapes={"x": ["n", 4, "w"]}, opset=19)
    dims = {"n": strop.Range(1, 5), "w": strop.Range(3, 12)}
    compiled = strop.compile(model, dims=dims, recompile=False, cache=False)
    for batch, width in [(1, 3), (2, 8), (3, 7), (5, 12)]:
        assert_matches(compiled, model, {"x": noise(batch, 4, width)})


def test_a_rank_that_depends_on_the_size_is_refused():
    model = make_model([make_node("Squeeze", ["x"], ["y"])], {"x": noise(1)}, shapes={"x": ["n", 4]})
    with pytest.raises(strop.UnsupportedError, match="1 only sometimes"):
        strop.compile(model, dims={"n": strop.Range(1, 5)}, cache=False)


def test_a_split_needs_a_last_part_at_every_size():
    parts = ["a", "b", "c", "d"]
    node = make_node("Split", ["x"], parts, num_outputs=4)
    model = make_model([node], {"x": noise(1)}, outputs=parts, shapes={"x": ["n"]})
    assert_matches(
        strop.compile(model, dims={"n": strop.Range(10, 40)}, cache=False), model, {"x": noise(13)}
    )
    with pytest.raises(strop.InputError, match="Narrow the range of n"):
        strop.compile(model, dims={"n": strop.Range(5, 40)}, cache=False)


def test_a_window_that_does_not_fit_ends_the_run():
    node = make_node("MaxPool", ["x"], ["y"], kernel_shape=[3], strides=[2])
    model = make_model([node], {"x": noise(1, 2, 5)}, shapes={"x": [1, 2, "width"]})
    compiled = strop.compile(model, dims={"width": strop.Range(2, 9)})
    with pytest.raises(strop.Error, match="spans 3 does not fit an axis of 2"):
        compiled(noise(1, 2, 2))
    assert_matches(compiled, model, {"x": noise(1, 2, 3)})


def test_placeholder_names_do_not_make_dimensions_equal():
    inputs = {"x": noise(1, 3, 4)}
    model = make_model([make_node("Relu", ["x"], ["y"])], inputs, shapes={"x": ["?", 3, "?"]})
    assert_matches(strop.compile(model, shapes={"x": (1, 3, 4)}), model, inputs)


def test_ranges_that_need_not_be_equal_are_compared_in_the_run():
    inputs = {"x": noise(2, 4), "z": noise(2, 4)}
    model = make_model([make_node("Add", ["x", "z"], ["y"])], inputs, shapes=dict.fromkeys(inputs, (None, 4)))
    compiled = strop.compile(model, shapes=dict.fromkeys(inputs, (strop.Range(1, 9), 4)))
    with pytest.raises(strop.InputError, match="2 does not broadcast to 3"):
        compiled.run({"x": noise(2, 4), "z": noise(3, 4)})
    assert_matches(compiled, model, inputs)
    assert_matches(compiled, model, {"x": noise(1, 4), "z": noise(3, 4)})


def test_any_name_is_kept_as_it_is_written(tmp_path):
    name = 'n + "1"'
    model = make_model([make_node("Relu", ["x"], ["y"])], {"x": noise(2, 4)}, shapes={"x": [name, 4]})
    strop.compile(model, dims={name: strop.Range(1, 9)}).save(tmp_path / "model.strop")
    loaded = strop.load(tmp_path / "model.strop")
    assert_matches(loaded, model, {"x": noise(3, 4)})
    assert "f32[2, 4]" in repr(loaded.bench(seconds=0.01, dims={name: 2}))


@pytest.mark.parametrize(
    ("steps", "most_n", "most_m"),
    [
        ("t = Transpose(x)  w = MatMul(t, x)  p = MatMul(x, w)  y = Add(z, p)", 100, 2),
        ("a = Transpose(x)  b = Transpose(z)  c = Softmax(a)  y = Mul(b, c)", 3, 100),
    ],
)
def test_sizes_that_must_be_equal_may_have_very_different_ranges(steps, most_n, most_m):
    model = parse_model(f"g (float[n, 32] x, float[m, 32] z) => (float[?, ?] y) {{ {steps} }}")
    compiled = strop.compile(
        model, cache=False, dims={"n": strop.Range(2, most_n), "m": strop.Range(2, most_m)}
    )
    with pytest.raises(strop.InputError, match="must be equal"):
        compiled(noise(3, 32), noise(2, 32))
    assert_matches(compiled, model, {"x": noise(2, 32, low=-1, high=1), "z": noise(2, 32)})
