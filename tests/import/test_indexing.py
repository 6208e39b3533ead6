"""Gathers, scatters, slices and pads: ranged sizes, empty tensors, older opsets and bad indices."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from onnx_cases import assert_matches, ints, make_model, noise

import strop

LARGEST = 2**63 - 1


def single(op, inputs, constants=None, *, outputs=("y",), shapes=None, opset=19, **attributes):
    node = make_node(op, [*inputs, *(constants or {})], outputs, name="only", **attributes)
    return make_model([node], inputs, constants, outputs=outputs, shapes=shapes, opset=opset)


# The operator, its operands after `x`, which is [n, 4, w, 6], and its attributes.
RANGED = [
    ("Gather", [ints(-1, 0, 2, 1, 1, -3, 0, 2, 2, 0, 1, -1, 0, 0, 2, 1, 0, 2, 1, 1, 0)], {"axis": 2}),
    ("Gather", [np.int32([[1, -1], [0, 2]])], {"axis": -2}),
    ("Gather", [ints()], {"axis": 2}),
    ("Pad", [ints(0, 1, 2, -1, 0, -2, 1, 3)], {"mode": "edge"}),
    ("Pad", [ints(0, 1, 2, -1, 0, -1, 1, 3)], {"mode": "reflect"}),
    ("Pad", [ints(0, 1, 2, 0, 0, 3, 1, 5)], {"mode": "wrap"}),
    ("Pad", [ints(-1, 2), np.float32(7), ints(-2)], {}),
    ("Slice", [ints(LARGEST, -2), ints(-LARGEST - 1, LARGEST), ints(2, 0), ints(-2, 1)], {}),
    ("Slice", [ints(5), ints(-1), ints(2)], {}),
    ("Tile", [ints(2, 1, 3, 1)], {}),
    ("Tile", [ints(1, 1, 0, 2)], {}),
    ("Trilu", [np.int64(-1)], {"upper": 0}),
    ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}),
    ("CenterCropPad", [ints(7, 3)], {"axes": [2, -1]}),
    ("Reshape", [ints(0, -1, 8)], {}),
    ("Size", [], {}),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), RANGED)
def test_one_compilation_serves_every_size(op, operands, attributes):
    constants = {f"c{i}": operand for i, operand in enumerate(operands)}
    model = single(op, {"x": noise(1)}, constants, shapes={"x": ["n", 4, "w", 6]}, **attributes)
    compiled = strop.compile(model, dims={"n": strop.Range(1, 3), "w": strop.Range(3, 12)}, cache=False)
    for batch, width in [(1, 3), (2, 8), (3, 12)]:
        assert_matches(compiled, model, {"x": noise(batch, 4, width, 6)})


X = noise(3, 4)


@pytest.mark.parametrize(
    ("op", "good", "bad", "rest"),
    [
        ("Gather", ints(-3, 2), ints(0, 3), []),
        ("GatherElements", np.int32([[2, -1]]), np.int32([[2, -4]]), []),
        ("GatherND", ints(2, -4)[None], ints(2, 4)[None], []),
        ("ScatterElements", ints(2, -1)[None], ints(2, 3)[None], [noise(1, 2)]),
        ("ScatterND", ints(-1)[None], ints(LARGEST)[None], [noise(1, 4)]),
        ("ReverseSequence", ints(3, 1, 2, 1), ints(3, 1, 4, 1), []),
        ("ReverseSequence", ints(3, 1, 2, 1), ints(3, 1, -1, 1), []),
    ],
)
def test_a_bad_index_ends_only_that_run(op, good, bad, rest):
    inputs = {"x": X, "i": good, **dict(zip(["u"], rest, strict=False))}
    model = single(op, inputs)
    compiled = strop.compile(model, cache=False)
    with pytest.raises(strop.InputError, match=r"node 'only'.*out of range"):
        compiled.run({**inputs, "i": bad})
    assert_matches(compiled, model, inputs)


def test_a_slice_takes_any_starts_ends_and_steps_in_the_run():
    inputs = {"x": noise(5), "start": ints(0), "end": ints(0), "axes": ints(0), "step": ints(1)}
    node = make_node("Slice", list(inputs), ["y"], name="only")
    constants = {"axes": inputs.pop("axes")}
    model = make_model([node], inputs, constants, shapes={"x": ["n"]})
    compiled = strop.compile(model, dims={"n": strop.Range(0, 6)}, cache=False)
    ends = [-LARGEST - 1, -5, -1, 0, 2, 5, LARGEST]
    for length, start, end, step in itertools.product([0, 1, 5], ends, ends, [-LARGEST, -2, -1, 1, 3]):
        x = noise(length)
        # Unlike NumPy, ONNX moves a start before the first element onto it.
        expected = x[max(start, -length) : end : step]
        found = compiled.run({"x": x, "start": ints(start), "end": ints(end), "step": ints(step)})["y"]
        np.testing.assert_array_equal(found, expected, strict=True)
    with pytest.raises(strop.InputError, match="node 'only': a step is 0"):
        compiled.run({**inputs, "step": ints(0)})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_may_come_in_the_run_and_may_crop(mode):
    x = ints(LARGEST, 2, -3, 4)
    inputs = {"x": x, "pads": ints(0, 0), "fill": np.array(LARGEST - 1)}
    compiled = strop.compile(single("Pad", inputs, mode=mode), cache=False)
    fill = {"constant_values": inputs["fill"]} if mode == "constant" else {}
    for before, after in itertools.product([-2, 0, 1, 9], [-1, 0, 2, 7]):
        cropped = x[max(-before, 0) : 4 + min(after, 0)]
        expected = np.pad(cropped, (max(before, 0), max(after, 0)), mode, **fill)
        found = compiled.run({**inputs, "pads": ints(before, after)})["y"]
        np.testing.assert_array_equal(found, expected, strict=True)
    with pytest.raises(strop.InputError, match="node 'only'"):
        compiled.run({**inputs, "pads": ints(-3, -3)})


def test_a_constant_fill_keeps_all_its_bits():
    model = single("Pad", {"x": ints(1, 2)}, {"pads": ints(1, 0), "fill": np.int64(2**53 + 1)})
    assert strop.compile(model, cache=False)(ints(1, 2)).tolist() == [2**53 + 1, 1, 2]


@pytest.mark.parametrize(("opset", "expected"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_one_hot_counts_from_the_end_since_opset_11(opset, expected):
    constants = {"depth": np.float32(3), "values": ints(0, 1)}
    model = single("OneHot", {"i": ints(-1, 3)}, constants, opset=opset)
    assert strop.compile(model, cache=False)(ints(-1, 3)).tolist() == [expected, [0, 0, 0]]


def test_the_mean_of_scattered_integers_rounds_down_and_cannot_overflow():
    inputs = {"x": ints(LARGEST, -4, 5), "i": ints(0, 1, 0), "u": ints(LARGEST, 1, LARGEST - 1)}
    model = single("ScatterElements", inputs, reduction="mean", opset=29)
    assert strop.compile(model, cache=False).run(inputs)["y"].tolist() == [LARGEST - 1, -2, 5]


@pytest.mark.parametrize(
    ("op", "attributes", "good", "bad"),
    [
        ("Split", {"outputs": ["y", "z"], "axis": 2, "opset": 13}, 6, 5),
        ("SpaceToDepth", {"blocksize": 2}, 4, 7),
        ("Squeeze", {"axes": [2], "opset": 11}, 1, 2),
    ],
)
def test_a_size_that_fits_only_sometimes_is_checked_in_the_run(op, attributes, good, bad):
    model = single(op, {"x": noise(1)}, shapes={"x": [1, 3, "n", 2]}, **attributes)
    compiled = strop.compile(model, dims={"n": strop.Range(1, 8)}, cache=False)
    with pytest.raises(strop.InputError, match="node 'only'"):
        compiled(noise(1, 3, bad, 2))
    assert_matches(compiled, model, {"x": noise(1, 3, good, 2)})


def test_an_identity_matrix_follows_its_input():
    model = single("EyeLike", {"x": X}, shapes={"x": ["n", 4]}, k=-1, dtype=TensorProto.INT64)
    compiled = strop.compile(model, dims={"n": strop.Range(0, 8)}, cache=False)
    for rows in [0, 3, 8]:
        np.testing.assert_array_equal(compiled(noise(rows, 4)), np.eye(rows, 4, -1, np.int64), strict=True)
