import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node as node
from onnx_cases import ints, make_model, noise

import strop

STATE = {"past": "present"}
RANGES = {"batch": strop.Range(1, 3), "cached": strop.Range(0, 2)}
# The cache grows by one looked-up number in each run, and `y` is its sum.
CACHE = make_model(
    [
        node("Gather", ["table", "token"], ["new"], name="lookup"),
        node("Concat", ["past", "new"], ["present"], axis=1),
        node("ReduceSum", ["present", "axes"], ["y"], keepdims=0),
        node("Cast", ["y"], ["whole"], to=TensorProto.INT32),
    ],
    {"token": np.zeros((1, 1), np.int64), "past": noise(1, 1)},
    {"table": np.array([1, 10, 100], np.float32), "axes": ints(1)},
    outputs=["y", "present", "whole"],
    shapes={"token": ["batch", 1], "past": ["batch", "cached"]},
)


def step(context, *tokens, **more):
    return context.run({"token": ints(*tokens)[:, None], **more})["y"].tolist()


@pytest.fixture(scope="module")
def model():
    return strop.compile(CACHE, dims=RANGES, state=STATE, cache=False)


def test_each_context_has_a_growing_state_of_its_own(model):
    one, pair = model.context(), model.context()
    assert [step(one, 0), step(pair, 1, 2), step(one, 1), step(pair, 0, 0)] == [
        [1],
        [10, 100],
        [11],
        [11, 101],
    ]
    assert one.state["past"].tolist() == [[1, 10]]
    one.reset()
    assert step(one, 2, 1, 0) == [100, 10, 1]


def test_a_given_state_replaces_the_kept_one(model):
    context = model.context()
    step(context, 2)
    assert step(context, 0, past=np.array([[5]], np.float32)) == [6]
    assert step(context, 0) == [7]


def test_the_caller_cannot_disturb_the_state(model):
    context = model.context()
    buffer = np.empty((1, 1), np.float32)
    context.run({"token": ints(1)[:, None]}, out={"present": buffer})
    buffer[...] = 0
    context.state["past"][...] = 0
    _, present, _ = context(ints(1)[:, None])
    present[...] = 0
    assert step(context, 0) == [21]


def test_a_failed_run_leaves_the_state_as_it_was(model):
    context = model.context()
    step(context, 1)
    with pytest.raises(strop.InputError, match="lookup"):
        step(context, 7)
    assert [step(context, 0), step(context, 0)] == [[11], [12]]
    with pytest.raises(strop.InputError, match=r"'past'.*0\.\.2"):
        step(context, 0)


def test_a_saved_model_remembers_its_state(model, tmp_path):
    model.save(tmp_path / "m.strop")
    context = strop.load(tmp_path / "m.strop").context()
    assert [step(context, 1), step(context, 2)] == [[10], [110]]
    with pytest.raises(strop.InputError, match="'past'"):
        step(strop.load(tmp_path / "m.strop", state={}).context(), 1)


def test_a_free_batch_beside_a_range_is_compiled_once(caplog):
    context = strop.compile(CACHE, dims={"cached": strop.Range(0, 9)}, state=STATE).context()
    assert [step(context, 0, 1) for _ in range(3)] == [[1, 10], [2, 20], [3, 30]]
    assert len(caplog.records) == 1
    with pytest.raises(strop.InputError, match="'batch'"):
        strop.compile(CACHE, dims={"cached": strop.Range(0, 9)}, recompile=False)


def test_a_free_axis_with_no_name_is_the_batch_unless_it_grows():
    def context(operator, **attributes):
        inputs = {"x": noise(1, 1), "past": noise(1, 1)}
        nodes = [node(operator, ["past", "x"], ["present"], **attributes)]
        source = make_model(nodes, inputs, outputs=["present"], shapes=dict.fromkeys(inputs, (None, 1)))
        return strop.compile(source, state=STATE).context()

    total, x = context("Add"), noise(3, 1)
    np.testing.assert_array_equal([total(x), total(x)], [x, x + x])
    with pytest.raises(strop.InputError, match="first size is unknown"):
        context("Concat", axis=0)(x)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"present": "past"}, "no input named 'present'.*'token', 'past'"),
        ({"past": "future"}, "no output named 'future'"),
        ({"token": "present"}, "'present' is float32.*'token', which is int64"),
        ({"past": "y"}, "cannot be the state"),
        (["past"], "must be a dict"),
    ],
)
def test_a_wrong_state_is_refused(state, message):
    with pytest.raises(strop.InputError, match=message):
        strop.compile(CACHE, dims=RANGES, state=state)


def test_a_plain_run_keeps_no_state(model):
    with pytest.raises(strop.InputError, match=r"'past'.*context"):
        step(model, 1)
    with pytest.raises(strop.InputError, match="'token'"):
        model.context().run({})
