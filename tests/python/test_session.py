import onnxruntime
import pytest
import small_models as models
from small_models import assert_close, random_array

import strop
from strop._runtime import why_absent

FREE = models.classifier(("batch", 3, None, 12)).SerializeToString()


def test_it_answers_as_onnx_runtime_does():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, theirs = (
        library.InferenceSession(FREE, options, providers=["CPUExecutionProvider"])
        for library in (strop, onnxruntime)
    )
    for ports in ("get_inputs", "get_outputs"):
        [a], [b] = getattr(ours, ports)(), getattr(theirs, ports)()
        assert (a.name, a.shape, a.type) == (b.name, b.shape, b.type)
    for x in (random_array(1, 3, 5, 12), random_array(2, 3, 4, 12).tolist()):
        assert_close(ours.run(None, {"x": x})[0], theirs.run(None, {"x": x})[0])


def test_outputs_come_in_the_order_asked_for():
    session = strop.InferenceSession(models.sum_and_difference((1,)))
    assert session.run(["difference", "sum"], {"b": [5], "a": [3]}) == [2, 8]
    with pytest.raises(strop.InputError, match=r"'product'.*'sum', 'difference'"):
        session.run(["product"], {"b": [5], "a": [3]})
    with pytest.raises(strop.InputError, match="'b'"):
        session.run(None, {"b": [5, [6]], "a": [3]})


def test_another_provider_is_never_passed_over_in_silence():
    with pytest.warns(UserWarning, match="Tensorrt"):
        strop.InferenceSession(FREE, providers=[("TensorrtExecutionProvider", {}), "CPUExecutionProvider"])
    with pytest.raises(strop.DeviceError, match="Tensorrt"):
        strop.InferenceSession(FREE, providers=["TensorrtExecutionProvider"])


@pytest.mark.skipif(not why_absent("cuda"), reason="this machine has a CUDA device")
def test_without_a_card_cuda_yields_to_a_later_provider():
    with pytest.warns(UserWarning, match="CUDA"):
        session = strop.InferenceSession(FREE, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(strop.DeviceError, match="CUDAExecutionProvider"):
        strop.InferenceSession(FREE, providers=["CUDAExecutionProvider"])
