"""Functions that a model defines for itself."""

import numpy as np
import pytest
from onnx_cases import assert_matches, noise, parse_model

import strop

HEAD = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def test_nested_calls_with_attributes_defaults_and_absent_operands():
    model = parse_model(
        f"""g (float[2, 3] x, bool c) => (float[2, 3] y) <float top = {{0.5}}> {{
            a = local.Outer<slope = 0.3>(x, c)
            y = local.Outer(a, c, top)
        }}
        {HEAD} Outer<slope: float = 0.7>(x, c, high) => (y) {{
            a = local.Inner<factor: float = @slope>(x)
            b = local.Inner(a)
            y = If(c) <then_branch = t () => (float[2, 3] q) {{ q = Clip(b, "", high) }},
                       else_branch = e () => (float[2, 3] q) {{ q = LeakyRelu<alpha: float = @slope>(x) }}>
        }}
        {HEAD} Inner<factor>(x) => (y) {{ y = LeakyRelu<alpha: float = @factor>(x) }}"""
    )
    compiled = strop.compile(model, cache=False)
    for condition in (True, False):
        assert_matches(compiled, model, {"x": noise(2, 3) * 100, "c": np.array(condition)})


def test_overloads_each_with_its_own_opset():
    model = parse_model(
        """g (float[1, 2, 2] x) => (a, b) { a = local.F:old(x)  b = local.F(x) }
        <domain: "local", overload: "old", opset_import: ["": 11]> F(x) => (y) { y = Softmax(x) }
        <domain: "local", opset_import: ["": 13]> F(x) => (y) { y = Softmax(x) }"""
    )
    old, new = strop.compile(model, cache=False)(np.zeros((1, 2, 2), np.float32))
    assert (old.max(), new.max()) == (0.25, 0.5)


def chain(length, calls):
    """Functions that each call the next several times."""
    body = " ".join(f"v{i + 1} = local.F{{1}}(v{i})" for i in range(calls))
    step = f"{HEAD} F{{0}}(v0) => (v{calls}) {{{{ {body} }}}}"
    last = f"{HEAD} F{length}(x) => (y) {{ y = Identity(x) }}"
    return "".join(step.format(i, i + 1) for i in range(length)) + last


@pytest.mark.parametrize(
    ("functions", "expected"),
    [
        (f"{HEAD} F0(x) => (y) {{ y = local.F0(x) }}", "'local.F0' calls itself"),
        (
            f"{HEAD} F0(x) => (y) {{ a = local.Gap(x)  y = local.Gap(a)  z = local.Dead(x) }}",
            r"Gap \(2 nodes\)\.",
        ),
        (f"{HEAD} F0(x) => (y) {{ y = MatMul(x, x) }}", r"'local.F0_0'.*'MatMul_0'"),
        (chain(40, 1), "nested more than 32 deep"),
        (chain(30, 2), "expand to more than"),
    ],
    ids=["recursion", "unsupported", "invalid", "deep", "wide"],
)
def test_refusals(functions, expected):
    with pytest.raises((strop.ModelError, strop.UnsupportedError), match=expected):
        strop.compile(parse_model("g (float[2, 3] x) => (y) { y = local.F0(x) }" + functions), cache=False)
