"""SSDLite in two parts: the network up to its raw tensors, and the post-processing after them."""

from pathlib import Path

import onnx

RAW_TENSORS = ["class_logits", "box_offsets"]
_RAW_SHAPES = [(1, 3234, 91), (1, 3234, 4)]


def post_processing(path: Path) -> onnx.ModelProto:
    """The raw tensors become inputs. The image stays one, since the boxes are scaled to its size."""
    model = onnx.load(path)
    for node in model.graph.node:
        node.output[:] = [f"unused {name}" if name in RAW_TENSORS else name for name in node.output]
    for name, shape in zip(RAW_TENSORS, _RAW_SHAPES, strict=True):
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return model
