"""The ways in which a file holds a model, and the ways in which it fails to."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.helper import make_node
from onnx_cases import assert_matches, make_model, noise

import strop

INPUTS = {"x": noise(2, 4)}


@pytest.fixture
def model():
    nodes = [make_node("MatMul", ["x", "w"], ["product"]), make_node("Add", ["product", "b"], ["y"])]
    return make_model(nodes, INPUTS, {"w": noise(4, 3), "b": noise(3)})


@pytest.fixture
def external(model, tmp_path):
    """The path of the model, whose weights are in `weights.bin` beside it."""
    path = tmp_path / "model" / "model.onnx"
    path.parent.mkdir()
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def set_external_entry(path, key, value):
    stored = onnx.load(path, load_external_data=False)
    for tensor in stored.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == key).value = value
    path.write_bytes(stored.SerializeToString())


def refusal(source, kind=strop.ModelError):
    with pytest.raises(kind) as caught:
        strop.compile(source, cache=False)
    return str(caught.value)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u2", "i4", "i8", "u4", "u8", "bool"])
def test_elements_in_typed_fields(dtype):
    values = np.array([0, 3, 100 if dtype[0] == "u" else -100]).astype(dtype)
    model = make_model([make_node("Cast", ["c"], ["y"], to=onnx.TensorProto.FLOAT)], {})
    model.graph.initializer.append(
        helper.make_tensor("c", helper.np_dtype_to_tensor_dtype(values.dtype), [3], values)
    )
    np.testing.assert_array_equal(strop.compile(model, cache=False).run({})["y"], values.astype(np.float32))


def test_an_initializer_that_is_listed_as_an_input_is_a_constant(model):
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [4, 3]))
    assert_matches(strop.compile(model, cache=False), model, INPUTS)


def test_nodes_out_of_order(model):
    model.graph.node.reverse()
    assert_matches(strop.compile(model, cache=False), model, INPUTS)


def test_operands_that_constant_nodes_compute():
    nodes = [
        make_node("Constant", [], ["three"], value_int=3),
        make_node("CastLike", ["three", "x"], ["square"]),
        make_node("Sqrt", ["square"], ["high"]),
        make_node("Clip", ["x", "", "high"], ["clipped"]),
        make_node("Pow", ["clipped", "square"], ["y"]),
    ]
    model = make_model(nodes, INPUTS)
    assert_matches(strop.compile(model, cache=False), model, INPUTS)


def test_external_data(model, external):
    assert_matches(strop.compile(external, cache=False), model, INPUTS)


def test_a_model_and_its_weights_may_both_be_links(model, external, tmp_path):
    for name in ["model.onnx", "weights.bin"]:
        (tmp_path / "model" / name).rename(tmp_path / f"stored-{name}")
        (tmp_path / "model" / name).symlink_to(tmp_path / f"stored-{name}")
    assert_matches(strop.compile(external, cache=False), model, INPUTS)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_stays_inside_the_models_folder(external, tmp_path, way):
    outside = external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    external.with_name("link.bin").symlink_to(outside)
    set_external_entry(
        external, "location", {"parent": "../weights.bin", "absolute": str(outside), "link": "link.bin"}[way]
    )
    assert "outside the model's folder" in refusal(external)


@pytest.mark.linux
def test_a_link_whose_target_is_too_long_to_resolve_is_refused(external, tmp_path):
    outside = external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    folder = external.parent
    for _ in range(20):
        (folder / ("d" * 250)).mkdir()
        (folder / "s").symlink_to("d" * 250)
        folder /= "s"
    (folder / "link.bin").symlink_to(outside)
    set_external_entry(external, "location", "s/" * 20 + "link.bin")
    assert "outside the model's folder" in refusal(external)


def test_missing_external_data(external):
    external.with_name("weights.bin").unlink()
    assert "weights.bin is missing" in refusal(external)


def test_short_external_data(external):
    weights = external.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "'weights.bin' is truncated" in refusal(external)


@pytest.mark.parametrize("offset", ["-4", "four", str(2**63 - 1), str(2**64)])
def test_a_bad_offset(external, offset):
    set_external_entry(external, "offset", offset)
    assert offset in refusal(external)


def test_bytes_cannot_reach_external_data(external):
    assert "Give the model's path" in refusal(external.read_bytes())


def test_a_missing_file(tmp_path):
    assert "absent.onnx: no such file" in refusal(tmp_path / "absent.onnx", strop.Error)


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (b"\x08\x0a\x3a\x7f", "truncated"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, contents, expected):
    path = tmp_path / "model.onnx"
    path.write_bytes(contents)
    message = refusal(path)
    assert str(path) in message
    assert expected in message


def test_unsupported_operators_are_listed_at_once():
    nodes = [
        make_node("StringSplit", ["x"], ["a"]),
        make_node("StringSplit", ["a"], ["b"]),
        make_node("Relu", ["b"], ["y"], domain="com.example"),
    ]
    assert "StringSplit (2 nodes), com.example.Relu (1 node)" in refusal(
        make_model(nodes, INPUTS), strop.UnsupportedError
    )


def test_an_old_opset(model):
    model.opset_import[0].version = 6
    assert "opset 6" in refusal(model, strop.UnsupportedError)


@pytest.mark.parametrize(("operand", "expected"), [("y", "cycle"), ("nothing", "gives the tensor 'nothing'")])
def test_an_operand_that_cannot_be_computed(model, operand, expected):
    model.graph.node[0].input[0] = operand
    assert expected in refusal(model)


def test_a_weight_that_is_smaller_than_its_shape(model):
    model.graph.initializer[0].dims[0] = 5
    assert "tensor 'w' is f32[5, 3], which takes 60 bytes, but the file has 48" in refusal(model)


def test_nodes_and_weights_that_no_output_needs_are_not_read(model):
    expected = strop.compile(model, cache=False).run(INPUTS)["y"]
    model.graph.node.append(make_node("Unknown", ["words", "nothing"], ["unused"]))
    model.graph.initializer.append(helper.make_tensor("words", onnx.TensorProto.STRING, [1], [b"a"]))
    np.testing.assert_array_equal(strop.compile(model, cache=False).run(INPUTS)["y"], expected)


def test_stale_annotations(model):
    expected = strop.compile(model, cache=False).run(INPUTS)["y"]
    model.graph.value_info.append(helper.make_tensor_value_info("product", onnx.TensorProto.INT8, [7]))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.INT64, [1, 1, 1]))
    np.testing.assert_array_equal(strop.compile(model, cache=False).run(INPUTS)["y"], expected, strict=True)


def test_any_bytes_in_names():
    name = "{0} %s '\"\\\n/é:"
    nodes = [make_node("Neg", [name], ["@@@@"], "same"), make_node("Relu", ["@@@@"], ["y@@@@"], "same")]
    model = make_model(nodes, {name: noise(3)}, outputs=["y@@@@"], shapes={name: [name]})
    contents = model.SerializeToString().replace(b"@@@@", b"\xd6\xd0\x00a")
    found = strop.compile(contents, dims={name: strop.Range(1, 4)}, cache=False).run({name: noise(3)})
    np.testing.assert_array_equal(found[r"y\xd6\xd0\x00a"], np.maximum(-noise(3), 0))


def sparse(name, indices):
    values = numpy_helper.from_array(np.array([5, 7], np.float32), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices, np.int64)), [2, 4])


def test_sparse_tensors():
    constant = make_node("Constant", [], ["c"], sparse_value=sparse("", [[0, 1], [1, 3]]))
    model = make_model([constant, make_node("Add", ["c", "s"], ["y"])], {})
    model.graph.sparse_initializer.append(sparse("s", [1, 4]))
    assert strop.compile(model, cache=False).run({})["y"].tolist() == [[0, 10, 0, 0], [7, 0, 0, 7]]
    model.graph.sparse_initializer[0].CopyFrom(sparse("s", [1, 8]))
    assert "the index 8, which is outside its shape" in refusal(model)


def test_external_data_in_a_branch_and_in_a_constant_node(tmp_path):
    def branch(nodes, constants):
        return make_model(nodes, {}, constants, outputs=["q"]).graph

    node = make_node(
        "If",
        ["c"],
        ["y"],
        then_branch=branch([make_node("Neg", ["w"], ["q"])], {"w": noise(3)}),
        else_branch=branch([make_node("Constant", [], ["q"], value=numpy_helper.from_array(noise(4)))], {}),
    )
    path = tmp_path / "model.onnx"
    options = {"location": "weights.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(make_model([node], {"c": np.array(True)}), path, save_as_external_data=True, **options)
    compiled = strop.compile(path, cache=False)
    np.testing.assert_array_equal(compiled(np.array(True)), -noise(3))
    np.testing.assert_array_equal(compiled(np.array(False)), noise(4))
    (tmp_path / "weights.bin").write_bytes(noise(3).tobytes())
    assert "'weights.bin' is truncated" in refusal(path)
