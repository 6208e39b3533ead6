import pytest
import small_models as models


def test_the_summary_lists_free_dimensions_without_compiling(cli, cache_folder):
    models.save(models.classifier(("batch", 3, None, 12)), "m.onnx")
    summary = cli.json("inspect", "m.onnx")
    assert summary["inputs"] == [{"name": "x", "dtype": "f32", "shape": ["batch", 3, None, 12]}]
    assert summary["free_dimensions"] == ["batch", "x[2]"]
    assert summary["operators"]["Conv"] == 1
    assert "--dim batch=" in cli("inspect", "m.onnx").stdout
    assert not list(cache_folder.iterdir())


def test_the_summary_serves_a_model_that_cannot_be_compiled(cli):
    summary = cli.json("inspect", models.save(models.unsupported(), "m.onnx"))
    assert summary["unsupported_operators"] == ["Frobnicate", "Twiddle"]


def test_an_output_that_the_file_does_not_describe_has_its_real_type_or_none(cli):
    graph = models.from_text("(float[n] x) => (bool[n] y)", "odd = IsNaN(x)  y = Not(odd)")
    command = ["inspect", models.save(graph, "m.onnx"), "--output-tensor", "odd"]
    assert cli.json(*command, "--dim", "n=4")["outputs"] == [{"name": "odd", "dtype": "bool", "shape": [4]}]
    assert cli.json(*command)["outputs"] == [{"name": "odd", "dtype": None, "shape": None}]


def test_the_graph_names_its_operations(cli):
    assert (
        "convolution"
        in cli.json("inspect", models.save(models.classifier(), "m.onnx"), "--show", "graph")["graph"]
    )


@pytest.mark.parametrize("show", ["plan", "ir", "source", "asm"])
def test_a_kernel_is_chosen_by_name_or_number(cli, show):
    command = ["inspect", models.save(models.classifier(), "m.onnx"), "--show", show]
    kernels = cli.json(*command)["programs"][0]["kernels"]
    assert len(kernels) > 1
    last = kernels[-1]
    for choice in (last["name"], len(kernels) - 1):
        assert cli.json(*command, "--kernel", choice)["programs"][0]["kernels"] == [last]
    assert last["name"] in cli(*command).stdout
    assert last["name"] in cli.refusal(*command, "--kernel", "absent")


@pytest.mark.parametrize(
    ("target", "source", "assembly"),
    [
        ("opencl", "reqd_work_group_size", "The driver makes the machine code"),
        ("vulkan", "#version 450", "OpEntryPoint GLCompute"),
        ("opengl-es", "#version 310 es", "The driver makes the machine code"),
    ],
)
def test_a_gpu_target_shows_its_own_language(cli, target, source, assembly):
    command = ["inspect", models.save(models.classifier(), "m.onnx"), "--target", target, "--show"]
    assert source in cli(*command, "source").stdout
    assert assembly in cli(*command, "asm").stdout


def test_a_compiled_file_shows_its_code_but_not_its_graph(cli):
    models.save(models.classifier(), "m.onnx")
    cli("compile", "m.onnx", "--target", "x86-64-v3", "--target", "aarch64", "-o", "m.strop")
    assert "ymm" in cli("inspect", "m.strop", "--show", "asm", "--target", "x86-64-v3").stdout
    assert "fmla" in cli("inspect", "m.strop", "--show", "asm", "--target", "aarch64").stdout
    for show in ("graph", "ir", "source"):
        assert "source model" in cli.refusal("inspect", "m.strop", "--show", show)


@pytest.mark.parametrize(
    ("target", "instruction_set", "bits"),
    [
        ("x86-64", "SSE2", 128),
        ("x86-64-v3", "AVX2", 256),
        ("x86-64-v4", "AVX-512", 512),
        ("aarch64", "NEON", 128),
        ("vulkan", "SPIR-V", 128),
        ("cuda:sm_80", "PTX, mma.sync", 128),
    ],
)
def test_the_summary_says_whether_a_kernel_is_vectorised(cli, target, instruction_set, bits):
    models.save(models.convolutions(1, channels=256, size=1), "m.onnx")
    options = ["--target", target, "--precision", "f16" if "cuda" in target else "f32"]
    cli("compile", "m.onnx", *options, "-o", "m.strop")
    [program] = cli.json("inspect", "m.onnx", *options)["programs"]
    assert cli.json("inspect", "m.strop")["programs"] == [program]
    kernel = max(program["kernels"], key=lambda each: each["vector_arithmetic"])
    assert (kernel["vectorised"], kernel["instruction_set"], kernel["vector_bits"]) == (
        True,
        instruction_set,
        bits,
    )
    assert kernel["vector_share"] > 0.1
    assert (kernel["spills"] is None) == (target in ("vulkan", "cuda:sm_80"))
    assert kernel["stack_bytes"] == (0 if "cuda" in target else None)
    assert instruction_set in cli("inspect", "m.strop").stdout


def test_code_that_only_a_driver_has_is_unavailable(cli):
    command = ["inspect", models.save(models.classifier(), "m.onnx"), "--target", "opencl"]
    assert {kernel["vectorised"] for kernel in cli.json(*command)["programs"][0]["kernels"]} == {None}
    assert "unavailable" in cli(*command).stdout
