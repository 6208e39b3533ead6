"""Inputs that take frames, outputs that are chosen, and outputs whose size depends on data."""

import numpy as np
import pytest
import small_models as models
from onnx.helper import make_node as node
from onnx_cases import make_model, noise
from small_models import assert_close, reference

import strop

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)
SIDES = strop.Range(4, 40)
FREE = models.classifier((1, 3, "height", "width"))


def frame(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def expected(rgb_planes, mean=MEAN):
    x = (rgb_planes / 255 - np.reshape(mean, (-1, 1, 1))) / np.reshape(STD, (3, 1, 1))
    return reference(FREE, {"x": x.astype(np.float32)})["y"]


@pytest.mark.parametrize(
    "sizes",
    [
        {"dims": {"height": SIDES, "width": SIDES}},
        {"shapes": {"x": (1, SIDES, SIDES, 3)}},
        {"shapes": {"x": (1, 3, SIDES, SIDES)}},
        {},
    ],
)
def test_camera_frames_are_taken_as_they_are(sizes):
    model = strop.compile(FREE, input_formats={"x": "bgr,u8,nhwc"}, mean=MEAN, std=STD, **sizes)
    assert (model.inputs[0].dtype, model.inputs[0].shape[3]) == (np.uint8, 3)
    for pixels in (frame(1, 5, 37, 3), frame(1, 12, 4, 3)):
        assert_close(model(pixels), expected(pixels[..., ::-1].transpose(0, 3, 1, 2)))
    assert model.verify({"x": pixels})


def test_each_conversion_has_its_own_cache_entry():
    pixels = frame(1, 3, 6, 6)
    for text, mean, planes in [
        ("u8", 0.5, pixels),
        ("u8", 0.25, pixels),
        ("x:u8,bgr", 0.25, pixels[:, ::-1]),
    ]:
        assert_close(
            strop.compile(FREE, input_formats=text, mean=mean, std=STD)(pixels), expected(planes, mean)
        )


def test_a_model_of_bytes_only_has_them_reordered():
    pixels = frame(1, 3, 2, 5)
    model = make_model([node("Identity", ["x"], ["y"])], {"x": frame(1, 2, 5, 3)})
    found = strop.compile(model, input_formats="nchw,bgr")(pixels)
    np.testing.assert_array_equal(found, pixels[:, ::-1].transpose(0, 2, 3, 1))
    with pytest.raises(strop.InputError, match="only be reordered"):
        strop.compile(model, input_formats="u8", mean=0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_formats": "u8,yuv"}, "'yuv'"),
        ({"input_formats": "rgb,bgr"}, "at most one"),
        ({"input_formats": {"image": "u8"}}, "'image'.*'x'"),
        ({"input_formats": "u8", "mean": (0.5, 0.5)}, "2 values"),
        ({"input_formats": "u8", "std": 0}, "positive"),
        ({"input_formats": "u8", "mean": object()}, "must be a number"),
        ({"mean": 0.5}, "only with an input format"),
        ({"outputs": ["absent"]}, "'absent'"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(strop.InputError, match=message):
        strop.compile(models.classifier(), **options)


def test_chosen_outputs_drop_the_rest_of_the_graph():
    x = noise(3)
    nodes = [node("Neg", ["x"], ["a"]), node("Abs", ["a"], ["b"]), node("Frobnicate", ["b", "z"], ["y"])]
    source = make_model(nodes, {"x": x, "z": x}, shapes={"z": ["n"]})
    model = strop.compile(source, outputs=["b", "a"], dims={"n": 3})
    assert [port.name for port in model.inputs] == ["x"]
    found = model.run({"x": x, "z": x})
    assert list(found) == ["b", "a"]
    np.testing.assert_array_equal(found["a"], -x)


def test_chosen_outputs_may_be_any_iterable():
    model = strop.compile(models.sum_and_difference(), outputs=iter(["difference"]))
    assert [port.name for port in model.outputs] == ["difference"]


@pytest.mark.parametrize("transposed", [False, True])
def test_a_result_sized_by_data_fills_the_start_of_its_buffer(transposed):
    x = np.array([[0, 1, 0], [2, 3, 0]], np.float32)
    nodes = [node("NonZero", ["x"], ["n"]), node("Transpose" if transposed else "Identity", ["n"], ["y"])]
    model = strop.compile(make_model(nodes, {"x": x}))
    wanted = np.argwhere(x) if transposed else np.argwhere(x).T
    np.testing.assert_array_equal(model(x), wanted)
    assert model(np.zeros_like(x)).size == 0
    room = [getattr(size, "max", size) for size in model.outputs[0].shape]
    dense, strided = np.empty(room, np.int64), np.empty((*room, 2), np.int64)[::-1, :, 0]
    for buffer in (dense, strided):
        found = model.run({"x": x}, out={"y": buffer})["y"]
        np.testing.assert_array_equal(found, wanted)
        np.testing.assert_array_equal(buffer.ravel()[: wanted.size], wanted.ravel())
        assert np.shares_memory(found, buffer) == (transposed or buffer is dense)
