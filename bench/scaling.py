"""How the time and memory of compiling grow with the number of layers."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .processes import in_new_process, status_bytes
from .stats import Spread, paired_ratio

FACTOR = 10


class _Stack:
    """A graph that is written a node at a time."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def add(self, op: str, *operands: str, **attributes: int | list[int]) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, operands, [name], name))
        self.nodes[-1].attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return name

    def constant(self, array: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(np.random.default_rng(len(self.weights)).random(shape, np.float32))


def _residual_block(stack: _Stack, x: str) -> str:
    y = x
    for _ in range(2):
        y = stack.add("Conv", y, stack.weight(128, 128, 3, 3), pads=[1, 1, 1, 1])
        y = stack.add("Relu", stack.add("BatchNormalization", y, *(stack.weight(128) for _ in range(4))))
    return stack.add("Add", x, y)


def _encoder_layer(stack: _Stack, x: str) -> str:
    def dense(value: str, rows: int, columns: int) -> str:
        return stack.add(
            "Add", stack.add("MatMul", value, stack.weight(rows, columns)), stack.weight(columns)
        )

    def heads(order: list[int]) -> str:
        split = stack.add("Reshape", dense(x, 512, 512), stack.constant(np.array([0, 0, 8, 64])))
        return stack.add("Transpose", split, perm=order)

    def normalised(a: str, b: str) -> str:
        return stack.add("LayerNormalization", stack.add("Add", a, b), stack.weight(512), stack.weight(512))

    weights = stack.add("Softmax", stack.add("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])))
    mixed = stack.add("Transpose", stack.add("MatMul", weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = normalised(x, dense(stack.add("Reshape", mixed, stack.add("Shape", x)), 512, 512))
    return normalised(x, dense(stack.add("Gelu", dense(x, 512, 2048)), 2048, 512))


def _activation(stack: _Stack, x: str) -> str:
    return stack.add("Tanh", stack.add("Add", stack.add("Mul", x, stack.weight(64)), stack.weight(64)))


def _reshaping(stack: _Stack, x: str) -> str:
    folded = stack.add("Reshape", x, stack.constant(np.array([-1, 8, 8])))
    return stack.add("Relu", stack.add("Reshape", folded, stack.add("Shape", x)))


# The layer, the input's shape, and how many layers the smaller model has.
FAMILIES: dict[str, tuple[Callable[[_Stack, str], str], list[int | str], int]] = {
    "residual blocks": (_residual_block, [1, 128, 28, 28], 20),
    "encoder layers, 1..512 tokens": (_encoder_layer, [1, "tokens", 512], 12),
    "scales and activations": (_activation, [8, 64], 1000),
    "reshapes, 1..512 tokens": (_reshaping, ["tokens", 64], 1000),
}


@dataclass(frozen=True)
class Compilation:
    layers: int
    weight_bytes: int
    seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Growth:
    family: str
    shallow: Compilation
    deep: Compilation
    ratio: Spread


def _write(family: str, layers: int, path: Path) -> int:
    layer, shape, _ = FAMILIES[family]
    stack, value = _Stack(), "x"
    for _ in range(layers):
        value = layer(stack, value)
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name in ("x", value)]
    graph = helper.make_graph(stack.nodes, family, ports[:1], ports[1:], stack.weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return sum(len(weight.raw_data) for weight in stack.weights)


def _compile_here(path: Path, is_ranged: bool) -> tuple[float, int]:
    import strop
    import strop._compiler

    start = time.perf_counter()
    strop.compile(path, dims={"tokens": strop.Range(1, 512)} if is_ranged else None, cache=False)
    return time.perf_counter() - start, status_bytes("VmHWM")


def _measure_growth(family: str, scratch: Path, rounds: int) -> Growth:
    _, shape, fewer = FAMILIES[family]
    paths = {layers: scratch / f"{layers}.onnx" for layers in (fewer, FACTOR * fewer)}
    weight_bytes = {layers: in_new_process(_write, family, layers, path) for layers, path in paths.items()}
    seconds: dict[int, list[float]] = {layers: [] for layers in paths}
    peaks = dict.fromkeys(paths, 0)
    for _ in range(rounds):
        for layers, path in paths.items():
            taken, peak = in_new_process(_compile_here, path, "tokens" in shape)
            seconds[layers].append(taken)
            peaks[layers] = max(peaks[layers], peak)
    shallow, deep = (Compilation(n, weight_bytes[n], statistics.median(seconds[n]), peaks[n]) for n in paths)
    return Growth(family, shallow, deep, paired_ratio(seconds[deep.layers], seconds[shallow.layers]))


def measure_scaling(scratch: Path, rounds: int) -> list[Growth]:
    """In each round, both depths are compiled in fresh processes."""
    return [_measure_growth(family, scratch, rounds) for family in FAMILIES]
