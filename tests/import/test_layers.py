"""Reductions, normalisations, products and attention, at several lengths from one compilation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_cases import assert_matches, ints, make_model, noise

import strop

MICROSOFT = "com.microsoft"
Operands = Callable[[int], Sequence[Any]]


def feeds(operands: Operands, n: int) -> dict[str, Any]:
    """The operands that depend on the length. The others are constants."""
    given = zip(operands(n), operands(41), operands(42), strict=True)
    return {f"a{i}": x for i, (x, a, b) in enumerate(given) if x is not None and not np.array_equal(a, b)}


def layer(op: str, operands: Operands, opset: int = 23, outputs: int = 1, **attributes: Any) -> Any:
    """One node, whose operands are functions of a length. Sizes that follow it get a name of their own."""
    names = ["" if x is None else f"a{i}" for i, x in enumerate(operands(41))]
    inputs, larger = feeds(operands, 41), feeds(operands, 42)
    constants = {name: x for name, x in zip(names, operands(41), strict=True) if name and name not in inputs}
    shapes = {
        name: [a if a == b else f"n{a - 41 or ''}" for a, b in zip(x.shape, larger[name].shape, strict=True)]
        for name, x in inputs.items()
    }
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, names, results, name="only", **attributes)
    model = make_model([node], inputs, constants, outputs=results, shapes=shapes, opset=opset)
    model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return pytest.param(model, operands, id=f"{op}-{opset}")


def fused(op: str, operands: Operands, **attributes: Any) -> Any:
    return layer(op, operands, domain=MICROSOFT, **attributes)


def compile_ranged(model: onnx.ModelProto, least: int = 0) -> strop.Model:
    names = {d.dim_param for port in model.graph.input for d in port.type.tensor_type.shape.dim} - {""}
    return strop.compile(model, dims=dict.fromkeys(names, strop.Range(least, 64)), cache=False)


def assert_same(found: dict[str, Any], expected: Sequence[Any]) -> None:
    for ours, theirs in zip(found.values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)


def whole(*shape: int, low: int = 0, high: int, dtype: Any = np.int32) -> Any:
    return np.floor(noise(*shape, low=low, high=high)).astype(dtype)


def rows(n: int) -> Any:
    return noise(2, n, 12)


def vectors(count: int, *shape: int) -> list[Any]:
    return [noise(*shape, low=0.1 * (i + 1), high=1) for i in range(count)]


def fused_attention(mask: Callable[[int], Any], **attributes: Any) -> Any:
    weights = [noise(12, 24) / 4, noise(24)]
    return fused("Attention", lambda n: [rows(n), *weights, mask(n)], num_heads=2, **attributes)


def embeddings(n: int) -> list[Any]:
    tables = [noise(9, 12), noise(64, 12), noise(2, 12), *vectors(2, 12)]
    return [whole(2, n, high=9), whole(2, n, high=2), *tables, np.int32(np.arange(n) < [[n], [n // 2]])]


AS_ONNX_RUNTIME = [
    *[layer(f"Reduce{op}", lambda n: [rows(n)], 11, axes=[1], keepdims=0) for op in ["L2", "LogSumExp"]],
    *[layer(f"Reduce{op}", lambda n: [whole(2, n, low=-9, high=9), ints(1)]) for op in ["L1", "L2", "Mean"]],
    layer("ReduceMin", lambda n: [rows(n) > -2.9, ints(0, 1)]),
    layer("ArgMin", lambda n: [whole(2, n, 5, high=3)], axis=1, select_last_index=1),
    *[layer(op, lambda n: [rows(n)], 11) for op in ["Softmax", "LogSoftmax", "Hardmax"]],
    layer("LpNormalization", lambda n: [rows(n) * np.float32([[[0]], [[1]]])], axis=1, p=1),
    layer("LayerNormalization", lambda n: [rows(n), *vectors(2, 12)], 12, outputs=3),
    layer("SimplifiedLayerNormalization", lambda n: [rows(n), noise(12)], outputs=2),
    layer("InstanceNormalization", lambda n: [noise(2, 6, n), *vectors(2, 6)], 7),
    layer("GroupNormalization", lambda n: [noise(2, 6, n), *vectors(2, 6)], 21, num_groups=2),
    layer("BatchNormalization", lambda n: [noise(n, 3, 2), *vectors(4, 3, 2)], 7, spatial=0),
    layer(
        "RotaryEmbedding",
        lambda n: [rows(n), *vectors(2, 64, 2), whole(2, n, high=64, dtype=np.int64)],
        num_heads=2,
        rotary_embedding_dim=4,
        interleaved=1,
    ),
    layer(
        "TfIdfVectorizer",
        lambda n: [whole(2, n, high=3)],
        mode="TF",
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        pool_int64s=[0, 2, 1, 0, 0, 1, 2],
        ngram_counts=[0, 2, 4],
        ngram_indexes=[4, 0, 1, 2],
    ),
    fused("SkipLayerNormalization", lambda n: [rows(n), noise(n, 12), *vectors(3, 12)], outputs=4),
    fused("SkipSimplifiedLayerNormalization", lambda n: [rows(n), rows(n) ** 2, *vectors(2, 12)], outputs=4),
    fused("EmbedLayerNormalization", embeddings, outputs=3),
    fused("EmbedLayerNormalization", lambda n: [*embeddings(n)[:7], None, whole(1, n, high=64)], outputs=2),
    fused(
        "FusedMatMul",
        lambda n: [noise(5, 2, n), noise(2, 3, 5)],
        transBatchA=1,
        transA=1,
        transB=1,
        alpha=0.5,
    ),
    fused_attention(lambda n: whole(2, n, high=2), qkv_hidden_sizes=[6, 6, 12], scale=0.3),
    fused_attention(lambda n: whole(2, n, n, high=2), mask_filter_value=-2.0),
    fused_attention(lambda n: np.int32([n, n // 2 + 1]), unidirectional=1),
    fused_attention(lambda n: np.int32([n, n // 2 + 1, n // 3, 0])),
    fused_attention(lambda n: np.int32([n, n // 2 + 1, 0, n, 2 * n, 0, n, 2 * n])),
    fused(
        "Attention",
        lambda n: [
            noise(2, 3, 12),
            noise(12, 24) / 4,
            noise(24),
            whole(2, n + 3, high=2) | 1,
            noise(2, 2, 2, n, 4),
        ],
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    fused(
        "Attention",
        lambda n: [rows(n), noise(12, 24) / 4, noise(24), None, None, noise(1, 2, n, n)],
        num_heads=2,
    ),
    fused(
        "MultiHeadAttention",
        lambda n: [
            noise(2, 3, 12),
            rows(n),
            noise(2, n, 6),
            noise(30),
            whole(2, n, high=2) | (np.arange(n) == 0),
            noise(2, 1, 3, n),
        ],
        num_heads=3,
    ),
    fused("MultiHeadAttention", lambda n: [noise(2, 3, 12), *vectors(2, 2, 3, n, 4), noise(36)], num_heads=3),
    fused(
        "MultiHeadAttention",
        lambda n: [*vectors(3, 2, 2, 12), None, None, None, *vectors(2, 2, 3, n, 4)],
        num_heads=3,
        unidirectional=1,
        outputs=3,
    ),
    *[fused(op, lambda n: [rows(n)]) for op in ["Gelu", "FastGelu", "QuickGelu"]],
    *[fused(op, lambda n: [rows(n), noise(12)]) for op in ["BiasGelu", "FastGelu"]],
    fused(
        "FusedGemm",
        lambda n: [noise(n, 4), noise(4, 3), noise(3)],
        activation="LeakyRelu",
        activation_alpha=0.3,
    ),
    *[
        fused(
            "FusedConv",
            lambda n: [noise(1, 2, n, 4), noise(3, 2, 1, 2), noise(3), noise(1, 3, n, 3)],
            activation=name,
            activation_params=[0.1, 0.6],
        )
        for name in ["Clip", "HardSigmoid"]
    ],
]


@pytest.mark.parametrize(("model", "operands"), AS_ONNX_RUNTIME)
def test_layer_matches_onnx_runtime(model: onnx.ModelProto, operands: Operands) -> None:
    compiled = compile_ranged(model, least=1)
    for n in (1, 5, 37):
        assert_matches(compiled, model, feeds(operands, n))


def heads(n: int, keys: int | None = None) -> list[Any]:
    return [noise(2, 4, n, 6), noise(2, 2, keys or n, 6), noise(2, 2, keys or n, 3)]


AS_THE_REFERENCE = [
    layer("GroupNormalization", lambda n: [noise(2, 6, n), *vectors(2, 2)], 18, num_groups=2),
    layer(
        "SoftmaxCrossEntropyLoss",
        lambda n: [noise(n, 4, 3), whole(n, 3, low=-1, high=4), *vectors(1, 4)],
        ignore_index=-1,
        outputs=2,
    ),
    layer(
        "Gemm", lambda n: [whole(n, 4, high=9), whole(4, 3, high=9), whole(3, high=9)], alpha=0.5, beta=2.0
    ),
    layer(
        "GroupedMatMul",
        lambda n: [noise(n, 4), noise(3, 5, 4), whole(n, 2, high=3), noise(3, 5)],
        29,
        transB=1,
    ),
    layer(
        "CausalConvWithState",
        lambda n: [noise(2, 5, n), noise(5, 1, 3), noise(5), noise(2, 5, 4) + n],
        29,
        outputs=2,
        dilation=2,
        activation="silu",
    ),
    layer(
        "Attention",
        lambda n: [*heads(3, 3), whole(3, n + 3, high=2) > 0, *heads(n)[1:]],
        outputs=4,
        is_causal=1,
        qk_matmul_output_mode=3,
    ),
    layer(
        "Attention",
        lambda n: [*heads(n, 40), noise(n, 38), None, None, ints(n, 4)],
        25,
        is_causal=1,
        left_window_size=2,
        softcap=3.0,
    ),
    layer(
        "LinearAttention",
        lambda n: [
            rows(n),
            rows(n) / 9,
            noise(2, n, 8),
            noise(2, 4, 6, 2),
            -abs(noise(2, n, 24)),
            noise(2, n, 1, low=0, high=1),
        ],
        29,
        outputs=3,
        q_num_heads=2,
        kv_num_heads=2,
        v_num_heads=4,
    ),
]


@pytest.mark.parametrize(("model", "operands"), AS_THE_REFERENCE)
def test_layer_matches_onnx_reference(model: onnx.ModelProto, operands: Operands) -> None:
    compiled = compile_ranged(model)
    for n in (1, 5, 37):
        inputs = feeds(operands, n)
        assert_same(compiled.run(inputs), list(ReferenceEvaluator(model).run(None, inputs)))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij, ...jk", "2 1 n 3, 4 3 5"),
        ("bA", "n 2"),
        ("iji->j", "n 3 n"),
        ("i,j,ij->", "n, 3, n 3"),
        ("ab,bcd,de,e->ca", "n 3, 3 2 4, 4 n, n"),
        ("ij,ij,k->kji", "n 1, n 3, 2"),
        ("ij,jk->ik", "2 1, n 3"),
        (",i...->...i", ", n 2"),
        pytest.param("ab," + "bc,cb," * 9 + "bd->ad", "n 2," + "2 3, 3 2," * 9 + "2 4", id="20 operands"),
    ],
)
def test_einsum(equation: str, shapes: str) -> None:
    def operands(n: int) -> list[Any]:
        return [noise(*map(int, shape.split())) / 3 for shape in shapes.replace("n", str(n)).split(",")]

    compiled = compile_ranged(layer("Einsum", operands, equation=equation).values[0])
    for n in (0, 1, 19):
        assert_same(compiled.run(feeds(operands, n)), [np.einsum(equation, *operands(n), optimize=True)])


def test_einsum_of_a_thousand_operands() -> None:
    x = np.array([1, -1, 0], np.float32)
    node = helper.make_node("Einsum", ["x"] * 1001, ["y"], equation="i," * 1000 + "i->i")
    assert_same(strop.compile(make_model([node], {"x": x}, outputs=["y"])).run({"x": x}), [x])


def run_on(op: str, x: Any, **attributes: Any) -> Any:
    model = make_model([helper.make_node(op, ["x"], ["y"], **attributes)], {"x": x}, opset=13)
    return strop.compile(model, cache=False)(x)


def test_determinants_that_need_pivots() -> None:
    compiled = compile_ranged(layer("Det", lambda n: [noise(3, n, n)]).values[0])
    for n in (0, 1, 2, 20):
        matrices = noise(3, n, n) / 2
        matrices[0] *= 1 - np.eye(n)
        matrices[1, :, :1] = 0
        np.testing.assert_allclose(compiled(matrices), np.linalg.det(matrices), rtol=1e-4, strict=True)


def test_values_that_are_not_finite() -> None:
    inf, nan = np.inf, np.nan
    x = np.float32([[-inf, -inf, -inf], [1, inf, inf], [2, nan, nan], [1000, -inf, 1000]])
    np.testing.assert_allclose(
        run_on("ReduceLogSumExp", x, axes=[1], keepdims=0), [-inf, inf, nan, 1000 + np.log(2)]
    )
    assert run_on("ArgMin", x, axis=1, keepdims=0).tolist() == [0, 0, 1, 1]
    assert run_on("ArgMax", x, axis=1, keepdims=0, select_last_index=1).tolist() == [2, 2, 2, 2]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_softmax_keeps_a_tiny_rest(dtype: Any) -> None:
    x = np.full((3, 21), -40, dtype)
    x[0, 3] = x[1, 0] = x[1, 20] = 0
    x[2, 5] = np.nan
    found = run_on("LogSoftmax", x)
    np.testing.assert_allclose(found[[0, 1], [3, 0]], [-20 * np.exp(-40), -np.log(2)], rtol=1e-5)
    assert np.isnan(found[2]).all()


def test_a_mean_fits_its_type_where_the_sum_does_not() -> None:
    assert run_on("ReduceMean", np.full(4, 2**30, np.int32)) == 2**30
    assert run_on("ReduceMean", np.full(70_000, 2, np.float16)) == 2


def test_packed_operands_and_a_long_mask_mean_the_same_as_plain_ones() -> None:
    def attend(*operands: Any) -> Any:
        model = fused("MultiHeadAttention", lambda n: [operands[0] * n, *operands[1:]], num_heads=3).values[0]
        return compile_ranged(model)(operands[0])

    packed, mask = noise(2, 5, 3, 3, 4), whole(2, 1, 7, 7, high=3)
    query, key, value = (packed[:, :, :, i].reshape(2, 5, 12) for i in range(3))
    plain = attend(query, key, value, None, mask[:, 0, :5, :5])
    np.testing.assert_allclose(attend(packed, None, None, None, mask), plain, atol=1e-5)
    np.testing.assert_allclose(attend(query, packed[:, :, :, 1:], None, None, mask), plain, atol=1e-5)


@pytest.mark.parametrize(
    ("malformed", "reason"),
    [
        (layer("Einsum", lambda n: [rows(n)], equation="ij"), "does not fit the shape"),
        (layer("Einsum", lambda n: [rows(n)], equation="ijk,l"), "a term for each of 1 inputs"),
        (layer("Einsum", lambda n: [rows(n)], equation="ijk->il"), "only if an input does"),
        (layer("Einsum", lambda n: [rows(n)], equation="iji"), "do not broadcast"),
        (layer("Einsum", lambda n: [rows(n)], equation="i..k"), "only letters"),
        (layer("GroupNormalization", lambda n: [noise(n, 6), *vectors(2, 6)], num_groups=4), "4 parts"),
        (layer("InstanceNormalization", lambda n: [noise(n, 6), *vectors(2, 5)]), "'scale'.* 5 and 6"),
        (layer("Attention", lambda n: [noise(2, 3, n, 6), *heads(n)[1:]]), "equal groups"),
        (layer("Attention", lambda n: [*heads(n, 4), noise(n, 5)], 24), "covers 5 keys"),
        (layer("RotaryEmbedding", lambda n: [rows(n), *vectors(2, 2, n, 2)], num_heads=2), "'cos_cache'"),
        (fused_attention(lambda n: np.int32([n, n, n])), "'mask'.* 3 and 2"),
    ],
)
def test_a_malformed_layer_is_named(malformed: Any, reason: str) -> None:
    with pytest.raises(strop.ModelError, match=f"node 'only'.*{reason}"):
        compile_ranged(malformed.values[0])


@pytest.mark.parametrize(
    ("case", "bad", "reason"),
    [
        (layer("ArgMax", lambda n: [rows(n)], axis=1), 0, "axis 1 is empty"),
        (layer("NegativeLogLikelihoodLoss", lambda n: [noise(1, 4), ints(n)]), 4, "4"),
        (
            fused(
                "EmbedLayerNormalization",
                lambda n: [embeddings(n)[0], None, *vectors(2, 9, 12), None, *vectors(2, 12)],
                outputs=2,
            ),
            10,
            "9",
        ),
    ],
)
def test_bad_input_ends_only_that_run(case: Any, bad: int, reason: str) -> None:
    model, operands = case.values
    compiled = compile_ranged(model)
    with pytest.raises(strop.Error, match=f"'only'.*{reason}"):
        compiled.run(feeds(operands, bad))
    assert_matches(compiled, model, feeds(operands, 3))
