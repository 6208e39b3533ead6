"""Finds the inputs of an ONNX graph whose values give a shape, axes or a rank."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")

SHAPING_OPERANDS: dict[str, tuple[int, ...]] = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "CumProd": (1,),
    "CumSum": (1,),
    "DFT": (1, 2),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "LogCumSumExp": (1,),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "OneHot": (1,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "SplitToSequence": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS},
}
"""For each operator, the positions of the operands that decide its result's shape or the axes it works on."""

_READ_ONLY_A_TYPE = {("Shape", 0), ("Size", 0), ("CastLike", 1), ("EyeLike", 0)}


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _nodes(attribute.g)


def _shaping_operands(node: onnx.NodeProto) -> list[str]:
    positions = SHAPING_OPERANDS.get(node.op_type, ())
    if node.op_type == "Resize" and len(node.input) == 2:  # opset 10 had its scales here
        positions = (1,)
    return [node.input[position] for position in positions if position < len(node.input)]


def shaping_inputs(graph: onnx.GraphProto) -> list[str]:
    """Those that such an operand is computed from, if they are scalars or short vectors."""
    nodes = list(_nodes(graph))
    producers = {output: node for node in nodes for output in node.output}
    pending = [name for node in nodes for name in _shaping_operands(node)]
    reached = set()
    while pending:
        name = pending.pop()
        if not name or name in reached:
            continue
        reached.add(name)
        if (node := producers.get(name)) is not None:
            operands = enumerate(node.input)
            pending += [operand for i, operand in operands if (node.op_type, i) not in _READ_ONLY_A_TYPE]
            pending += [output.name for attribute in node.attribute for output in attribute.g.output]
    return [port.name for port in graph.input if port.name in reached and _could_be_a_shape(port)]


def _could_be_a_shape(port: onnx.ValueInfoProto) -> bool:
    dimensions = port.type.tensor_type.shape.dim
    return len(dimensions) <= 1 and all(dimension.dim_value <= 64 for dimension in dimensions)
