import pytest
import small_models as models

import strop

FREE = models.classifier(("batch", 3, 12, 12))


def test_a_result_has_its_figures_and_prints_as_a_table():
    result = strop.compile(models.classifier(), threads=1).bench(seconds=0.01, kernels=True)
    assert (result.device, result.threads, result.from_cache) == ("cpu", 1, False)
    assert 0 < result.latency_ms.min <= result.latency_ms.median <= result.latency_ms.p99
    assert min(result.compile_ms, result.load_ms, result.first_run_ms, result.peak_memory_bytes) > 0
    assert any("conv" in kernel.nodes for kernel in result.kernels)
    for shown in (str(result), result._repr_html_()):
        assert "median" in shown
        assert result.kernels[0].name in shown
    assert strop.compile(models.classifier()).bench(seconds=0.01).from_cache


def test_the_size_that_is_timed():
    ranged = strop.compile(FREE, dims={"batch": strop.Range(1, 8)})
    inputs = {"x": models.random_array(5, 3, 12, 12)}
    assert "[8, 3, 12, 12]" in str(ranged.bench(seconds=0.01))
    assert "[2, 3, 12, 12]" in str(ranged.bench(seconds=0.01, dims={"batch": 2}))
    assert "[5, 3, 12, 12]" in str(ranged.bench(inputs, seconds=0.01))
    assert "[5, 3, 12, 12]" in str(strop.compile(FREE).bench(inputs, seconds=0.01))


@pytest.mark.parametrize(
    "seconds", [0, -1.0, float("nan"), float("inf"), pytest.param(2**1024, id="huge"), "1"]
)
def test_a_wrong_duration(seconds):
    with pytest.raises(strop.InputError, match="seconds"):
        strop.compile(models.unary("Neg", (2,))).bench(seconds=seconds)


@pytest.mark.parametrize("option", [{"fps": 0}, {"fps": "30"}, {"concurrency": 0}, {"concurrency": 5000}])
def test_a_wrong_pace(option):
    with pytest.raises(strop.InputError, match=next(iter(option))):
        strop.compile(models.unary("Neg", (2,))).bench(**option)


def test_a_comparison_has_a_verdict_on_each_model_after_the_first():
    large, small = (strop.compile(models.convolutions(count), threads=1) for count in (30, 1))
    comparison = strop.compare([large, small], seconds=0.1)
    assert [each.against_first and each.against_first.verdict for each in comparison.results] == [
        None,
        "faster",
    ]
    assert "is faster than" in comparison._repr_html_()
    for wrong in ([], large, [large, "m.onnx"]):
        with pytest.raises(strop.InputError, match="list of models"):
            strop.compare(wrong)
