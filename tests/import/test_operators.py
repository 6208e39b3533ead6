"""Each operator, at old and new opsets, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node
from onnx_cases import assert_matches, ints, make_model, noise

import strop

LARGEST = 2**63 - 1
X = noise(2, 3, 4)
POSITIVE = noise(2, 3, 4, low=0.5)
IMAGE = noise(2, 4, 7, 8)
FILTERS = noise(6, 4, 3, 2)
INTEGERS = noise(2, 3, 4, dtype=np.int32, low=-50, high=50)
STATISTICS = [noise(4), noise(4, low=-2), noise(4, low=-1), noise(4, low=0.5)]


def case(op, *operands, given=1, opset=18, outputs=1, **attributes):
    """One node. The first `given` operands are inputs, the others constants, and None is an absent one."""
    names = ["" if operand is None else f"a{i}" for i, operand in enumerate(operands)]
    arrays = [(name, np.asarray(operand)) for name, operand in zip(names, operands, strict=True) if name]
    results = [f"y{i}" for i in range(outputs)]
    inputs = dict(arrays[:given])
    node = make_node(op, names, results, name="only", **attributes)
    model = make_model([node], inputs, dict(arrays[given:]), outputs=results, opset=opset)
    return pytest.param(model, inputs, id=f"{op}-{opset}")


ELEMENTWISE = [
    *[case(op, X) for op in ["Abs", "Neg", "Relu", "Erf", "Exp", "Tanh", "Sigmoid", "HardSwish", "Identity"]],
    *[case(op, POSITIVE) for op in ["Sqrt", "Reciprocal"]],
    *[case(op, X, noise(3, 1, low=0.5), given=2, opset=7) for op in ["Add", "Sub", "Mul", "Div"]],
    *[case(op, X, noise(4), noise(2, 1, 1), given=2) for op in ["Min", "Max", "Sum"]],
    *[case("Pow", POSITIVE, np.float32(exponent)) for exponent in [1, 2, 3, 0.5, -1]],
    *[case("Gelu", X, approximate=form, opset=20) for form in ["none", "tanh"]],
    case("Add", noise(4), noise(1, 1, 1)),
    case("Sub", X.astype(np.float64), np.float64(0.1)),
    case("Mul", INTEGERS, np.int32(-3)),
    case("Add", ints(1, 2), ints(2**53 + 1)),
    case("HardSigmoid", X),
    case("HardSigmoid", X, alpha=0.4, beta=0.3),
    case("LeakyRelu", X),
    case("LeakyRelu", X, alpha=1.5),
    case("PRelu", X, noise(3, 1)),
    case("Clip", X, min=-1.0, max=0.5, opset=7),
    case("Clip", X, np.float32(-1)),
    case("Clip", X, None, np.float32(1)),
    case("Clip", X, np.float32(1), np.float32(-1), given=3),
    *[case("Cast", X, to=to) for to in [TensorProto.INT64, TensorProto.DOUBLE, TensorProto.BOOL]],
    *[case("Cast", INTEGERS, to=to) for to in [TensorProto.FLOAT, TensorProto.UINT8]],
    case("Cast", X.astype(np.float16), to=TensorProto.FLOAT, given=0),
    case("CastLike", INTEGERS, np.float32(0)),
    case("Dropout", X, ratio=0.3, opset=7),
    case("Dropout", X, np.float32(0.3), np.bool_(False), outputs=2),
]

WINDOWS = [
    case("Conv", IMAGE, FILTERS, noise(6), pads=[1, 0, 2, 1], strides=[2, 1], opset=7),
    case("Conv", IMAGE, noise(6, 2, 3, 3), group=2, dilations=[2, 1]),
    case("Conv", IMAGE, noise(4, 1, 3, 3), group=4, pads=[1, 1, 1, 1]),
    case("Conv", IMAGE, FILTERS, noise(6), given=3),
    case("Conv", X, noise(5, 3, 2)),
    case("Conv", noise(1, 2, 4, 5, 3), noise(3, 2, 2, 3, 2)),
    *[
        case("Conv", IMAGE, FILTERS, auto_pad=mode, strides=[2, 1])
        for mode in ["SAME_UPPER", "SAME_LOWER", "VALID"]
    ],
    case("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], opset=7),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], dilations=[2, 2], strides=[3, 2], ceil_mode=1),
    case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 3], pads=[1, 1, 1, 1], ceil_mode=1, opset=22),
    case("MaxPool", IMAGE, kernel_shape=[2, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("AveragePool", IMAGE, kernel_shape=[2, 3], opset=7),
    case("AveragePool", IMAGE, kernel_shape=[3, 2], dilations=[2, 2], pads=[1, 1, 0, 0], opset=19),
    case("AveragePool", IMAGE, kernel_shape=[3, 2], strides=[2, 1], auto_pad="SAME_UPPER"),
    *[
        case(
            "AveragePool",
            IMAGE,
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1, 1, 1, 1],
            ceil_mode=ceil,
            count_include_pad=include,
            opset=19,
        )
        for ceil in [0, 1]
        for include in [0, 1]
    ],
]

SUMS = [
    case("Gemm", noise(3, 4), noise(5, 4), noise(5), transB=1, opset=7),
    case("Gemm", noise(4, 3), noise(4, 5), noise(3, 1), transA=1, alpha=0.5, beta=2.0),
    case("Gemm", noise(3, 4), noise(4, 5), given=2),
    case("MatMul", X, noise(4, 5)),
    case("MatMul", noise(5, 1, 2, 3), X, given=2),
    case("MatMul", noise(3), X),
    case("MatMul", X, noise(4)),
    case("MatMul", noise(4), noise(4), given=2),
    case("GlobalAveragePool", IMAGE),
    case("GlobalMaxPool", X),
    *[case(f"Reduce{op}", X, axes=[0, -1], keepdims=0, opset=11) for op in ["Sum", "Mean", "Max", "Min"]],
    *[case(f"Reduce{op}", X, ints(1)) for op in ["Sum", "Mean", "Max", "Min"]],
    case("ReduceSum", INTEGERS, ints(2), opset=13),
    case("ReduceMean", X, keepdims=0),
    case("ReduceSum", X, ints(), noop_with_empty_axes=1),
    case("Softmax", X, opset=11),
    case("Softmax", X * 100),
    case("Softmax", X, axis=1),
    case("LayerNormalization", X, noise(4)),
    case("LayerNormalization", X, noise(3, 4), noise(3, 4, low=0), axis=1, epsilon=0.1, outputs=3),
    case("BatchNormalization", IMAGE, *STATISTICS, spatial=1, opset=7),
    case("BatchNormalization", noise(3, 4), *STATISTICS, epsilon=0.1, given=5),
]

MOVES = [
    *[case("Flatten", X, axis=axis) for axis in [0, 1, -1, 3]],
    case("Reshape", X, ints(0, -1, 2), opset=7),
    case("Reshape", noise(3, 0), ints(0, 5), allowzero=1),
    case("Squeeze", noise(1, 3, 1), axes=[2], opset=7),
    case("Squeeze", noise(1, 3, 1), ints(-3)),
    case("Squeeze", noise(1, 3, 1)),
    case("Unsqueeze", X, axes=[4, 0], opset=11),
    case("Unsqueeze", X, ints(-1, 1)),
    case("Transpose", X),
    case("Transpose", IMAGE, perm=[0, 2, 3, 1]),
    case("Expand", noise(3, 1), ints(2, 1, 4)),
    case("Slice", IMAGE, starts=[1, -3], ends=[LARGEST, -1], axes=[1, 3], opset=9),
    case("Slice", IMAGE, ints(-1, 1), ints(-LARGEST - 1, 99), ints(-1, 2), ints(-3, 2)),
    case("Slice", X, ints(0, 2), ints(1, 1)),
    case("Split", IMAGE, axis=2, split=[2, 5], outputs=2, opset=7),
    case("Split", IMAGE, axis=-1, outputs=4, opset=13),
    case("Split", IMAGE, ints(1, 3), axis=1, outputs=2),
    case("Split", IMAGE, axis=2, num_outputs=3, outputs=3),
    case("Concat", X, noise(2, 1, 4), noise(2, 2, 4), axis=-2, given=2),
    case("Pad", X, pads=[0, 1, 2, 1, 0, 0], value=1.5, opset=7),
    case("Pad", X, ints(0, -1, 1, 0, 2, -2), opset=11),
    case("Pad", INTEGERS, ints(1, 2), np.int32(7), ints(-1)),
    case("Gather", X, np.int64(-1), axis=1),
    case("Gather", IMAGE, ints(0, 2, 4, 1, 1, -1).reshape(2, 3), axis=3),
    case("Gather", noise(9, 2), noise(200, dtype=np.int64, low=0, high=9), given=0),
    case("Shape", X, opset=7),
    case("Shape", IMAGE, start=1, end=-1),
    case("Constant", value=numpy_helper.from_array(X), opset=7),
    case("Constant", value_float=1.5),
    case("Constant", value_floats=[1.5, 2.5]),
    case("Constant", value_int=LARGEST),
    case("Constant", value_ints=[1, -2]),
    case("ConstantOfShape", ints(2, 3), given=0),
    case("ConstantOfShape", ints(2, 3), value=numpy_helper.from_array(ints(7)), given=0),
]


@pytest.mark.parametrize(("model", "inputs"), ELEMENTWISE + WINDOWS + SUMS + MOVES)
def test_operator_matches_onnx_runtime(model, inputs):
    assert_matches(strop.compile(model, cache=False), model, inputs)


def test_gemm_takes_any_rank_since_opset_29():
    weights, bias = noise(5, 3), noise(5)
    model, inputs = case("Gemm", X, weights, bias, transA=1, transB=1, opset=29).values
    found = strop.compile(model, cache=False).run(inputs)["y0"]
    np.testing.assert_allclose(found, X.swapaxes(1, 2) @ weights.T + bias, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("unsupported", "reason"),
    [
        (case("Relu", X, outputs=2), "output 1"),
        (case("Dropout", X, np.float32(0.3), np.bool_(True)), "training mode"),
        (case("Cast", X, to=TensorProto.STRING), "STRING"),
        (case("Relu", X, slope=2.0), "attribute 'slope'"),
        (case("Clip", X, np.float32(0), opset=10), "input 1"),
    ],
)
def test_what_is_not_done_is_refused_at_its_node(unsupported, reason):
    with pytest.raises(strop.UnsupportedError, match=f"node 'only'.*{reason}"):
        strop.compile(unsupported.values[0], cache=False)


@pytest.mark.parametrize(
    ("malformed", "reason"),
    [
        (case("Add", X, noise(5)), "do not broadcast"),
        (case("Add", X, INTEGERS), "f32 and i32"),
        (case("Add", X), "input 1 is required"),
        (case("Conv", IMAGE, noise(6, 3, 1, 1)), "expect 3 channels"),
        (case("Conv", IMAGE, FILTERS, strides=[0, 1]), "'strides' must be"),
        (case("Conv", IMAGE, FILTERS, group=0), "0 groups"),
        (case("MaxPool", IMAGE, kernel_shape=[9, 9]), "does not fit"),
        (case("Reshape", X, ints(-1, -1)), "one -1"),
        (case("Reshape", X, ints(-1, 5)), "multiple of 5"),
        (case("Expand", np.float32(1), ints(2**40, 2**40)), "too large"),
        (case("Gather", X, ints(2)), "outside an axis of 2"),
        (case("Split", X, ints(1, 2), outputs=2), "do not split"),
        (case("Softmax", X, axis=3), "no axis 3"),
        (case("Softmax", X, axis=1.0), "wrong type"),
    ],
)
def test_a_malformed_node_is_named(malformed, reason):
    with pytest.raises(strop.ModelError, match=f"node 'only'.*{reason}"):
        strop.compile(malformed.values[0], cache=False)
