"""A random ONNX graph under construction.

Every value is held as arrays for three "worlds": the least, the greatest and one more size of the ranged
dimensions. A node is kept only if a peer can run it in all three, so that the graph is valid.
"""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx_cases import plain_session
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import strop

WORLDS = 3
MOST_ELEMENTS = 20_000
LARGEST_FLOAT = 1000


class UnfitError(Exception):
    """This choice of operator and operands leads nowhere."""


@dataclass
class Value:
    name: str
    arrays: list
    exact: bool = True
    """Whether every engine gets the same bits, so that a comparison or a rounding of it is safe."""

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def dims(self):
        """For each axis, its size in each world."""
        return list(zip(*(array.shape for array in self.arrays), strict=True))


def same(size):
    return (int(size),) * WORLDS


def is_fixed(dim):
    return min(dim) == max(dim)


def run_onnxruntime(model, worlds):
    session = plain_session(model)
    return [session.run(None, feeds) for feeds in worlds]


def run_specification(model, worlds):
    """ONNX's own reference implementation."""
    evaluator = ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        return [[np.asarray(array) for array in evaluator.run(None, feeds)] for feeds in worlds]


def _port(value, shape):
    return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class RandomGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick([7, 9, 10, 11, 12, 13, 14, 17, 18, 19, 21, 23])
        self.has_ranges = self.one_in(3)
        self.has_empties = self.one_in(6)
        self.nodes = []
        self.pool = []
        self.leaves = []
        self.results = []
        self.shaping = set()
        self._names = 0

    def pick(self, choices):
        if len(choices) == 0:
            raise UnfitError
        return choices[self.random.integers(len(choices))]

    def between(self, least, most):
        if least > most:
            raise UnfitError
        return int(self.random.integers(least, most + 1))

    def one_in(self, count):
        return self.random.integers(count) == 0

    def axis_of(self, value):
        """Half of them count from the end, where the opset allows that."""
        axis = self.between(0, value.rank - 1)
        return axis - value.rank if self.opset >= 11 and self.one_in(2) else axis

    def dim(self, least=1):
        if self.has_empties and least <= 1 and self.one_in(5):
            return (0, 4, 1) if self.has_ranges and self.one_in(2) else same(0)
        if self.has_ranges and self.one_in(3):
            return tuple(size + least - 1 for size in self.pick([(1, 19, 6), (2, 9, 4)]))
        return same(least - 1 + self.pick([1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 33]))

    def name(self):
        self._names += 1
        return f"v{self._names}"

    def leaf(self, arrays):
        self.leaves.append(Value(self.name(), [np.asarray(array) for array in arrays]))
        return self.leaves[-1]

    def fixed(self, numbers, dtype=np.int64):
        """An operand that has to be constant."""
        value = self.leaf([np.array(numbers, dtype)] * WORLDS)
        self.shaping.add(value.name)
        return value

    def sizes(self, numbers):
        """An operand that gives a shape, and is sometimes known only to the run."""
        return self.leaf([np.array(numbers, np.int64)] * WORLDS) if self.one_in(3) else self.fixed(numbers)

    def fresh(self, dims, dtype, low=-12, high=12):
        """Floats are quarters, whose sums and products are exact. Some integers are beyond a double."""
        if np.prod([max(dim) for dim in dims]) > MOST_ELEMENTS:
            raise UnfitError
        dtype = np.dtype(dtype)
        is_large = dtype == np.int64 and (low, high) == (-12, 12) and self.one_in(3)

        def array(shape):
            if dtype.kind == "b":
                return self.random.integers(0, 2, shape).astype(dtype)
            numbers = self.random.integers(max(low, 0) if dtype.kind == "u" else low, high + 1, shape)
            return (numbers / 4 if dtype.kind == "f" else numbers + (2**60 if is_large else 0)).astype(dtype)

        shapes = [tuple(dim[world] for dim in dims) for world in range(WORLDS)]
        made = {shape: array(shape) for shape in shapes}
        return self.leaf([made[shape] for shape in shapes])

    def value(self, kinds="fiu", *, ranks=(1, 2, 3, 4), exact=False):
        """Mostly an earlier value, and often the latest, so that graphs are both deep and shared."""
        fit = [v for v in self.pool if v.dtype.kind in kinds and v.rank in ranks and (v.exact or not exact)]
        if fit and not self.one_in(8):
            return fit[-1] if self.one_in(2) else self.pick(fit)
        dtypes = {"f": [np.float32] * 8 + [np.float64], "i": [np.int64, np.int64, np.int32, np.int8]}
        dtype = self.pick(dtypes.get(self.pick(kinds), [np.uint8 if "u" in kinds else np.bool_]))
        self.pool.append(self.fresh([self.dim() for _ in range(self.pick(ranks))], dtype))
        return self.pool[-1]

    def partner(self, value, dtype=None, **limits):
        """A value that broadcasts with another."""
        dtype = dtype or value.dtype
        twins = [v for v in self.pool if v.dims == value.dims and v.dtype == dtype and v.exact >= value.exact]
        if twins and not limits and self.one_in(2):
            return self.pick(twins)
        dims = [same(1) if self.one_in(3) else dim for dim in value.dims][self.between(0, value.rank) :]
        dims = [
            same(3) if dim == same(1) == own and self.one_in(4) else dim
            for dim, own in zip(dims[::-1], value.dims[::-1], strict=False)
        ]
        return self.fresh(dims[::-1], dtype, **limits)

    def add(self, op, *operands, outputs=1, exact=True, **attributes):
        """Gives the first result. `exact` says that the operator adds no rounding of its own."""
        names = [self.name() for _ in range(outputs)]
        inputs = [operand.name if operand else "" for operand in operands]
        node = helper.make_node(op, inputs, names, f"{op}_{names[0]}", **attributes)
        given = list({operand.name: operand for operand in operands if operand}.values())
        alone = self._model([node], [_port(v, [None] * v.rank) for v in given], names, [])
        worlds = [{value.name: value.arrays[world] for value in given} for world in range(WORLDS)]
        try:
            try:
                answers = run_onnxruntime(alone, worlds)
            except NoKernel:
                if op in ("Softmax", "LogSoftmax", "Hardmax") and self.opset < 13:
                    raise  # ONNX's own code knows only their later meaning
                answers = run_specification(alone, worlds)
        except Exception as error:  # the peers raise errors of many types
            raise UnfitError from error

        results = [Value(name, [answer[i] for answer in answers]) for i, name in enumerate(names)]
        for result in results:
            if len({array.ndim for array in result.arrays}) > 1 or any(
                a.size > MOST_ELEMENTS for a in result.arrays
            ):
                raise UnfitError
            result.exact = all(value.exact for value in given) and (exact or result.dtype.kind != "f")
            if result.dtype.kind == "f":
                if not all((np.abs(array) < LARGEST_FLOAT).all() for array in result.arrays):
                    raise UnfitError
                result.exact &= all((array * 64 % 1 == 0).all() for array in result.arrays)
        self.nodes.append(node)
        self.pool += results[::-1]
        self.results += results
        return results[0]

    def _model(self, nodes, inputs, outputs, constants):
        ports = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(nodes, "random", inputs, ports, constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def outputs(self):
        read = {name for node in self.nodes for name in node.input}
        return [v for i, v in enumerate(self.results) if v.name not in read or i % 5 == 0]

    def variant(self, is_fed):
        """The model, its ranges and its feeds. `is_fed` chooses for each operand that could be either."""
        read = {name for node in self.nodes for name in node.input}
        fed, constants, ranges = [], [], {}
        for leaf in self.leaves:
            if leaf.name not in read:
                continue
            varies = any(not np.array_equal(array, leaf.arrays[0]) for array in leaf.arrays)
            if varies or (leaf.name not in self.shaping and is_fed(leaf)):
                fed.append(leaf)
                ranges |= {
                    str(dim): strop.Range(min(dim), max(dim)) for dim in leaf.dims if not is_fixed(dim)
                }
            else:
                constants.append(numpy_helper.from_array(leaf.arrays[0], leaf.name))
        ports = [_port(leaf, [dim[0] if is_fixed(dim) else str(dim) for dim in leaf.dims]) for leaf in fed]
        model = self._model(self.nodes, ports, [value.name for value in self.outputs()], constants)
        return model, ranges, [{leaf.name: leaf.arrays[world] for leaf in fed} for world in range(WORLDS)]
