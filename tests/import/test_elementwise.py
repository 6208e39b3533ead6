"""Elementwise operators and half precision, at the edges that ONNX's own tests leave out."""

import math
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx_cases import make_model, noise

import strop

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2, 2.5, -2.5, 3, -3, np.inf, -np.inf, np.nan]


def run(operator: str, *operands: Any, fed: int = 3, **attributes: Any) -> Any:
    """The first `fed` operands are inputs, and the others are constants."""
    named = [(f"x{i}", np.asarray(operand)) for i, operand in enumerate(operands)]
    node = make_node(operator, [name for name, _ in named], ["y"], **attributes)
    model = make_model([node], dict(named[:fed]), dict(named[fed:]), opset=29)
    return strop.compile(model, cache=False).run(dict(named[:fed]))["y"]


def spread(dtype: Any, count: int = 4000) -> Any:
    """Numbers of every size, more of them near 0 and 1, and the special ones."""
    random = np.random.default_rng(0)
    info = np.finfo(dtype)
    sizes = np.concatenate(
        [
            np.exp2(random.uniform(info.minexp + 2, info.maxexp, count)),
            np.exp2(random.uniform(-8, 10, count)),
            1 + np.exp2(random.uniform(-info.nmant, 0, count // 4)) * random.uniform(-1, 1, count // 4),
            np.arange(1, 200) * (np.pi / 2),
            [info.max, np.log(info.max) - 0.01, np.log(info.max) + 0.5, 2.0**info.nmant - 0.5],
        ]
    )
    return np.concatenate([sizes, -sizes, SPECIAL]).astype(dtype)


def assert_within_ulps(found: Any, exact: Any, ulps: float) -> None:
    """Also for the same NaNs, infinities and signs of zero. Denormal results may be flushed."""
    wanted = exact.astype(found.dtype)
    finite = np.isfinite(wanted)
    np.testing.assert_array_equal(found[~finite], wanted[~finite])
    np.testing.assert_array_equal(np.signbit(found[finite]), np.signbit(wanted[finite]))
    info = np.finfo(found.dtype)
    np.testing.assert_allclose(found[finite], exact[finite], rtol=ulps * info.eps, atol=2 * info.tiny)


FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Erf": np.vectorize(math.erf),
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Tan": np.tan,
    "Tanh": np.tanh,
}
ROUNDINGS = {"Ceil": np.ceil, "Floor": np.floor, "Round": np.rint}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS | ROUNDINGS)
def test_functions_are_accurate_everywhere(name, dtype):
    x = spread(dtype)
    exact = (FUNCTIONS | ROUNDINGS)[name](x.astype(np.longdouble))
    assert_within_ulps(run(name, x), exact, 0 if name in ROUNDINGS else 4)


def test_the_cosine_is_accurate_nearest_to_a_multiple_of_half_pi():
    x = np.array([math.ldexp(6381956970095103, 797)])
    assert_within_ulps(run("Cos", x), np.array([-4.687165924254627611e-19]), 4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_powers_and_remainders_of_floats(dtype):
    x = np.concatenate([spread(dtype, 100)[::7], SPECIAL]).astype(dtype)[:, None]
    y = x.T
    assert_within_ulps(run("Pow", x, y), np.power(x.astype(np.longdouble), y), 1)
    assert_within_ulps(run("Mod", x, y, fmod=1), np.fmod(x, y), 0)
    y = np.where(abs(y) < 1e-30, 3, y)  # a flushed remainder would have no sign to correct
    assert_within_ulps(run("Mod", x, y), np.mod(x, y), 0)


@pytest.mark.parametrize("exponent", [0, 0.5, -0.5, -1, 7, -3, 1.5])
def test_constant_exponents_keep_the_special_cases(exponent):
    x = np.array(SPECIAL, np.float32)
    exact = np.power(x.astype(np.longdouble), np.full(x.shape, exponent))
    assert_within_ulps(run("Pow", x, np.float32(exponent), fed=1), exact, 2)


@pytest.mark.parametrize("fed", [0, 2])
def test_powers_of_integers_are_exact(fed):
    bases = np.array([3, -7, 2, 0, 1, -1, -1, 5, 3], np.int64)
    exponents = np.array([39, 21, 62, 0, -4, -3, -(2**31), -1, 41], np.int32)
    wanted = [3**39, -(7**21), 2**62, 1, 1, -1, 1, 0, 3**41 - 2**65]
    assert run("Pow", bases, exponents, fed=fed).tolist() == wanted
    bases, exponents = np.arange(-20, 20)[:, None], np.arange(12)
    np.testing.assert_array_equal(run("Pow", bases, exponents.astype(np.float32), fed=fed), bases**exponents)


@pytest.mark.parametrize("fed", [1, 2])
def test_large_integers_stay_exact(fed):
    x = np.array([2**63 - 1, 2**62 + 1, -(2**63), -5], np.int64)
    large = np.int64(2**62 + 1)
    np.testing.assert_array_equal(run("Equal", x, large, fed=fed), x == large)
    np.testing.assert_array_equal(run("Mod", x, -large, fed=fed), x % -large)
    np.testing.assert_array_equal(run("BitwiseNot", x.view(np.uint64), fed=fed - 1), ~x.view(np.uint64))


def test_a_remainder_of_a_division_by_zero_ends_the_run():
    with pytest.raises(strop.Error, match="divided by zero"):
        run("Mod", np.array([1, 2]), np.array([1, 0]))


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_every_half_is_widened_exactly_and_ties_are_narrowed_to_even(half):
    halves = np.arange(2**16, dtype=np.uint16).view(half)
    wide = halves.astype(np.float32)
    np.testing.assert_array_equal(run("Cast", halves, to=TensorProto.FLOAT), wide)

    ties = ((wide[:-1].astype(np.float64) + wide[1:]) / 2).astype(np.float32)
    x = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65520, 3.4e38]])
    x = x.astype(np.float32)
    narrow = run("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(half)))
    np.testing.assert_array_equal(narrow.view(half).astype(np.float32), x.astype(half).astype(np.float32))


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("integer", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_a_cast_to_an_integer_saturates(real, integer):
    info = np.iinfo(integer)
    edges = np.array([info.min, info.max, info.max + 1, 1, -1], real)
    x = np.concatenate([edges, np.nextafter(edges, 0), edges * 2])
    wanted = [min(max(int(number), info.min), info.max) for number in x] + [info.max, info.min, 0]
    x = np.append(x, np.array([np.inf, -np.inf, np.nan], real))
    assert run("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(integer))).tolist() == wanted


def test_a_half_precision_average_may_count_more_than_a_half_can():
    x = np.ones((1, 1, 70000), np.float16)
    assert run("AveragePool", x, kernel_shape=[70000], pads=[1, 1]).tolist() == [[[1, 1, 1]]]


def test_a_double_is_rounded_to_a_half_only_once():
    x = np.array([1 + 2**-11 + 2**-40, 1 + 3 * 2**-11 - 2**-40, 2**-25 + 2**-60, 1e300, -1e-300])
    assert run("Cast", x, to=TensorProto.FLOAT16).tobytes() == x.astype(np.float16).tobytes()


@pytest.mark.parametrize("fed", [0, 1])
def test_a_bit_cast_keeps_every_bit(fed):
    bits = np.arange(2**16, dtype=np.uint16)
    assert run("BitCast", bits.view(np.float16), to=TensorProto.UINT16, fed=fed).tobytes() == bits.tobytes()
    assert run("BitCast", bits, to=TensorProto.FLOAT16, fed=fed).tobytes() == bits.tobytes()


def test_a_cast_rounds_though_half_arithmetic_does_not():
    x = {"x": np.array([1 + 2**-12, 300], np.float32)}
    nodes = [
        make_node("Cast", ["x"], ["half"], to=TensorProto.FLOAT16),
        make_node("Mul", ["half", "half"], ["square"]),
        make_node("Cast", ["square"], ["y"], to=TensorProto.FLOAT),
    ]
    assert strop.compile(make_model(nodes, x), cache=False).run(x)["y"].tolist() == [1, 90000]


def test_a_half_precision_network_sums_exactly_as_a_single_precision_one():
    def network(dtype):
        shapes = {"dense": (32, 32, 3, 3), "bias": (32,), "depthwise": (32, 1, 3, 3), "head": (600, 32)}
        weights = {
            name: (noise(*shape) / 8).astype(np.float16).astype(dtype) for name, shape in shapes.items()
        }
        nodes = [
            make_node("Conv", ["x", "dense", "bias"], ["a"], pads=[1, 1, 1, 1]),
            make_node("Relu", ["a"], ["b"]),
            make_node("Conv", ["b", "depthwise"], ["c"], group=32),
            make_node("MaxPool", ["c"], ["d"], kernel_shape=[22, 22]),
            make_node("Flatten", ["d"], ["e"]),
            make_node("Gemm", ["e", "head"], ["y"], transB=1),
        ]
        x = {"x": noise(1, 32, 24, 24, dtype=np.float16).astype(dtype)}
        return strop.compile(make_model(nodes, x, weights), cache=False).run(x)["y"]

    np.testing.assert_array_equal(network(np.float16), network(np.float32).astype(np.float16), strict=True)
