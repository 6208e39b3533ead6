"""From any form of a PyTorch model to an exported program, and from that to ONNX."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch
from torch.export.graph_signature import ConstantArgument

from strop._arguments import quoted
from strop._errors import InputError, ModelError, UnsupportedError
from strop._pytorch import Examples, capture, conditions, naming, tracing
from strop._pytorch.archive import load_program
from strop._pytorch.calling import Calling, Leaf
from strop._pytorch.failures import EXPORT_LINES, exporting, place_of
from strop._shapes import Bounds, Sizes

# Protocol buffers end at 2 GiB.
MOST_BYTES_IN_ONE_FILE = 1 << 30
# Memory is planned for a range's end, and a greater one is mostly a limit that tracing came upon.
LONGEST_IMPLIED_RANGE = 4096

# Tracing changes PyTorch's global state.
_exporter_lock = threading.RLock()


@dataclass
class Converted:
    name: str
    model: ir.Model
    sizes: Sizes
    """Those that were asked for, with the program's own ranges for the rest."""
    calling: Calling

    def is_large(self) -> bool:
        weights = [value.const_value for value in self.model.graph.initializers.values()]
        return sum(tensor.nbytes for tensor in weights if tensor is not None) > MOST_BYTES_IN_ONE_FILE

    def to_bytes(self) -> bytes:
        return bytes(ir.to_proto(self.model).SerializeToString())

    def write(self) -> tuple[tempfile.TemporaryDirectory[str], str]:
        """A new folder, and the ONNX file in it, whose weights lie beside it."""
        folder = tempfile.TemporaryDirectory(prefix="strop-")
        path = os.path.join(folder.name, os.path.basename(self.name))
        ir.save(self.model, path, format="protobuf", external_data=os.path.basename(path) + ".weights")
        return folder, path


def _name_of(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return "<bytes>"
    if isinstance(model, torch.jit.ScriptFunction):
        return str(model.name)
    return str(getattr(model, "original_name", type(model).__name__))


def _capture(name: str, model: Any, examples: Examples, sizes: Sizes) -> capture.Captured:
    if isinstance(model, torch.nn.Module | torch.jit.ScriptFunction):
        return capture.of_module(name, model, examples, sizes[0])
    # An example does no harm, but the program's sizes are settled.
    Examples(dynamic_shapes=examples.dynamic_shapes).refuse_for("exported already")
    if isinstance(model, torch.export.ExportedProgram):
        return capture.of_program(model)
    return capture.of_program(load_program(name, model))


def _is_training(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    if schema is None or not schema.name.startswith("aten::"):
        return False
    values = (
        dict(zip((argument.name for argument in schema.arguments), node.args, strict=False)) | node.kwargs
    )
    if not values.get("train", values.get("training")):
        return bool(values.get("dropout_p"))
    # Without running statistics, a batch norm uses the batch's in either mode.
    return all(values.get(name, True) not in (None, 0) for name in ("p", "dropout", "running_mean"))


def _check_for_inference(name: str, program: torch.export.ExportedProgram) -> None:
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if _is_training(node):
                raise ModelError(
                    f"{name} was traced in training mode: it has {node.target} as in training. "
                    f"Call eval() on the module first, and export it again:\n{EXPORT_LINES}"
                    + (f"\nThe operation comes from\n{place}" if (place := place_of(node)) else "")
                )


def _check_keeps_no_state(name: str, program: torch.export.ExportedProgram) -> None:
    signature = program.graph_signature
    if changed := [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]:
        raise UnsupportedError(
            f"{name} changes {quoted(changed)} in each call, but a compiled model's weights are constant. "
            "Make that an argument and a result of forward, and give the pair to strop.compile as state="
        )


@contextlib.contextmanager
def _without_constant_results(program: torch.export.ExportedProgram) -> Iterator[None]:
    """The ONNX exporter passes over a result that is None, but fails on any other constant."""
    output = program.graph.output_node()
    results = output.args
    output.args = (tuple(each if isinstance(each, torch.fx.Node) else None for each in results[0]),)
    try:
        yield
    finally:
        output.args = results
        program.graph_module.recompile()


def _sizes(
    name: str, program: torch.export.ExportedProgram, leaves: list[Leaf], names: dict[Any, str], given: Sizes
) -> Sizes:
    shapes, dims = given
    if dims and not names and not any("." in dimension for dimension in dims):
        raise InputError(
            f"{name} has no dynamic dimension {quoted(dims)}. Name one, as in dynamic_shapes="
            f"{{'x': {{0: {next(iter(dims))!r}}}}}, or give ranges in shapes="
        )
    asked: dict[Any, Bounds] = {size: dims[each] for size, each in names.items() if each in dims}
    for position, axis, size in conditions.dynamic_axes(leaves):
        if axis < len(shape := shapes.get(leaves[position].name) or shapes.get("", [])):
            asked[size] = shape[axis]
    implied = {}
    for size, dimension in names.items():
        low, high = conditions.bounds_of(program, size)
        if size not in asked:
            if high is not None and high <= LONGEST_IMPLIED_RANGE:
                implied[dimension] = (min(max(low, 1), high), high)
        elif asked[size][0] < low or (high is not None and asked[size][1] > high):
            raise InputError(
                f"{name}: PyTorch exported '{dimension}' only for sizes from {low}"
                f"{'' if high is None else f' to {high}'}, but {asked[size][0]}..{asked[size][1]} "
                "was asked for. Narrow that, or export a model for each part of it"
            )
    return shapes, implied | dims


def convert(model: Any, examples: Examples, sizes: Sizes) -> Converted:
    model = getattr(model, "_orig_mod", model)  # that of `torch.compile`
    name = _name_of(model)
    with _exporter_lock, torch.inference_mode(False), torch.no_grad():
        captured = _capture(name, model, examples, sizes)
        program = captured.program
        _check_for_inference(name, program)
        sizing = tracing.dynamically() if program.range_constraints else contextlib.nullcontext()
        with exporting(name), sizing, _without_constant_results(program):
            # Strop folds and fuses for itself, and the exporter's optimiser would lose the modules' names.
            exported = torch.onnx.export(program, dynamo=True, optimize=False, verbose=False)
    _check_keeps_no_state(name, exported.exported_program)

    leaves = captured.leaves()
    arguments = {spec.arg.name: spec.arg for spec in program.graph_signature.input_specs}
    constants, inputs = {}, {}
    for leaf in leaves:
        if isinstance(argument := arguments[leaf.value.name], ConstantArgument):
            constants[leaf.name] = argument.value
        else:
            inputs[leaf.name] = leaf.value.meta["val"]
            naming.check_real(name, f"input '{leaf.name}'", inputs[leaf.name])
    results = naming.results_of(name, program, inputs)
    if not (outputs := [result.output for result in results if result.output]):
        raise UnsupportedError(f"{name} returns no tensor, so there is nothing to compile")

    graph = exported.model.graph
    naming.name_nodes(graph)
    naming.name_ports(graph, list(inputs), outputs)
    dimensions = naming.name_dimensions(graph, leaves, captured.axis_names)
    facts = tracing.facts_of(program, captured.branches)
    conditions.add_checks(name, graph, leaves, conditions.conditions_of(program, leaves, facts))

    numbers = frozenset(each for each, value in inputs.items() if not isinstance(value, torch.Tensor))
    structure = None if program.call_spec.out_spec.is_leaf() else program.call_spec.out_spec
    calling = Calling(tuple(captured.positional), constants, numbers, tuple(results), structure)
    return Converted(name, exported.model, _sizes(name, program, leaves, dimensions, sizes), calling)
