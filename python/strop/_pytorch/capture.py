"""Makes an exported program of a module, or of a TorchScript trace."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from strop._arguments import quoted
from strop._errors import InputError, ModelError, UnsupportedError
from strop._pytorch import Examples, tracing
from strop._pytorch.calling import Leaf, leaves_of, name_arguments
from strop._pytorch.failures import EXPORT_LINES, exporting, warn
from strop._shapes import Bounds


@dataclass
class Captured:
    program: torch.export.ExportedProgram
    positional: list[str]
    """The arguments that can be given without their keyword."""
    axis_names: dict[tuple[str, int], str] = field(default_factory=dict)
    """Those that the caller gave, by input and axis."""
    branches: list[Any] = field(default_factory=list)
    """What the module's own code relied on of its dynamic sizes."""

    def leaves(self) -> list[Leaf]:
        """For each of the program's inputs, its node."""
        specs = self.program.graph_signature.input_specs
        nodes = self.program.graph.find_nodes(op="placeholder")
        inputs = [node for node, spec in zip(nodes, specs, strict=True) if spec.kind.name == "USER_INPUT"]
        args, kwargs = self.program.call_spec.in_spec.unflatten(inputs)
        return leaves_of({**dict(zip(self.positional, args, strict=False)), **kwargs})


def of_program(program: torch.export.ExportedProgram) -> Captured:
    spec = program.call_spec.in_spec
    args, kwargs = spec.unflatten([None] * spec.num_leaves)
    names = program.module_call_graph[0].signature.forward_arg_names or []
    positional = [names[i] if i < len(names) else f"args_{i}" for i in range(len(args))]
    return Captured(program, [*positional, *kwargs])


def _positional_names(module: Any, count: int) -> list[str]:
    if isinstance(module, torch.jit.ScriptFunction):
        return [argument.name for argument in module.schema.arguments]
    if isinstance(module, torch.jit.ScriptModule):
        return [argument.name for argument in module.forward.schema.arguments[1:]]
    names: list[str] = []
    for parameter in inspect.signature(module.forward).parameters.values():
        if parameter.kind == parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}_{i}" for i in range(count - len(names))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(parameter.name)
    return names


def _arguments(name: str, examples: Examples) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args, kwargs = examples.inputs, examples.keywords
    if args is None and kwargs is None:
        raise InputError(
            f"{name} is a PyTorch module, so it needs an example: strop.compile(module, example_inputs=(x,))"
        )
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"example_kwargs must be a dict, but is a {type(kwargs).__name__}")
    if isinstance(args, Mapping):
        kwargs, args = {**args, **(kwargs or {})}, ()
    elif not isinstance(args, tuple | list):
        args = () if args is None else (args,)

    def to_tensor(value: Any) -> Any:
        # A copy each, or an example that is given twice would be taken for one input.
        if isinstance(value, torch.Tensor):
            return value.detach().clone()
        return torch.tensor(value) if hasattr(value, "__array_interface__") else value

    return pytree.tree_map(to_tensor, (tuple(args), dict(kwargs or {})))  # type: ignore[no-any-return]


def _requested_shapes(
    name: str, leaves: Sequence[Leaf], shapes: Mapping[str, list[Bounds]]
) -> dict[str, list[Bounds]]:
    tensors = {leaf.name: leaf.value for leaf in leaves if isinstance(leaf.value, torch.Tensor)}
    requested = {}
    for given, shape in shapes.items():
        input_name = next(iter(tensors)) if given == "" and len(tensors) == 1 else given
        if input_name not in tensors:
            raise InputError(f"{name} has no input named {given!r}. Its inputs are: {quoted(tensors)}")
        if len(shape) != tensors[input_name].dim():
            raise InputError(
                f"{name}: the example of '{input_name}' has {tensors[input_name].dim()} dimensions, "
                f"but the shape given for it has {len(shape)}"
            )
        requested[input_name] = shape
    return requested


def _dynamic_axes(name: str, arguments: Mapping[str, Any], specs: Any) -> dict[str, dict[int, Any]]:
    """`dynamic_shapes`, by input."""
    axes: dict[str, dict[int, Any]] = {}
    if specs is None:
        return axes
    try:
        by_argument = specs if isinstance(specs, Mapping) else dict(zip(arguments, specs, strict=True))
        if unknown := [argument for argument in by_argument if argument not in arguments]:
            raise LookupError(f"there is no argument {quoted(unknown)}")
        for leaf in leaves_of(arguments):
            spec = by_argument.get(leaf.argument)
            for key in leaf.path:
                spec = None if spec is None else key.get(spec)
            if spec is not None and isinstance(leaf.value, torch.Tensor):
                dims = spec.items() if isinstance(spec, Mapping) else enumerate(spec)
                positions = range(leaf.value.dim())
                axes[leaf.name] = {positions[axis]: dim for axis, dim in dims if dim is not None}
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{name}: dynamic_shapes must follow the arguments ({quoted(arguments)}), as in "
            f"{{'x': {{0: 'batch'}}}}, but is {specs!r}: {error}"
        ) from None
    return axes


def _within(example: torch.Tensor, shape: list[Bounds]) -> torch.Tensor:
    """Only an example's shape is traced, and a size of 1 might be taken for a broadcast."""
    sizes = [min(max(size, low, 2), high) for size, (low, high) in zip(example.shape, shape, strict=True)]
    return example if list(example.shape) == sizes else example.new_zeros(sizes)


def _own_train(module: torch.nn.Module) -> bool:
    return type(module).train is not torch.nn.Module.train or type(module).eval is not torch.nn.Module.eval


@contextlib.contextmanager
def _in_eval_mode(name: str, module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    training = [part for part in module.modules() if part.training]
    if not training:
        yield module
        return
    warn(f"{name} is in training mode. It is compiled as in eval(), and is left as it is")
    if any(map(_own_train, module.modules())):
        # Such a method may do more than set the flag, such as merge weights.
        duplicate = copy.deepcopy(module)
        duplicate.eval()
        yield duplicate
        return
    try:
        for part in training:
            part.training = False
        yield module
    finally:
        for part in training:
            part.training = True


def _check_trace(name: str, traced: Any) -> None:
    if isinstance(traced, torch.nn.Module) and any(
        getattr(part, "training", False) for part in traced.modules()
    ):
        raise ModelError(
            f"{name} was traced in training mode, and a trace keeps that. "
            f"Export the module itself:\n{EXPORT_LINES}"
        )


def _traced_examples(traced: Any) -> tuple[Any, ...] | None:
    """A trace remembers the shapes that it was made with."""
    types = [value.type() for value in traced.graph.inputs()]
    types = types[1:] if isinstance(traced, torch.nn.Module) else types
    if all(isinstance(each, torch.TensorType) and each.sizes() is not None for each in types):
        return tuple(torch.zeros(each.sizes(), dtype=each.dtype(), device=each.device()) for each in types)
    return None


def _from_trace(name: str, traced: Any, args: tuple[Any, ...]) -> torch.nn.Module:
    try:
        from torch._export.converter import TS2EPConverter
    except ImportError:
        raise UnsupportedError(
            f"{name} is TorchScript, which PyTorch {torch.__version__} cannot convert. "
            f"Export the module itself:\n{EXPORT_LINES}"
        ) from None
    return TS2EPConverter(traced, args).convert().module(check_guards=False)


def _with_tuples(result: Any, kind: Any) -> Any:
    if isinstance(kind, torch.TupleType):
        return tuple(map(_with_tuples, result, kind.elements()))
    if isinstance(kind, torch.ListType):
        return [_with_tuples(each, kind.getElementType()) for each in result]
    if isinstance(kind, torch.DictType):
        return {key: _with_tuples(each, kind.getValueType()) for key, each in result.items()}
    return result


def _restore_tuples(program: torch.export.ExportedProgram, traced: Any) -> None:
    """Converting a trace makes a list of each tuple that it returns."""
    signature = program.module_call_graph[0].signature
    result = signature.out_spec.unflatten([0] * signature.out_spec.num_leaves)
    signature.out_spec = pytree.tree_structure(_with_tuples(result, next(traced.graph.outputs()).type()))


def of_module(name: str, module: Any, examples: Examples, shapes: Mapping[str, list[Bounds]]) -> Captured:
    is_trace = isinstance(module, torch.jit.ScriptModule | torch.jit.ScriptFunction)
    if is_trace:
        _check_trace(name, module)
        if examples.inputs is None and examples.keywords is None:
            examples = Examples(_traced_examples(module), None, examples.dynamic_shapes)
    args, kwargs = _arguments(name, examples)
    positional = _positional_names(module, len(args))
    arguments = name_arguments(name, positional, args, kwargs)
    axes = _dynamic_axes(name, arguments, examples.dynamic_shapes)

    leaves = leaves_of(arguments)
    requested = _requested_shapes(name, leaves, shapes)
    captured_axes = torch.export.ShapesCollection()
    axis_names, values = {}, []
    for leaf in leaves:
        shape = requested.get(leaf.name, [])
        values.append(_within(leaf.value, shape) if shape else leaf.value)
        dims = {axis: Dim.DYNAMIC for axis, (low, high) in enumerate(shape) if low != high}
        for axis, dim in axes.get(leaf.name, {}).items():
            dims[axis] = Dim.DYNAMIC if isinstance(dim, str) else dim
            if isinstance(dim, str | Dim):
                axis_names[leaf.name, axis] = dim if isinstance(dim, str) else dim.__name__
        if dims:
            captured_axes[values[-1]] = dims
    args, kwargs = pytree.tree_structure((args, kwargs)).unflatten(values)

    branches: list[Any] = []
    with contextlib.ExitStack() as stack:
        stack.enter_context(exporting(name))
        if len(captured_axes):
            stack.enter_context(tracing.dynamically())
            stack.enter_context(tracing.noting_branches(branches))
        if is_trace:
            named = name_arguments(name, positional, args, kwargs)
            args, kwargs = tuple(named[each] for each in positional if each in named), {}
            ready = _from_trace(name, module, args)
        else:
            ready = stack.enter_context(_in_eval_mode(name, module))
        dynamic_shapes = captured_axes.dynamic_shapes(ready, args, kwargs) if len(captured_axes) else None
        program = torch.export.export(ready, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)
        if is_trace:
            _restore_tuples(program, module)
    program._guards_code = []  # `tracing.facts_of` has those that matter
    return Captured(program, positional, axis_names, branches)
