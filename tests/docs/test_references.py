"""What the manual names exists: headings, files, options, make's targets, functions and quoted code."""

import ast
import functools
import inspect
import re
import shlex
import subprocess

import pytest
from tested_devices import EXECUTABLE

import strop
from tests.docs.pages import PAGES, ROOT, SNIPPETS

each_page = pytest.mark.parametrize("page", PAGES, ids=str)
OPTION = r"(?<![\w-])--?[a-z][a-z-]*"


def commands_of(page, program):
    """The words after `program`, in the page's snippets and in its prose."""
    lines = [command for snippet in page.snippets if snippet.language == "sh" for command in snippet.commands]
    found = (re.search(rf"(?:^|/bin/|&& ){program} (.*)", line) for line in lines + page.spans)
    return [shlex.split(match[1]) for match in found if match]


@functools.cache
def usage(*verb):
    return subprocess.check_output([EXECUTABLE, *verb, "--help"], text=True)


def options_by_verb():
    verbs = re.findall(r"^  (\w+) ", usage(), re.M)
    return {
        verb: set(re.findall(OPTION, " ".join(re.findall(r"^  (-\S+)", usage(verb), re.M)))) for verb in verbs
    }


def words_in(*patterns):
    paths = (path for pattern in patterns for path in ROOT.glob(pattern))
    return {word for path in paths for word in re.findall(r"\w+", path.read_text(encoding="utf-8"))}


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert {f"docs/{page}" for page in others} <= set(readme.links)


@each_page
def test_links_lead_somewhere(page):
    anchors = {each.path: each.anchors for each in PAGES}
    for link in page.links:
        if not link.startswith("https://"):
            file, _, anchor = link.partition("#")
            target = (page.path.parent / file).resolve() if file else page.path
            assert target.exists(), link
            assert not anchor or anchor in anchors[target], link


@each_page
def test_paths_are_in_the_tree(page):
    folders = r"(?:src|tests|python|include|examples|scripts|cmake|bench|requirements|docs|\.ci|\.github)"
    code = page.spans + [snippet.code for snippet in page.snippets if snippet.language == "sh"]
    paths = re.findall(rf"(?<![\w/.-]){folders}/[\w/.-]*", "\n".join(code))
    assert [path for path in paths if not (ROOT / path).exists()] == []


@each_page
def test_commands_have_those_options(page):
    known = options_by_verb()
    for verb, *words in commands_of(page, "strop"):
        assert {word for word in words if re.fullmatch(OPTION, word)} <= known[verb], [verb, *words]


def test_every_option_is_in_the_manual():
    written = {option for page in PAGES for option in re.findall(OPTION, page.text)}
    assert set().union(*options_by_verb().values()) - written <= {"-h", "--help", "--input", "--output"}


@each_page
def test_make_has_those_targets_and_variables(page):
    makefile = (ROOT / "Makefile").read_text()
    for words in commands_of(page, "make"):
        for word in words:
            name, is_variable, _ = word.partition("=")
            assert re.search(rf"\b{name}\b" if is_variable else rf"^{name}:", makefile, re.M), word


@pytest.mark.parametrize(
    "snippet", [each for each in SNIPPETS if each.language == "python" and not each.source], ids=str
)
def test_python_calls_fit_their_functions(snippet):
    calls = [node for node in ast.walk(ast.parse(snippet.code)) if isinstance(node, ast.Call)]
    for call in calls:
        owner, _, name = ast.unparse(call.func).partition(".")
        if owner == "strop":
            inspect.signature(getattr(strop, name)).bind(
                *call.args, **{each.arg: None for each in call.keywords}
            )


def test_c_names_are_in_the_headers():
    [page] = [page for page in PAGES if page.path.stem == "c-api"]
    assert set(re.findall(r"\b(?:strop|STROP)_\w+", page.text)) <= words_in("include/strop/*")


def test_the_guide_to_extending_names_real_code():
    [page] = [page for page in PAGES if page.path.stem == "extending"]
    names = {
        word for span in page.spans if re.fullmatch(r"[\w:]+", span) for word in re.findall(r"\w+", span)
    }
    assert names - words_in("src/**/*.[ch]pp", "tests/generate/*.[ch]pp", "tests/support/*.py") == set()


@pytest.mark.parametrize("snippet", [each for each in SNIPPETS if each.source], ids=str)
def test_quoted_code_stands_in_its_source(snippet):
    """Apart from its white space. A blank line may stand for lines that were left out."""
    source = " ".join(snippet.source.read_text(encoding="utf-8").split())
    for passage in snippet.code.split("\n\n"):
        assert " ".join(passage.split()) in source, f"{snippet.source} no longer has this:\n{passage}"
