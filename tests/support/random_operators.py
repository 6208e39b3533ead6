"""Each function adds a node or two to a `RandomGraph`, aimed at where engines have gone wrong."""

import contextlib

import numpy as np
from onnx import TensorProto, helper
from random_graph import WORLDS, RandomGraph, UnfitError, is_fixed, same

INT64 = np.iinfo(np.int64)


def smooth(g):
    op = g.pick(["Sigmoid", "Tanh", "Softplus", "Erf", "Elu", "Sin", "Atan", "LeakyRelu", "HardSigmoid"])
    g.add(op, g.value("f"), exact=False)


def plain(g):
    g.add(g.pick(["Relu", "Neg", "Abs", "Identity"]), g.value("fi"))


def rounding(g):
    g.add(g.pick(["Floor", "Ceil", "Round", "Sign"]), g.value("f", exact=True))


def arithmetic(g):
    x = g.value("ffiu", ranks=range(5))
    operands = [x, g.partner(x)]
    g.add(g.pick(["Add", "Add", "Sub", "Mul", "Max", "Min"]), *operands[:: g.pick([1, -1])])


def division(g):
    x = g.value("fiiu", exact=True)
    divisor = g.partner(
        x, **g.pick([{"low": 1, "high": 7}] + [{"low": -7, "high": -1}] * (x.dtype.kind != "u"))
    )
    if g.one_in(2):
        g.add("Div", x, divisor, exact=False)
    elif x.dtype.kind == "f" or (
        g.one_in(2) and x.dtype != np.int64
    ):  # the peers take a large fmod through doubles
        g.add("Mod", x, divisor, fmod=1)
    else:
        g.add("Mod", x, divisor)


def choice(g):
    x = g.value(exact=True)
    mask = g.add(g.pick(["Less", "Greater", "Equal"]), x, g.partner(x))
    if g.one_in(2):
        mask = g.add(g.pick(["And", "Or", "Xor"]), g.add("Not", mask), g.partner(mask))
    g.add("Where", mask, x, g.partner(x))


def cast(g):
    x = g.value("fiub", exact=True)
    is_small = all((np.abs(array.astype(np.float64)) < 100).all() for array in x.arrays)
    to = g.pick(
        ["FLOAT", "DOUBLE", "INT64", "INT32", "INT8", "BOOL", "FLOAT16"] if is_small else ["BOOL", "INT64"]
    )
    result = g.add("Cast", x, to=getattr(TensorProto, to))
    if to == "FLOAT16":
        g.pool.remove(result)
        g.add("Cast", result, to=TensorProto.FLOAT)


def clip(g):
    x = g.value("f")
    if g.opset < 11:
        g.add("Clip", x, min=-1.0, max=g.pick([0.5, 2.0]))
    else:
        g.add("Clip", x, g.pick([None, g.fresh([], x.dtype, high=0)]), g.fresh([], x.dtype, low=-2))


def _with_axes(g, op, x, axes, input_since, **attributes):
    if g.opset < input_since:
        return g.add(op, x, axes=axes, **attributes)
    return g.add(op, x, g.fixed(axes), **attributes)


def reduction(g):
    op = g.pick(["Sum", "Sum", "Max", "Min", "Mean", "L1", "SumSquare", "LogSumExp"])
    x = g.value("f" if op not in ("Max", "Min") else "fi")
    axes = list({axis % x.rank: axis for axis in (g.axis_of(x), g.axis_of(x))}.values())
    if op not in ("Sum", "L1", "SumSquare") and any(min(x.dims[axis]) == 0 for axis in axes):
        raise UnfitError  # undefined before opset 18
    exact = op not in ("Mean", "LogSumExp")
    _with_axes(g, f"Reduce{op}", x, axes, 13 if op == "Sum" else 18, keepdims=g.between(0, 1), exact=exact)


def softmax(g):
    x = g.value("f", ranks=(2, 3, 4))
    axis = {} if g.one_in(3) else {"axis": g.axis_of(x)}
    g.add(g.pick(["Softmax", "LogSoftmax"] + ["Hardmax"] * x.exact), x, exact=False, **axis)


def layer_norm(g):
    x = g.value("f", exact=True)
    axis = g.between(0, x.rank - 1)
    scale = g.fresh(x.dims[axis:], x.dtype)
    g.add("LayerNormalization", x, scale, g.pick([None, scale]), axis=axis, epsilon=0.01, exact=False)


def ordering(g):
    x = g.value("fi", exact=True)
    axis = g.axis_of(x)
    if g.one_in(2):
        last = {"select_last_index": g.between(0, 1)} if g.opset >= 12 else {}
        g.between(1, min(x.dims[axis]))
        g.add(g.pick(["ArgMax", "ArgMin"]), x, axis=axis, keepdims=g.between(0, 1), **last)
    elif g.opset >= 11:
        g.add(
            "TopK",
            x,
            g.sizes([g.between(1, min(x.dims[axis]))]),
            axis=axis,
            largest=g.between(0, 1),
            outputs=2,
        )


def cumulative(g):
    x = g.value("fi")
    g.add("CumSum", x, g.fixed(g.axis_of(x)), exclusive=g.between(0, 1), reverse=g.between(0, 1))


def selection(g):
    x = g.value(exact=True)
    if g.one_in(2):
        g.add("NonZero", x)
    else:
        axis = g.axis_of(x)
        g.add("Compress", x, g.fresh([x.dims[axis]], np.bool_), axis=axis)


def transpose(g):
    x = g.value("fiub")
    g.add("Transpose", x, perm=g.random.permutation(x.rank).tolist())


def reshape(g):
    x = g.value("fiub")
    kept = g.between(0, x.rank - 1)
    split = [g.pick([1, 2, 3])] * g.between(0, 1)
    if any(min(dim) == 0 for dim in x.dims) or g.one_in(4):
        g.add("Flatten", x, axis=g.between(0, x.rank))
    elif g.one_in(4):
        _with_axes(g, "Unsqueeze", x, [g.axis_of(x)], 13)
    else:
        g.add("Reshape", x, g.sizes([0] * kept + [*split, -1][:: g.pick([1, -1])]))


def by_shape(g):
    """The idioms with which exporters carry sizes about."""
    x = g.value("f")
    shape = g.add("Shape", x)
    if g.one_in(2):
        flipped = g.add("Gather", shape, g.fixed(g.random.permutation(x.rank)))
        g.between(1, min(map(min, x.dims)))
        g.add("Reshape", x, flipped)
    else:
        g.add("Expand", g.fresh([same(1)], np.float32), shape)


def slicing(g):
    x = g.value("fiub")
    axis = g.axis_of(x)
    size = max(x.dims[axis])
    start, end = (g.pick([g.between(-size - 2, size + 2)] * 3 + [INT64.min, INT64.max - 1]) for _ in range(2))
    if g.opset < 10:
        g.add("Slice", x, starts=[start], ends=[end], axes=[axis])
        return
    step = g.pick([1, 2, 3, -1, -1, -2])
    if step < 0:
        start = max(start, -min(x.dims[axis]))  # the peers disagree on a start before the first element
    g.add("Slice", x, g.sizes([start]), g.sizes([end]), g.fixed([axis]), g.fixed([step]))


def joining(g):
    x = g.value("fiub")
    axis = g.axis_of(x)
    dims = x.dims
    dims[axis] = g.dim()
    pieces = [x, g.fresh(dims, x.dtype), x][g.between(0, 1) :]
    g.add("Concat", *pieces, axis=axis)


def splitting(g):
    x = g.value("fi")
    axis = g.axis_of(x)
    size = g.pick([dim[0] for dim in [x.dims[axis]] if is_fixed(dim)])
    first = g.between(0, size)
    if g.opset < 13:
        g.add("Split", x, axis=axis, split=[first, size - first], outputs=2)
    else:
        g.add("Split", x, g.sizes([first, size - first]), axis=axis, outputs=2)


def tiling(g):
    x = g.value("fi", ranks=(1, 2, 3))
    g.add("Tile", x, g.sizes([g.between(1, 2) for _ in x.dims]))


def padding(g, x=None):
    axes = range(2, x.rank) if x else None
    x = x or g.value("fi")
    mode = g.pick(["constant", "constant", "edge", "reflect"] + ["wrap"] * (g.opset >= 19))
    least = -1 if mode == "constant" and all(min(dim) >= 2 for dim in x.dims) else 0
    most = [2 if mode == "constant" else min(2, min(dim) - 1) for dim in x.dims]
    pads = [g.between(least, most[i]) if i in (axes or range(x.rank)) else 0 for i in [*range(x.rank)] * 2]
    if g.opset < 11:
        return g.add("Pad", x, pads=pads, mode=mode, value=g.pick([0.0, 0.0, -1.5]))
    fill = g.fresh([], x.dtype) if mode == "constant" and g.one_in(2) else None
    return g.add("Pad", x, g.sizes(pads) if axes is None else g.fixed(pads), fill, mode=mode)


def _indices(g, dims, size):
    g.between(1, min(size))
    return g.fresh(
        dims, g.pick([np.int64, np.int32]), low=-min(size) if g.opset >= 11 else 0, high=min(size) - 1
    )


def gathering(g):
    x = g.value("fiub")
    axis = g.axis_of(x)
    if g.one_in(2):
        g.add("Gather", x, _indices(g, [g.dim() for _ in range(g.between(0, 2))], x.dims[axis]), axis=axis)
        return
    dims = x.dims
    dims[axis] = g.dim()
    indices = _indices(g, dims, x.dims[axis])
    if g.opset >= 16 and x.dtype.kind != "b" and g.one_in(2):
        g.add("ScatterElements", x, indices, g.fresh(dims, x.dtype), axis=axis, reduction="add")
    else:
        g.add("GatherElements", x, indices, axis=axis)


def product(g):
    x = g.value("fffi", ranks=(1, 2, 3, 4))
    weights = [v for v in g.leaves if v.dtype == x.dtype and v.rank == 2 and v.dims[0] == x.dims[-1]]
    batch = [g.pick([dim, same(1)]) for dim in x.dims[:-2]] if g.one_in(3) else []
    g.add("MatMul", x, g.pick(weights) if weights else g.fresh([*batch, x.dims[-1], g.dim()], x.dtype, -4, 4))


def attention(g):
    queries = g.value("f", ranks=(3, 4))
    *batch, rows, depth = queries.dims
    length = g.dim()
    scores = g.add("MatMul", queries, g.fresh([*batch, depth, length], queries.dtype, -2, 2))
    hidden = [scores, g.add("Add", scores, g.fresh([g.pick([rows, same(1)]), length], queries.dtype))]
    hidden.append(g.add("Softmax", hidden[-1], axis=queries.rank - 1, exact=False))
    g.add("MatMul", hidden[-1], g.fresh([*batch, length, g.dim()], queries.dtype), exact=False)
    for value in hidden:
        g.pool.remove(value)
        g.results.remove(value)


def _image(g):
    fit = [
        v
        for v in g.pool
        if v.dtype == np.float32 and v.rank >= 3 and is_fixed(v.dims[1]) and min(map(min, v.dims[1:])) > 0
    ]
    if fit and not g.one_in(4):
        x = g.pick(fit[-2:])
    else:
        channels = same(g.pick([1, 3, 4, 8, 17, 32]))
        x = g.fresh(
            [
                g.pick([same(1), same(1), g.dim()]),
                channels,
                *(g.dim(3) for _ in range(g.pick([1, 2, 2, 2, 3]))),
            ],
            np.float32,
        )
    return padding(g, x) if g.one_in(3) else x


def _window(g, x, *, dilates):
    kernel = [g.between(1, min(3, min(dim))) for dim in x.dims[2:]]
    attributes = {"kernel_shape": kernel, "strides": [g.pick([1, 1, 2, 3]) for _ in kernel]}
    if g.one_in(3):
        return attributes | {"auto_pad": g.pick(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    if dilates:
        attributes["dilations"] = [
            g.between(1, 1 + (2 * k - 1 <= min(dim))) for k, dim in zip(kernel, x.dims[2:], strict=True)
        ]
    return attributes | {"pads": [g.between(0, size - 1) for size in kernel * 2]}


def pooling(g):
    x = _image(g)
    op = g.pick(["MaxPool", "AveragePool"])
    attributes = _window(g, x, dilates=g.opset >= (10 if op == "MaxPool" else 19))
    if g.opset >= 10 and "pads" in attributes:
        attributes["ceil_mode"] = g.between(0, 1)
    if op == "AveragePool":
        attributes["count_include_pad"] = g.between(0, 1)
    g.add(op, x, exact=op == "MaxPool", **attributes)


def convolution(g):
    x = _image(g)
    channels = x.dims[1][0]
    attributes = _window(g, x, dilates=True)
    groups = g.pick([1, 1, channels, 2 - channels % 2])
    filters = groups * g.pick([1, 1, 2, 9, 16] if groups <= 2 else [1, 1, 2])
    # ONNX Runtime's result is too small where "SAME" would need negative padding.
    has_gaps = any(np.less(attributes["kernel_shape"], attributes["strides"]))
    transposed = g.one_in(4) and not (has_gaps and "auto_pad" in attributes)
    sizes = [channels, filters // groups] if transposed else [filters, channels // groups]
    dims = [same(size) for size in sizes + attributes["kernel_shape"]]
    shared = [leaf for leaf in g.leaves if leaf.dims == dims and leaf.dtype == np.float32]
    weights = g.pick(shared) if shared else g.fresh(dims, np.float32, -2, 2)
    bias = g.pick([None, g.fresh([same(filters)], np.float32)])
    for _ in range(g.pick([1, 1, 2])):
        y = g.add(
            "ConvTranspose" if transposed else "Conv",
            x,
            weights,
            bias,
            group=groups,
            exact=False,
            **attributes,
        )
        if g.one_in(2):
            scale, shift, mean = (g.fresh([same(filters)], np.float32, -4, 4) for _ in range(3))
            g.add(
                "BatchNormalization",
                y,
                scale,
                shift,
                mean,
                g.fresh([same(filters)], np.float32, 1, 8),
                exact=False,
            )


def resizing(g):
    x = _image(g)
    scales = [1, 1, *(g.pick([1, 2, 2, 3] if g.opset < 11 else [0.5, 1, 1.5, 2]) for _ in x.dims[2:])]
    mode = g.pick(["nearest", "linear"])
    if g.opset < 9:
        g.add("Upsample", x, scales=[float(scale) for scale in scales], mode=mode, exact=False)
    elif g.opset < 11:
        g.add(
            "Upsample" if g.opset == 9 else "Resize", x, g.fixed(scales, np.float32), mode=mode, exact=False
        )
    else:
        g.between(2, min(map(min, x.dims[2:])))
        how = g.pick(["half_pixel", "asymmetric"])
        roi = g.fixed([], np.float32)
        g.add(
            "Resize",
            x,
            roi,
            g.fixed(scales, np.float32),
            mode=mode,
            coordinate_transformation_mode=how,
            exact=False,
        )


def _body(g, nodes, inputs, outputs):
    ports = [[helper.make_tensor_value_info(*port) for port in side] for side in (inputs, outputs)]
    return helper.make_graph(
        [helper.make_node(*node[:3], **dict(node[3:])) for node in nodes], g.name(), *ports
    )


def looping(g):
    """Two carried values change places in each round, and one of them is stacked."""
    x = g.value("fi", ranks=(1, 2, 3))
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    count, go, a, b, again, total, old, kept = (g.name() for _ in range(8))
    tensors = [(name, kind, [None] * x.rank) for name in (a, b, total, old, kept)]
    body = _body(
        g,
        [
            ("Identity", [go], [again]),
            ("Sub", [b, a], [total]),
            ("Identity", [a], [old]),
            ("Neg", [a], [kept]),
        ],
        [(count, TensorProto.INT64, []), (go, TensorProto.BOOL, []), *tensors[:2]],
        [(again, TensorProto.BOOL, []), *tensors[2:]],
    )
    rounds = g.leaf([np.int64(g.between(1, 4))] * WORLDS)
    g.add("Loop", rounds, g.fixed(True, np.bool_), x, g.fresh(x.dims, x.dtype), body=body, outputs=3)


OPERATORS = [
    *(smooth, plain, rounding, division, choice, cast, clip, softmax, layer_norm, ordering, cumulative),
    *(selection, by_shape, joining, splitting, tiling, padding, attention, resizing, looping),
    *(reduction, transpose, reshape, slicing, gathering, product, pooling, convolution) * 2,
    *(arithmetic,) * 5,
]


def random_graph(seed):
    g = RandomGraph(seed)
    wanted = g.between(3, 12)
    while len(g.nodes) < wanted:
        with contextlib.suppress(UnfitError):
            g.pick(OPERATORS)(g)
    return g
