"""Small ONNX models, and their comparison with ONNX Runtime."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import strop

Arrays = Mapping[str, Any]


def noise(*shape: int, dtype: Any = np.float32, low: float = -3, high: float = 3) -> Any:
    seed = [*shape, round(abs(low) * 100), round(abs(high) * 100)]
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def ints(*values: int) -> Any:
    return np.array(values, np.int64)


def make_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Arrays,
    constants: Arrays | None = None,
    *,
    outputs: Sequence[str] = ("y",),
    shapes: Mapping[str, Sequence[int | str | None]] | None = None,
    opset: int = 18,
) -> onnx.ModelProto:
    """The inputs have the types of the arrays, and their shapes too unless `shapes` says otherwise."""
    ports = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(array.dtype), (shapes or {}).get(name, array.shape)
        )
        for name, array in inputs.items()
    ]
    graph = helper.make_graph(
        nodes,
        "case",
        ports,
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def parse_model(text: str, opset: int = 18) -> onnx.ModelProto:
    """From ONNX's text format, without the header. Functions have the domain `local`."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>{text}')


def plain_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """ONNX Runtime on one thread, with none of its rewrites, and silent."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_matches(compiled: strop.Model, model: onnx.ModelProto, inputs: Arrays) -> None:
    expected = plain_session(model).run(None, dict(inputs))
    found = compiled.run(inputs)
    assert list(found) == [output.name for output in model.graph.output]
    for ours, theirs in zip(found.values(), expected, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
