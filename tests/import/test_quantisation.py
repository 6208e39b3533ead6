"""Quantisation and packing, in the forms that ONNX's own tests leave out."""

from typing import Any

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from onnx_cases import assert_matches, make_model, noise

import strop


def codes(*shape: int, dtype: Any = np.uint8) -> Any:
    info = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(info.min, info.max, shape, dtype, endpoint=True)


def check(operator: str, x: Any, *constants: Any, **attributes: Any) -> Any:
    """Compares with ONNX's reference code, which has the newest operators."""
    named = {f"c{i}": np.asarray(constant) for i, constant in enumerate(constants)}
    model = make_model([make_node(operator, ["x", *named], ["y"], **attributes)], {"x": x}, named, opset=29)
    found = strop.compile(model, cache=False).run({"x": x})["y"]
    with np.errstate(all="ignore"):
        wanted = ReferenceEvaluator(model).run(None, {"x": x})[0]
    np.testing.assert_array_equal(found, wanted, strict=True)
    return found


def test_a_dynamically_quantised_product_serves_a_range_of_rows():
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        make_node("MatMulInteger", ["q", "w", "zero", "w_zero"], ["y"]),
    ]
    weights = {"w": codes(700, 19), "w_zero": codes(19)}
    model = make_model(nodes, {"x": noise(1, 700)}, weights, outputs=["y", "scale"], shapes={"x": ["n", 700]})
    compiled = strop.compile(model, dims={"n": strop.Range(1, 9)}, cache=False)
    for x in [noise(1, 700), noise(9, 700, low=1), np.zeros((2, 700), np.float32)]:
        assert_matches(compiled, model, {"x": x})


def test_a_quantised_convolution_pads_with_its_zero_point():
    constants = {
        "x_scale": np.float32(0.02),
        "x_zero": np.uint8(100),
        "w": codes(6, 2, 3, 3, dtype=np.int8) // 2,
        "w_scale": noise(6, low=0.5) / 100,
        "w_zero": np.zeros(6, np.int8),
        "y_scale": np.float32(0.1),
        "y_zero": np.uint8(127),
        "bias": noise(6, dtype=np.int32, low=-999, high=999),
    }
    node = make_node("QLinearConv", ["x", *constants], ["y"], pads=[1, 2, 1, 0], strides=[2, 1], group=2)
    x = {"x": codes(2, 4, 7, 9)}
    model = make_model([node], x, constants)
    assert_matches(strop.compile(model, cache=False), model, x)


def test_each_row_may_have_its_own_zero_point():
    a, b, zeros = codes(5, 5), codes(5, 3, dtype=np.int8), codes(5)
    model = make_model([make_node("MatMulInteger", ["a", "b", "z"], ["y"])], {"a": a}, {"b": b, "z": zeros})
    found = strop.compile(model, cache=False).run({"a": a})["y"]
    np.testing.assert_array_equal(found, (a.astype(np.int32) - zeros[:, None]) @ b, strict=True)


def test_the_last_block_may_be_short():
    scales, zeros = noise(3, 4, low=0.5) / 50, codes(3, 4, dtype=np.int8)
    quantised = check("QuantizeLinear", noise(3, 13), scales, zeros, axis=-1, block_size=4)
    check("DequantizeLinear", quantised, scales, zeros, axis=-1, block_size=4)


def test_a_half_precision_scale_divides_in_half_precision():
    check("QuantizeLinear", noise(500, dtype=np.float16), np.float16(0.0013), np.int16(3))


def test_large_dequantised_weights_are_not_stored_as_floats(tmp_path):
    weights = {"w": codes(512, 512, dtype=np.int8), "scale": noise(512, low=0.5) / 1000}
    nodes = [
        make_node("DequantizeLinear", ["w", "scale"], ["real"], axis=0),
        make_node("Gemm", ["x", "real"], ["y"], transB=1),
    ]
    x = {"x": noise(3, 512)}
    model = make_model(nodes, x, weights)
    compiled = strop.compile(model, cache=False)
    assert_matches(compiled, model, x)
    compiled.save(tmp_path / "model.strop")
    assert (tmp_path / "model.strop").stat().st_size < 2 * weights["w"].nbytes


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize("coding", [{"bits": 1}, {"bits": 7}, {"radix": 3, "group_size": 39}])
def test_packed_codes_unpack_again(coding, word):
    x = codes(101, 3) % (coding.get("radix") or 2 ** coding["bits"])
    packed = check("Pack", x, axis=0, output_type=word, **coding)
    np.testing.assert_array_equal(check("Unpack", packed, np.int64(101), axis=0, **coding), x)


GGUF_BLOCKS = {
    "q1_0": (128, 18),
    "q2_0": (64, 18),
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
}


@pytest.mark.parametrize("name", GGUF_BLOCKS)
def test_gguf_blocks_are_decoded(name):
    elements, size = GGUF_BLOCKS[name]
    check("DequantizePacked", codes(6 * size), format=f"gguf:{name}", shape=[3, 2 * elements])


@pytest.mark.parametrize(
    ("operator", "constants", "attributes", "reason"),
    [
        ("DequantizeLinear", [noise(5)], {"axis": 0}, "scale or zero point"),
        ("DequantizeLinear", [noise(2)], {"axis": 0, "block_size": 4}, "scale or zero point"),
        ("DequantizeLinear", [np.float32(1), np.int8(0)], {}, "zero point must be u8"),
        ("Unpack", [np.int64(99)], {"bits": 3}, "the count needs"),
        ("Pack", [], {"radix": 3, "group_size": 40}, "63 bits"),
        ("DequantizePacked", [], {"format": "gguf:q4_0", "shape": [64]}, "the shape needs"),
    ],
)
def test_sizes_and_types_that_do_not_fit_are_refused(operator, constants, attributes, reason):
    with pytest.raises(strop.ModelError, match=reason):
        check(operator, codes(18), *constants, **attributes)


@pytest.mark.parametrize("name", ["INT4", "UINT4", "INT2", "UINT2"])
def test_narrow_initializers_are_only_dequantised(name):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))
    constants = {"w": codes(131, 129).astype(dtype), "zero": codes(129).astype(dtype)}
    scale = {"scale": noise(129)}
    model = make_model(
        [make_node("DequantizeLinear", ["w", "scale", "zero"], ["y"])], scale, constants, opset=25
    )
    wanted = (constants["w"].astype(np.float32) - constants["zero"].astype(np.float32)) * scale["scale"]
    np.testing.assert_array_equal(strop.compile(model, cache=False).run(scale)["y"], wanted, strict=True)

    node = make_node("QuantizeLinear", ["scale", "scale", "zero"], ["y"], axis=0)
    with pytest.raises(strop.UnsupportedError, match=name):
        strop.compile(make_model([node], scale, constants, opset=25), cache=False)
