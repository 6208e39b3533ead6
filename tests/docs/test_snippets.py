"""Runs each page's snippets in order, in a folder that has the files of props.py.

Three things are changed first: a board, a card or a Mac's GPU gives way to the CPU, measuring and tuning are
cut short, and the commands of `NOT_RUN` are left out. A snippet under `<!-- not run: REASON -->` is left out
whole. test_references.py checks the names in all of them.
"""

import ast
import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

import strop
from tests.docs import props
from tests.docs.pages import PAGES, ROOT

pytestmark = [pytest.mark.linux, pytest.mark.filterwarnings("ignore:the CPU code has no f16")]

# They build or install Strop, or work in its checkout.
NOT_RUN = re.compile(r"(\w+=\S+ )*(make\b|pip |cmake |cd |\. |\.venv/|build/|scripts/)")
RUN = re.compile(r"strop |cc |mv ")
DEVICE_AT_HAND = re.compile(r"cpu|auto|vulkan")
SHORT_OPTIONS = {"bench": "--seconds 0.02", "profile": "--seconds 0.02", "tune": "--budget 0.3s"}
SHORT_KEYWORDS = {
    "bench": {"seconds": 0.02},
    "compare": {"seconds": 0.02},
    "profile": {"seconds": 0.02},
    "tune": {"budget": 0.3},
}
COMPILERS = {"c": "cc -std=c99 app.c", "cpp": "c++ -std=c++17 app.cpp"}


def shell(command, where):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert done.returncode == 0, f"{where}: {command}\n{done.stdout}{done.stderr}"


def shortened(command):
    command = re.sub(r" --device (\S+)", lambda m: m[0] if DEVICE_AT_HAND.fullmatch(m[1]) else "", command)
    verb = command.split()[1]
    if verb not in SHORT_OPTIONS:
        return command
    return f"{re.sub(r' --(seconds|budget) [^ ]+', '', command)} {SHORT_OPTIONS[verb]}"


def run_commands(snippet):
    for command in snippet.commands:
        if not NOT_RUN.match(command):
            assert RUN.match(command), f"{snippet}: add '{command}' to RUN or NOT_RUN, or mark the snippet"
            shell(shortened(command) if command.startswith("strop ") else command, snippet)


class Shortener(ast.NodeTransformer):
    def visit_Call(self, call):
        self.generic_visit(call)
        name = getattr(call.func, "attr", None)
        changes = dict(SHORT_KEYWORDS.get(name, {}))
        for keyword in call.keywords:
            assert keyword.arg not in ("devices", "ray_address"), (
                "mark the snippet: Ray may reach other hosts"
            )
            if keyword.arg == "device" and not DEVICE_AT_HAND.fullmatch(ast.literal_eval(keyword.value)):
                changes["device"] = "cpu"
        call.keywords = [keyword for keyword in call.keywords if keyword.arg not in changes]
        call.keywords += [ast.keyword(key, ast.Constant(value)) for key, value in changes.items()]
        if name == "devices":
            call.args = []
        return call


def run_python(snippet, namespace):
    tree = ast.fix_missing_locations(Shortener().visit(ast.parse(snippet.code)))
    ast.increment_lineno(tree, snippet.line - 1)
    exec(compile(tree, snippet.path, "exec"), namespace)


def run_program(snippet):
    """Its file stays, for the page's own commands."""
    Path(f"app.{snippet.language}").write_text(snippet.code)
    flags = "-Wall -Wextra -Werror $(pkg-config --cflags --libs strop)"
    shell(f"{COMPILERS[snippet.language]} {flags} -o app && ./app", snippet)


def pytorch_with_backend():
    """The build folder's package is not installed, and so has no entry point."""
    torch = pytest.importorskip("torch")
    from strop.torch_backend import backend

    if "strop" not in torch.compiler.list_backends():
        torch._dynamo.register_backend(backend, name="strop")
    return torch


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    """So that each model is compiled, and the ceilings are measured, only once."""
    return tmp_path_factory.mktemp("manual-cache")


@pytest.fixture(autouse=True)
def installation(cli, cache_folder, shared_cache, tmp_path_factory, monkeypatch):
    """Lets the build folder stand for an installed Strop."""
    folder, libraries = tmp_path_factory.mktemp("installation"), cli.path.parents[1] / "lib"
    for name, links in {
        "strop-runtime": "-lstrop_runtime",
        "strop": "-lstrop_compiler -lstrop_runtime",
    }.items():
        (folder / f"{name}.pc").write_text(
            f"Name: {name}\nDescription:\nVersion: 0\nCflags: -I{ROOT / 'include'}\n"
            f"Libs: -L{libraries} -Wl,-rpath,{libraries} {links}\n"
        )
    # No spelling of a board's address may get further than this.
    (folder / "ssh").write_text("#!/bin/sh\necho 'a snippet must reach no host' >&2\nexit 255\n")
    (folder / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(folder), str(cli.path.parent), os.environ["PATH"]]))
    monkeypatch.setenv("PKG_CONFIG_PATH", str(folder))
    monkeypatch.setenv("STROP_CACHE_DIR", str(shared_cache))
    monkeypatch.setenv("STROP_AUTO_DEVICES", "cpu")
    monkeypatch.setenv("STROP_PACKAGE_PATH", sysconfig.get_path("purelib"))


@pytest.mark.parametrize("page", [page for page in PAGES if page.snippets], ids=str)
def test_the_snippets_run(page, tmp_path):
    namespace = {"strop": strop, **props.values()}
    if page.path.stem == "pytorch":
        namespace |= props.pytorch_values(pytorch_with_backend())
    props.write_files(tmp_path, "".join(snippet.code for snippet in page.snippets))
    for snippet in filter(lambda snippet: snippet.is_runnable, page.snippets):
        if snippet.language == "sh":
            run_commands(snippet)
        elif snippet.language == "python":
            run_python(snippet, namespace)
        elif snippet.language in COMPILERS:
            run_program(snippet)
        else:
            assert snippet.language in ("", "text"), f"{snippet}: nothing here runs {snippet.language}"
