"""The names that programs are written against. More may come, but none of these may go or move."""

import ctypes
import inspect
import re
import subprocess
from pathlib import Path

import pytest

import strop

PINNED = Path(__file__).parent / "names"
HEADER = Path(__file__).parents[2] / "include/strop/runtime.h"


def pinned(name):
    return (PINNED / name).read_text().splitlines()


def test_the_c_functions_are_declared_and_exported(cli):
    [path] = (cli.path.parents[1] / "lib").glob("libstrop_runtime.*")
    library = ctypes.CDLL(str(path))
    declared = " ".join(re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL).split())
    for declaration in pinned("c.txt"):
        assert declaration in declared
        if function := re.search(r"(\w+)\(", declaration):
            assert hasattr(library, function[1])


@pytest.mark.linux
def test_no_other_llvm_in_the_process_can_stand_in_for_a_part_of_ours(cli):
    library = cli.path.parents[1] / "lib/libstrop_compiler.so"
    names = subprocess.check_output(["nm", "--dynamic", "--demangle", library], text=True).splitlines()
    assert any("strop::compile::compile" in name for name in names)
    assert not [name for name in names if re.search("llvm::|glslang::", name)]


@pytest.mark.parametrize("line", pinned("python.txt"), ids=lambda line: line.split()[0])
def test_a_python_name_keeps_its_parameters(line):
    """A line is a name, its positional parameters in order, and after `*` its keywords."""
    name, *words = line.split()
    found = strop
    for part in name.split("."):
        found = getattr(found, part)
    if not words:
        return
    parameters = inspect.signature(found).parameters
    star = words.index("*") if "*" in words else len(words)
    positional = [each.name for each in parameters.values() if each.kind != each.KEYWORD_ONLY]
    assert positional[:star] == words[:star]
    assert set(words[star + 1 :]) <= set(parameters)


@pytest.mark.parametrize("line", pinned("options.txt"), ids=lambda line: line.split()[0])
def test_a_command_keeps_its_options(cli, line):
    command, *options = line.split()
    assert set(options) <= set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", cli(command, "--help").stdout))
