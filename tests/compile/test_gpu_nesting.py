"""Small layers share a launch on the GPUs whose launches cannot overlap."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_cases import noise, parse_model
from tested_devices import APIS, plan_of, resolve

import strop

WEIGHTS = {
    "expand": (32, 8, 1, 1),
    "window": (32, 1, 3, 3),
    "squeeze": (6, 32, 1, 1),
    "excite": (32, 6, 1, 1),
}


def block(between="active = Relu(hidden)", inputs=""):
    """An expansion, its window, and the scales of a squeeze-and-excite block."""
    model = parse_model(f"""g (float[1, 8, 7, 7] x {inputs}) => (scales) {{
        wide = Conv(x, expand)
        image = Conv<group = 32, pads = [1, 1, 1, 1]>(wide, window)
        means = GlobalAveragePool(image)
        hidden = Conv(means, squeeze)
        {between}
        scales = Conv(active, excite) }}""")
    model.graph.initializer.extend(
        numpy_helper.from_array(noise(*shape) / 4, name) for name, shape in WEIGHTS.items()
    )
    return model


def generators(source, device, extra=None):
    """Of its launches, once its answer is known to be the CPU's."""
    inputs = {"x": noise(1, 8, 7, 7)} | (extra or {})
    model = strop.compile(source, device=resolve(device))
    expected = strop.compile(source).run(inputs)["scales"]
    np.testing.assert_allclose(model.run(inputs)["scales"], expected, rtol=1e-4, atol=1e-5)
    return [launch["generator"] for launch in plan_of(model) if launch["action"] == "device"]


@pytest.mark.parametrize("device", APIS)
def test_a_squeeze_and_excite_block_is_one_launch(device):
    assert generators(block(), device)[-1] == "nested rows"


@pytest.mark.parametrize("device", APIS)
def test_f64_between_the_layers(device):
    between = "d = Cast<to = 11>(hidden)  e = Mul(d, d)  active = Cast<to = 1>(e)"
    assert generators(block(between), device)
    without_f64 = plan_of(strop.compile(block(between), targets=[device]))
    assert [launch["action"] for launch in without_f64].count("host") == 1


@pytest.mark.parametrize("device", ["vulkan", "opengl"])
def test_more_operands_than_a_launch_may_bind(device):
    extra = {f"a{i}": noise(1, 6, 1, 1) + i for i in range(20)}
    inputs = "".join(f", float[1, 6, 1, 1] {name}" for name in extra)
    source = block(f"active = Sum(hidden, {', '.join(extra)})", inputs)
    assert generators(source, device, extra)[-1] == "nested rows"


@pytest.mark.filterwarnings("ignore::UserWarning")  # that the device lacks some of the arithmetic
def test_each_kernel_is_verified_in_f16():
    report = strop.compile(block(), device=resolve("vulkan"), precision="f16").verify()
    assert report.ok, report.message
