"""Writes ResNet-18 as ONNX from parameters with torchvision's names, without PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[np.float32]
Weights = Callable[[str, tuple[int, ...]], Array]  # the parameter of this name and shape

CLASSES = 1000
STAGE_CHANNELS = (64, 128, 256, 512)
BLOCKS_PER_STAGE = 2


def seeded_weights(seed: int = 0) -> Weights:
    """Random parameters of the sizes that keep activations from vanishing or overflowing."""
    generator = np.random.default_rng(seed)

    def draw(name: str, shape: tuple[int, ...]) -> Array:
        if len(shape) > 1:
            values = generator.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        elif name.endswith((".weight", ".running_var")):
            values = generator.uniform(0.5, 1, shape)
        else:
            values = generator.normal(0, 0.1, shape)
        return values.astype(np.float32)

    return draw


class _Layers:
    """Collects nodes and their parameters. Each method returns the name of its result."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.parameters: list[onnx.TensorProto] = []

    def node(self, operator: str, name: str, inputs: list[str], **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def parameter(self, name: str, *shape: int) -> str:
        self.parameters.append(numpy_helper.from_array(self._weights(name, shape), name))
        return name

    def convolution(self, name: str, x: str, channels: int, filters: int, size: int, stride: int) -> str:
        weight = self.parameter(f"{name}.weight", filters, channels, size, size)
        return self.node("Conv", name, [x, weight], **_window(size, stride))

    def batch_norm(self, name: str, x: str, channels: int) -> str:
        parts = ("weight", "bias", "running_mean", "running_var")
        parameters = [self.parameter(f"{name}.{part}", channels) for part in parts]
        return self.node("BatchNormalization", name, [x, *parameters], epsilon=1e-5)

    def residual_block(self, name: str, x: str, channels: int, filters: int) -> str:
        stride = 1 if filters == channels else 2
        y = self.convolution(f"{name}.conv1", x, channels, filters, 3, stride)
        y = self.node("Relu", f"{name}.relu1", [self.batch_norm(f"{name}.bn1", y, filters)])
        y = self.convolution(f"{name}.conv2", y, filters, filters, 3, 1)
        y = self.batch_norm(f"{name}.bn2", y, filters)
        if filters != channels:
            x = self.convolution(f"{name}.downsample.0", x, channels, filters, 1, stride)
            x = self.batch_norm(f"{name}.downsample.1", x, filters)
        return self.node("Relu", f"{name}.relu2", [self.node("Add", f"{name}.add", [y, x])])


def _window(size: int, stride: int) -> dict[str, list[int]]:
    return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}


def resnet18(weights: Weights) -> onnx.ModelProto:
    """From `image`, 1×3×224×224 and normalised as for ImageNet, to `logits`."""
    layers = _Layers(weights)
    channels = STAGE_CHANNELS[0]
    x = layers.convolution("conv1", "image", 3, channels, 7, 2)
    x = layers.node("Relu", "relu", [layers.batch_norm("bn1", x, channels)])
    x = layers.node("MaxPool", "maxpool", [x], **_window(3, 2))
    for stage, filters in enumerate(STAGE_CHANNELS, start=1):
        for block in range(BLOCKS_PER_STAGE):
            x = layers.residual_block(f"layer{stage}.{block}", x, channels, filters)
            channels = filters
    x = layers.node("Flatten", "flatten", [layers.node("GlobalAveragePool", "avgpool", [x])])
    head = [layers.parameter("fc.weight", CLASSES, channels), layers.parameter("fc.bias", CLASSES)]
    layers.node("Gemm", "logits", [x, *head], transB=1)

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, CLASSES])
    graph = helper.make_graph(layers.nodes, "resnet18", [image], [logits], layers.parameters)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
