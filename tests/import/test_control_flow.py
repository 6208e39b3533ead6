"""If, Loop and Scan."""

import numpy as np
import pytest
from onnx_cases import assert_matches, noise, parse_model

import strop

YES, NO = np.array(True), np.array(False)


def count(value):
    return np.array(value, np.int64)


def check(text, cases, opset=18, **options):
    model = parse_model(text, opset)
    compiled = strop.compile(model, cache=False, threads=2, **options)
    for inputs in cases:
        assert_matches(compiled, model, inputs)
    return compiled


def refusal(text, kind=strop.UnsupportedError, **options):
    with pytest.raises(kind) as caught:
        strop.compile(parse_model(text), cache=False, **options)
    return str(caught.value)


def test_nested_branches_that_data_decides_and_whose_sizes_differ():
    text = """g (bool a, bool b, float[n, 4] x) => (float[?, ?] y, float[?, ?] z) {
        r = Relu(x)
        s = Shape(x)
        p, z = If(a) <
            then_branch = t () => (p, z) { p = Concat<axis = 0>(r, late)  z = Reshape(x, s) },
            else_branch = e () => (p, z) {
                z = Neg(late)
                p = If(b) <
                    then_branch = t () => (q) { q = Transpose(r) },
                    else_branch = e () => (q) { q = Constant<value = float[1, 2] {1, 2}>() }>
            }>
        late = Tanh(x)
        y = Sigmoid(p)
    }"""
    cases = [{"a": a, "b": b, "x": noise(n, 4)} for n in (3, 0, 9) for a in (YES, NO) for b in (YES, NO)]
    check(text, cases, dims={"n": strop.Range(0, 9)})


def test_a_branch_that_is_never_taken_is_not_translated():
    text = """g (float[2] x) => (float[2] y) <bool no = {0}> {
        y = If(no) <then_branch = t () => (q) { q = local.Unknown(x) },
                    else_branch = e () => (q) { q = Neg(x) }>
    }"""
    x = noise(2)
    np.testing.assert_array_equal(strop.compile(parse_model(text), cache=False)(x), -x)
    assert "local.Unknown (1 node)" in refusal(text.replace("{0}", "{1}"))


SQUEEZE = """g (float[n, 4] x) => (float[?] y)
    <int64[1] zero = {0}, int64[1] one = {1}, int64[1] all = {-1}> {
    n = Shape<end = 1>(x)
    single = Equal(n, one)
    s = If(single) <then_branch = t () => (q) { q = Squeeze(x, zero) },
                    else_branch = e () => (q) { q = Identity(x) }>
    t = Transpose(s)
    y = LAST
}"""


def test_branches_of_different_rank_that_come_together_again():
    cases = [{"x": noise(n, 4)} for n in (1, 3)]
    check(SQUEEZE.replace("LAST", "Reshape(t, all)"), cases, dims={"n": strop.Range(1, 3)})


def test_branches_of_different_rank_that_reach_an_output():
    text = SQUEEZE.replace("LAST", "Relu(t)")
    assert "different ranks" in refusal(text, dims={"n": strop.Range(1, 3)})
    check(text, [{"x": noise(3, 4)}], dims={"n": strop.Range(2, 3)})


def test_an_invalid_branch_ends_only_the_runs_that_take_it():
    text = """g (bool a, float[2, 3] x) => (float[2, 3] y) {
        y = If(a) <then_branch = t () => (q) { q = Neg(x) }, else_branch = e () => (q) { q = MatMul(x, x) }>
    }"""
    model, x = strop.compile(parse_model(text), cache=False), noise(2, 3)
    with pytest.raises(strop.InputError, match=r"If_0/else_branch/MatMul_0.*cannot be multiplied"):
        model(NO, x)
    np.testing.assert_array_equal(model(YES, x), -x)


def test_swapped_carries_and_values_that_outlive_the_rounds(tmp_path):
    text = """g (int64 m, bool go, float[64, 64] a, float[64, 64] b) => (float[64, 64] y, float[64, 64] q) {
        w = Tanh(a)
        early = MatMul(b, w)
        p, q, unread = Loop(m, go, a, b, a) <body = l (int64 i, bool c, p, q, u) => (c2, q2, p2, u2) {
            c2 = Identity(c)
            q2 = Identity(q)
            t = MatMul(u, w)
            t2 = MatMul(t, t)
            u2 = Softmax(t2)
            p2 = Add(p, u2)
        }>
        y = Add(p, early)
    }"""
    given = {"a": noise(64, 64, low=-0.1, high=0.1), "b": noise(64, 64)}
    cases = [
        {"m": count(m), "go": go, **given} for m, go in [(5, YES), (0, YES), (3, NO), (-1, YES), (2, YES)]
    ]
    check(text, cases).save(tmp_path / "loop.strop")
    assert_matches(strop.load(tmp_path / "loop.strop", threads=1), parse_model(text), cases[0])


COUNTDOWN = """g (float x) => (OUTPUTS)
    <bool yes = {1}, float one = {1}, int64 most = {9223372036854775807}> {
    y, all = Loop(ENDS, x) <body = l (int64 i, bool c, float v) => (bool again, float next, float kept) {
        next = Sub(v, one)
        again = Greater(next, one)
        kept = Cast<to = 1>(i)
    }>
}"""


@pytest.mark.parametrize("ends", ["most, yes", '"", yes', '"", ""'])
def test_a_loop_that_its_condition_ends(ends):
    text = COUNTDOWN.replace("ENDS", ends).replace("OUTPUTS", "float y, float[?] all")
    check(text, [{"x": np.array(x, np.float32)} for x in (7, 0, 1025)])


def test_only_stacked_rounds_have_a_limit_and_it_can_be_raised():
    text, many = COUNTDOWN.replace("ENDS", '"", yes'), {"x": np.array(3000, np.float32)}
    check(text.replace("OUTPUTS", "float y"), [many])
    text = text.replace("OUTPUTS", "float[?] all")
    model = check(text, [])
    with pytest.raises(strop.InputError, match=r"--dim 'Loop_0.rounds=0..N'"):
        model.run(many)
    assert model(np.array(3, np.float32)).tolist() == [0, 1]
    check(text, [many], dims={"Loop_0.rounds": strop.Range(0, 3000)})
    assert "'Loop_0.rounds'" in refusal(text, strop.InputError, dims={"Loop_0.round": 5})


def test_a_trip_count_alone_ignores_the_bodys_condition():
    text = COUNTDOWN.replace("ENDS", 'most, ""').replace("9223372036854775807", "4")
    assert check(text.replace("OUTPUTS", "float y"), [])(np.array(1, np.float32)) == -3


def test_a_carried_value_that_starts_empty_lasts_from_round_to_round():
    text = """g (int64 m, float[16, 16] x, float[16, 16] w) => (float[?] y)
        <bool yes = {1}, float[0, 16] none = {}> {
        unused, y = Loop(m, yes, none) <body = l (int64 i, bool c, past) => (c2, present, total) {
            c2 = Identity(c)
            f = Cast<to = 1>(i)
            a = Add(x, f)
            once = MatMul(a, w)
            twice = MatMul(once, w)
            thrice = MatMul(twice, w)
            present = Concat<axis = 0>(past, thrice)
            total = ReduceSum<keepdims = 0>(present)
        }>
    }"""
    check(text, [{"m": count(3), "x": noise(16, 16), "w": noise(16, 16, low=-0.1, high=0.1)}])


def test_nested_loops_with_carried_values_that_grow_and_shrink():
    text = """g (int64 m, float[n, 2] x) => (float[?, 2] y, float[?, 2] rest)
        <bool yes = {1}, int64[1] one = {1}, int64[1] end = {1000}, int64[1] zero = {0}> {
        y, rest = Loop(m, yes, x, x) <body = l (int64 i, bool c, a, r) => (c2, a2, r2) {
            c2 = Identity(c)
            r2 = Slice(r, one, end, zero)
            a2 = Loop(i, yes, a) <body = k (int64 j, bool d, b) => (d2, b2) {
                d2 = Identity(d)
                f = Cast<to = 1>(j)
                row = ReduceSum(r, zero)
                more = Add(row, f)
                b2 = Concat<axis = 0>(b, more)
            }>
        }>
    }"""
    cases = [{"m": count(m), "x": noise(n, 2)} for m, n in [(4, 5), (0, 2), (1, 1), (6, 5)]]
    check(text, cases, dims={"n": strop.Range(1, 5)})


def test_failures_in_a_body_name_their_node_and_leave_the_model_usable():
    text = """g (int64 m, float[4] x) => (float[?] y, float[?, ?] z) <bool yes = {1}, int64[1] zero = {0}> {
        y, z = Loop(m, yes) <body = l (int64 i, bool c) => (c2, e, part) {
            c2 = Identity(c)
            e = Gather(x, i)
            first = Unsqueeze(i, zero)
            two = Constant<value_ints = [2]>()
            last = Add(first, two)
            part = Slice(x, first, last)
        }>
    }"""
    x = noise(4)
    model = check(text, [{"m": count(3), "x": x}])
    with pytest.raises(strop.InputError, match="must keep its shape, but a size goes from 2 to 1"):
        model(count(4), x)
    assert model(count(1), x)[0].tolist() == [x[0]]
    model = check(text.replace("Slice(x, first, last)", "Identity(x)"), [])
    with pytest.raises(strop.InputError, match="Loop_0/body/Gather_1"):
        model(count(5), x)
    np.testing.assert_array_equal(model(count(4), x)[0], x)


def test_scan_along_other_axes_and_backwards():
    text = """g (float[3] s, float[3, n] a, float[n, 3] b) => (float[3] last, float[3, n] y, float[n, 3] z) {
        last, y, z = Scan(s, a, b) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [1, 0], scan_output_directions = [0, 1],
            body = l (float[3] h, float[3] p, float[3] q) => (float[3] h2, float[3] y1, float[3] z1) {
                t = Mul(h, p)
                h2 = Add(t, q)
                y1 = Identity(h2)
                z1 = Sub(h, s)
            }>
    }"""
    cases = [{"s": noise(3), "a": noise(3, n), "b": noise(n, 3)} for n in (1, 4, 6)]
    model = check(text, cases, dims={"n": strop.Range(0, 6)})
    last, y, z = model(noise(3), noise(3, 0), noise(0, 3))
    assert (last.tolist(), y.shape, z.shape) == (noise(3).tolist(), (3, 0), (0, 3))


def test_scan_over_a_batch_at_opset_8():
    text = """g (int64[2] lengths, float[2, 3] s, float[2, 4, 3] a) => (float[2, 3] last, float[2, 4, 3] y) {
        last, y = Scan(lengths, s, a) <num_scan_inputs = 1, directions = [1],
            body = l (float[3] h, float[3] p) => (float[3] h2, float[3] y1) { h2 = Add(h, p)  y1 = Neg(h2) }>
    }"""
    given = {"s": noise(2, 3), "a": noise(2, 4, 3)}
    model = check(text, [{"lengths": count([4, 2]), **given}], opset=8)
    with pytest.raises(strop.InputError, match="is 5"):
        model.run({"lengths": count([5, 2]), **given})


def test_sequences_and_optionals_inside_a_graph():
    text = """g (float[n, 5] x, int64 at) => (float[n, ?] y, float[n] picked, float[3, n] all, bool has)
        <int64 two = {2}, int64 back = {-1}, bool yes = {1}> {
        parts = SplitToSequence<axis = 1>(x, two)
        length = SequenceLength(parts)
        none = SequenceEmpty()
        sums, all = Loop(length, yes, none) <body = l (int64 i, bool c, list) => (c2, list2, sum) {
            c2 = Identity(c)
            part = SequenceAt(parts, i)
            one = Constant<value_ints = [1]>()
            sum = ReduceSum<keepdims = 0>(part, one)
            list2 = SequenceInsert(list, sum)
        }>
        fewer = SequenceErase(parts, back)
        more = SequenceInsert(fewer, x, back)
        mapped = SequenceMap(more) <body = m (float[?, ?] e) => (float[?, ?] f) { f = Relu(e) }>
        maybe = Optional(mapped)
        has = OptionalHasElement(maybe)
        surely = OptionalGetElement(maybe)
        y = ConcatFromSequence<axis = 1>(surely)
        picked = SequenceAt(sums, at)
    }"""
    cases = [{"x": noise(n, 5), "at": count(at)} for n, at in [(1, 0), (4, -1)]]
    check(text, cases, dims={"n": strop.Range(1, 4)})


def test_a_list_that_a_ranged_number_of_rounds_append_to():
    text = """g (float[n, 2, 3] x, float[2, 3] h) => (float[?, ?] y, float[?, ?, ?] z, last, length)
        <bool yes = {1}, int64 zero = {0}, int64 back = {-1}> {
        shape = Shape(x)
        n = Gather(shape, zero)
        first = SequenceConstruct(h)
        list, state = Loop(n, yes, first, h) <body = l (int64 i, bool c, s, v) => (c2, s3, v2) {
            c2 = Identity(c)
            row = Gather(x, i)
            v2 = Add(v, row)
            s2 = SequenceInsert(s, row)
            s3 = SequenceInsert(s2, v2)
        }>
        y = ConcatFromSequence<axis = 1>(list)
        z = ConcatFromSequence<axis = -1, new_axis = 1>(list)
        last = SequenceAt(list, back)
        length = SequenceLength(list)
    }"""
    ranges = {"n": strop.Range(0, 4)}
    check(text, [{"x": noise(n, 2, 3), "h": noise(2, 3)} for n in (4, 0, 1)], dims=ranges)
    reading = text.replace("Gather(x, i)", "SequenceAt(s, back)")
    assert "length must be constant" in refusal(reading, dims=ranges)


def test_half_precision_in_a_loop():
    text = """g (int64 m, float16[3] x) => (float16[3] y, float16[?, 3] all) <bool yes = {1}> {
        y, all = Loop(m, yes, x) <body = l (i, c, v) => (c, sum, v) { sum = Add(v, x) }>
    }"""
    x = np.array([1, 2, -0.5], np.float16)
    y, rows = check(text, [])(count(2), x)
    np.testing.assert_array_equal(y, 3 * x, strict=True)
    np.testing.assert_array_equal(rows, np.stack([x, 2 * x]), strict=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("g (float[2] x) => (y) { y = SequenceConstruct(x) }", "output 'y' is a sequence"),
        ("g (seq(float[2]) x) => (y) { y = SequenceLength(x) }", "input 'x' is a sequence"),
        ("g (float[2] x) => (y) { s = SequenceConstruct(x)  y = Relu(s) }", "must be a tensor"),
        (
            "g (float[2] x) => (y) <int64 i = {1}> { s = SequenceConstruct(x)  y = SequenceAt(s, i) }",
            "no pos",
        ),
        ("g (float[2] x) => (y) { y = RandomUniformLike(x) }", "RandomUniformLike (1 node)"),
        ("g (float[2] x) => (y) { y = Loop(x, x) <body = l (i) => (x) {}> }", "its body needs 2 inputs"),
    ],
)
def test_refusals(text, expected):
    assert expected in refusal(text, (strop.UnsupportedError, strop.ModelError))
