"""Resizing, windows, sampling and Fourier transforms: ranged sizes, old opsets and bad input."""

import numpy as np
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator
from onnx_cases import assert_matches, ints, make_model, noise

import strop

RANGES = {"h": strop.Range(1, 24), "w": strop.Range(1, 24)}
SIZES = [(5, 7), (12, 4), (9, 24)]
BOXES = np.float32([[0, 0, 6, 4], [1.5, 2.25, 3, 3.5], [-4, -3, 30, 28], [2, 2, 2, 2], [40, 40, 45, 44]])


def single(op, inputs, *constants, shapes=None, opset=19, outputs=("y",), **attributes):
    """One node of the inputs and then the constants, of which None is an absent one."""
    names = ["" if value is None else f"c{i}" for i, value in enumerate(constants)]
    given = {name: value for name, value in zip(names, constants, strict=True) if name}
    node = make_node(op, [*inputs, *names], outputs, name="only", **attributes)
    return make_model([node], inputs, given, outputs=outputs, shapes=shapes, opset=opset)


def image_case(op, *constants, channels=3, **options):
    shapes = {"x": [2, channels, "h", "w"]}
    model = single(op, {"x": noise(1)}, *constants, shapes=shapes, **options)
    return pytest.param(model, channels, id=op)


def scaled(down, across, **options):
    return image_case("Resize", None, np.float32([1, 1, down, across]), **options)


def sized(height, width, **options):
    return image_case("Resize", None, None, ints(height, width), axes=[2, 3], **options)


IMAGE_CASES = [
    image_case("Upsample", scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    image_case("Upsample", np.float32([1, 1, 3, 2.5]), opset=9),
    image_case("Resize", np.float32([1, 1, 0.6, 0.75]), opset=10),
    scaled(2, 3),
    scaled(1 / 3, 1.3, coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    scaled(2, 0.5, mode="linear", channels=16),
    scaled(1.3, 0.8, mode="cubic", exclude_outside=1, coordinate_transformation_mode="half_pixel_symmetric"),
    sized(1, 10, mode="linear", coordinate_transformation_mode="pytorch_half_pixel"),
    sized(9, 5, coordinate_transformation_mode="align_corners", nearest_mode="round_prefer_ceil"),
    sized(3, 2, mode="cubic", antialias=1),
    sized(8, 10, mode="linear", keep_aspect_ratio_policy="not_larger"),
    image_case("ConvTranspose", noise(8, 16, 2, 2), noise(16), strides=[2, 2], channels=8),
    image_case("ConvTranspose", noise(3, 2, 3, 4), strides=[2, 3], pads=[1, 2, 0, 1], output_padding=[1, 2]),
    image_case("ConvTranspose", noise(4, 3, 3, 2), strides=[3, 4], dilations=[2, 2], group=2, channels=4),
    image_case("ConvTranspose", noise(8, 1, 4, 4), strides=[2, 2], pads=[1, 1, 1, 1], group=8, channels=8),
    image_case("ConvTranspose", noise(3, 2, 3, 1), strides=[2, 1], auto_pad="SAME_LOWER"),
    image_case("Conv", noise(5, 3, 4, 3), strides=[2, 1], pads=[0, 1, 0, 0]),
    image_case("MaxPool", kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], outputs=["y", "i"]),
    image_case("MaxPool", kernel_shape=[2, 2], dilations=[2, 1], storage_order=1, outputs=["y", "i"]),
    image_case("AveragePool", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
    image_case("LpPool", kernel_shape=[2, 3], p=3, auto_pad="SAME_UPPER"),
    image_case("GlobalLpPool", p=1),
    image_case("LRN", size=5, alpha=0.1, channels=9),
]


@pytest.mark.parametrize(("model", "channels"), IMAGE_CASES)
def test_one_compilation_serves_every_image_size(model, channels):
    compiled = strop.compile(model, dims=RANGES, cache=False)
    for size in SIZES:
        assert_matches(compiled, model, {"x": noise(2, channels, *size)})


@pytest.mark.parametrize("size", [1, 3, 5])
def test_a_convolution_serves_long_thin_images(size):
    shapes = {"x": [1, 8, "h", "w"]}
    model = single(
        "Conv", {"x": noise(1)}, noise(16, 8, size, size) / 9, shapes=shapes, auto_pad="SAME_UPPER"
    )
    compiled = strop.compile(model, dims=dict.fromkeys("hw", strop.Range(1, 500)), cache=False)
    for height, width in [(1, 1), (500, 1), (2, 500), (499, 3), (61, 130)]:
        assert_matches(compiled, model, {"x": noise(1, 8, height, width)})


def test_sizes_may_come_from_another_tensor():
    nodes = [
        make_node("Shape", ["like"], ["sizes"]),
        make_node("Resize", ["x", "", "", "sizes"], ["y"], mode="linear"),
    ]
    shapes = {"x": [1, 2, 3, "w"], "like": [1, 2, "h", 6]}
    model = make_model(nodes, {"x": noise(1), "like": noise(1)}, shapes=shapes)
    compiled = strop.compile(model, dims=RANGES, cache=False)
    for height, width in SIZES:
        assert_matches(compiled, model, {"x": noise(1, 2, 3, width), "like": noise(1, 2, height, 6)})


def test_scales_may_be_data():
    inputs = {"x": noise(4, 5), "s": np.float32([1, 1])}
    model = single("Resize", inputs, opset=10)
    compiled = strop.compile(model, cache=False)
    assert_matches(compiled, model, {**inputs, "s": np.float32([2.5, 0.6])})
    with pytest.raises(strop.Error, match="only"):
        compiled.run({**inputs, "s": np.float32([9, 1])})


@pytest.mark.parametrize(("mode", "rounding"), [("round_prefer_floor", -1), ("round_prefer_ceil", 0)])
def test_a_tie_is_rounded_exactly(mode, rounding):
    x = np.arange(26, dtype=np.int32)
    model = single("Resize", {"x": x}, None, None, ints(11), nearest_mode=mode)
    expected = ((2 * np.arange(11) + 1) * 26 + rounding) // 22
    np.testing.assert_array_equal(strop.compile(model, cache=False)(x), expected)


@pytest.mark.parametrize(
    ("mode", "padding", "rank"),
    [("linear", "zeros", 3), ("nearest", "reflection", 2), ("cubic", "border", 2)],
)
def test_a_grid_may_point_anywhere(mode, padding, rank):
    inputs = {"x": noise(2, 3, *[4, 5, 3][:rank]), "grid": noise(2, *[3, 6, 2][:rank], rank)}
    model = single("GridSample", inputs, opset=20, mode=mode, padding_mode=padding)
    compiled = strop.compile(model, cache=False)
    assert_matches(compiled, model, inputs)
    wild = inputs["grid"].copy()
    wild[0] = np.resize(np.float32([np.nan, np.inf, -np.inf, 3e38, -1e20]), wild[0].shape)
    np.testing.assert_array_equal(compiled(inputs["x"], wild)[1], compiled(*inputs.values())[1])


@pytest.mark.parametrize(("mode", "opset", "samples"), [("avg", 16, 0), ("max", 10, 0), ("avg", 10, 2)])
def test_any_number_of_boxes_is_aligned(mode, opset, samples):
    inputs = {"x": noise(2, 8, 9, 8), "boxes": BOXES, "images": ints(0, 1, 1, 0, 1)}
    shapes = {"boxes": ["n", 4], "images": ["n"]}
    options = {"mode": mode, "sampling_ratio": samples, "output_height": 2, "output_width": 3}
    model = single("RoiAlign", inputs, shapes=shapes, opset=opset, **options)
    compiled = strop.compile(model, dims={"n": strop.Range(0, 9)}, cache=False)
    for image in (2, -1):
        with pytest.raises(strop.Error, match=f"only.*{image}"):
            compiled(inputs["x"], BOXES[:1], ints(image))
    assert compiled(inputs["x"], BOXES[:0], ints()).shape == (0, 8, 2, 3)
    assert_matches(compiled, model, inputs)


def test_boxes_are_pooled_in_whole_pixels():
    inputs = {"x": noise(2, 3, 9, 8), "boxes": np.insert(BOXES, 0, [0, 1, 1, 0, 1], axis=1)}
    model = single("MaxRoiPool", inputs, pooled_shape=[2, 3], spatial_scale=0.75)
    assert_matches(strop.compile(model, cache=False), model, inputs)


def test_a_deformed_convolution_has_groups_and_a_mask():
    inputs = {
        "x": noise(2, 4, 5, 4),
        "w": noise(6, 2, 2, 3),
        "offset": noise(2, 24, 3, 3),
        "b": noise(6),
        "mask": noise(2, 12, 3, 3),
    }
    model = single("DeformConv", inputs, group=2, offset_group=2, strides=[2, 1], pads=[1, 1, 0, 0])
    (expected,) = ReferenceEvaluator(model).run(None, inputs)
    np.testing.assert_allclose(strop.compile(model, cache=False)(*inputs.values()), expected, atol=1e-4)


def assert_near(found, expected):
    parts = np.stack([expected.real, expected.imag], -1)[..., : found.shape[-1]]
    assert found.shape == parts.shape
    assert np.linalg.norm(found - parts) < 1e-5 * np.linalg.norm(parts)


@pytest.mark.parametrize(
    ("length", "inverse", "onesided"), [(9, 1, 1), (1200, 0, 1), (1024, 1, 1), (521, 1, 0)]
)
def test_a_transform_has_any_length(length, inverse, onesided):
    x = noise(2, 600, 1 + inverse)
    model = single("DFT", {"x": x}, np.int64(length), inverse=inverse, onesided=onesided)
    signal = x @ [1, 1j][: 1 + inverse]
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    assert_near(strop.compile(model, cache=False)(x), transform(signal, length))


@pytest.mark.parametrize("longest", [40, 700])
def test_a_transform_follows_a_ranged_length(longest):
    model = single("DFT", {"x": noise(1)}, shapes={"x": ["n", 2]}, opset=20)
    compiled = strop.compile(model, dims={"n": strop.Range(1, longest)}, cache=False)
    for length in (1, 17, longest):
        x = noise(length, 2)
        assert_near(compiled(x), np.fft.fft(x @ [1, 1j]))


def test_frames_follow_the_signal():
    window = noise(20)
    model = single("STFT", {"x": noise(1)}, np.int64(7), window, shapes={"x": [2, "n", 1]})
    compiled = strop.compile(model, dims={"n": strop.Range(1, 200)}, cache=False)
    with pytest.raises(strop.Error, match="19 samples is shorter than a frame of 20"):
        compiled(noise(2, 19, 1))
    for length in (20, 200):
        x = noise(2, length, 1)
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 20, axis=1)[:, ::7]
        assert_near(compiled(x), np.fft.rfft(frames * window))


IMAGE = {"x": noise(1, 2, 4, 4)}


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (single("Resize", IMAGE), "exactly one of"),
        (single("Resize", IMAGE, None, np.float32([2, 2])), "scales"),
        (single("Resize", IMAGE, None, np.float32([1, 1, np.nan, 2])), "a scale must be"),
        (single("Resize", IMAGE, None, None, ints(1, 2, -3, 4)), "negative size"),
        (single("Resize", {"x": noise(0)}, None, None, ints(3)), "an empty axis"),
        (single("ConvTranspose", IMAGE, noise(3, 2, 2, 2)), "channels"),
        (single("ConvTranspose", IMAGE, noise(2, 2, 2, 2), pads=[4, 0, 4, 0]), "size -3"),
        (single("GridSample", IMAGE, noise(1, 3, 3, 3)), "sizes of the grid"),
        (single("Col2Im", {"x": noise(1, 4, 5)}, ints(3, 3), ints(2, 2)), "numbers of blocks"),
        (single("DFT", {"x": noise(1, 4, 2)}, axis=2), "the last axis"),
    ],
)
def test_a_malformed_node_is_named(model, reason):
    with pytest.raises(strop.ModelError, match=f"node 'only'.*{reason}"):
        strop.compile(model, cache=False)
