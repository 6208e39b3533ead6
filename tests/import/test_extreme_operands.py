"""Models whose operands lie far from any that an exporter writes."""

import numpy as np
from onnx_cases import assert_matches, noise, parse_model

import strop


def test_a_count_of_boxes_beyond_the_greatest_i64_means_all():
    model = parse_model(f"""g (float[1,2,4] boxes, float[1,1,2] scores) => (int64 y)
        <uint64[1] most = {{{2**64 - 1}}}> {{ y = NonMaxSuppression(boxes, scores, most) }}""")
    boxes, scores = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]), np.float32([[[1, 2]]])
    assert strop.compile(model, cache=False)(boxes, scores).tolist() == [[0, 0, 1], [0, 0, 0]]


def test_same_padding_is_never_negative():
    model = parse_model("""g (float[1,1,6] x) => (float y) {
        y = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [1], strides = [3]>(x) }""")
    assert strop.compile(model, cache=False)(np.float32([[[0, 1, 2, 3, 4, 5]]])).tolist() == [[[0, 3]]]


def test_a_scan_over_an_empty_constant_keeps_its_state():
    model = parse_model("""g (float[2] first) => (float y) <float[0] rows = {}> {
        y = Scan<num_scan_inputs = 1, body = b (float[2] sum, float row) => (float[2] next) {
            next = Add(sum, row) }>(first, rows) }""")
    np.testing.assert_array_equal(strop.compile(model, cache=False)(noise(2)), noise(2))


def test_scales_behind_more_joins_than_a_stack_has_room_for():
    joins = " ".join(f"s{i + 1} = Concat<axis = 0>(none, s{i})" for i in range(30_000))
    model = parse_model(f"""g (float[2] x, float[0] none) => (float y) <float[1] s0 = {{2}}> {{
        {joins} y = Resize(x, , s30000) }}""")
    assert strop.compile(model, cache=False)(np.float32([1, 2]), np.float32([])).tolist() == [1, 1, 2, 2]


def test_a_transposed_convolution_whose_strides_and_dilations_have_no_common_factor():
    model = parse_model("""g (float[1,1,3,4] x, float[1,1,9,8] w) => (float[1,1,?,?] y) {
        y = ConvTranspose<strides = [8, 7], dilations = [5, 12]>(x, w) }""")
    assert_matches(strop.compile(model, cache=False), model, {"x": noise(1, 1, 3, 4), "w": noise(1, 1, 9, 8)})
