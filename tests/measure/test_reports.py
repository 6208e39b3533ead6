"""The page in headless Chromium, the trace, and names that are hostile to each."""

import itertools
import json
import os
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
import small_models as models
from playwright.sync_api import sync_playwright
from tested_devices import resolve

import strop

MARKUP = "</script><img src=x onerror=window.pwned=1>\"'&amp; {0} */ $x$"
CONTROLS = "\x1b[31m\x07\r\nforged\x9b\u202e"
SPELLED_OUT = r"\x1b[31m\x07\x0d"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def hostile_model():
    name = MARKUP + CONTROLS
    model = models.classifier((name, 3, 12, 12), name=name)
    for node in model.graph.node:
        node.name += name
    return model, [f"--dim={name}=1..2"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # It can reach no host.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        unsanitized = os.environ | {"LD_PRELOAD": ""}
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=arguments, env=unsanitized
        )


@pytest.fixture
def open_page(browser, cli):
    """Writes a model's page and opens it. Nothing else may be requested, and no script may fail."""
    mishaps, pages = [], []

    def open_with(model, *options, **view):
        cli("profile", model, *options, "--seconds", 0.02, "--html", "p.html")
        address = Path("p.html").resolve().as_uri()
        page = browser.new_page(**view)
        pages.append(page)
        page.on("request", lambda request: request.url == address or mishaps.append(request.url))
        page.on("pageerror", mishaps.append)
        page.on("console", mishaps.append)
        page.goto(address)
        return page

    yield open_with
    for page in pages:
        page.close()
    assert mishaps == []


@pytest.mark.parametrize(("device", "code"), [("cpu", "ret"), ("opencl", "reqd_work_group_size")])
def test_the_page_has_findings_first_and_each_kernels_code(open_page, device, code):
    page = open_page(models.save(models.classifier(), "m.onnx"), "--device", resolve(device))
    headings = page.locator("h2").all_inner_texts()
    assert (headings[:4], headings[-1]) == (["Findings", "Timeline", "Roofline", "Kernels"], "Code")
    rows = page.locator(".sortable tbody tr")
    assert page.locator(".roofline circle").count() == rows.count() >= 3
    assert page.locator(".lane a[href]").count() >= rows.count()
    assert not page.locator("pre").last.is_visible()
    rows.last.locator("a").click()
    assert code in page.locator("details[open] pre").inner_text()


def test_the_table_sorts_both_ways(open_page):
    page = open_page(models.save(models.classifier(), "m.onnx"))

    def sorted_by(title, column):
        page.get_by_role("button", name=re.compile(f"^{title}")).click()
        return page.locator(f".sortable tbody td:nth-child({column})")

    for descends in (True, False):
        flops = sorted_by("arithmetic", 8).evaluate_all("cells => cells.map(cell => +cell.dataset.value)")
        assert flops == sorted(set(flops), reverse=descends)
    names = sorted_by("kernel", 2).all_inner_texts()
    assert names == sorted(names)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_fits_a_phone_and_follows_its_colours(open_page, scheme):
    model, options = hostile_model()
    page = open_page(
        models.save(model, "m" * 120), *options, viewport={"width": 360, "height": 740}, color_scheme=scheme
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    paper, ink = (
        int(re.search(r"\d+", page.evaluate(f"getComputedStyle(document.body).{colour}"))[0])
        for colour in ("backgroundColor", "color")
    )
    assert (ink - paper if scheme == "dark" else paper - ink) > 180


def test_names_stay_text_in_the_page(open_page):
    model, options = hostile_model()
    page = open_page(models.save(model, MARKUP.replace("/", "")), *options)
    assert page.evaluate("[window.pwned, document.images.length, document.scripts.length]") == [None, 0, 1]
    assert page.locator("h1").text_content() == MARKUP.replace("/", "")
    assert f"conv{MARKUP}{SPELLED_OUT}" in page.locator("#kernel-0").text_content()
    assert f"conv{MARKUP}" in page.locator(".lane a").first.get_attribute("title")


def test_names_stay_text_in_a_notebook():
    model = strop.compile(hostile_model()[0], dims={MARKUP + CONTROLS: 1})
    for result in (model.profile(seconds=0.02), model.bench(seconds=0.02, kernels=True), model.verify()):
        tags, parser = set(), HTMLParser()
        parser.handle_starttag = lambda tag, _attributes, tags=tags: tags.add(tag)
        parser.feed(result._repr_html_())
        assert {"table", "td"} <= tags <= {"div", "h4", "p", "table", "tr", "th", "td"}
        assert not CONTROL.search(str(result))


@pytest.mark.parametrize(
    "command",
    [
        ["profile", "--seconds=0.02"],
        ["bench", "--seconds=0.02", "--kernels"],
        ["verify"],
        *(["inspect", f"--show={stage}"] for stage in ("summary", "graph", "plan", "ir")),
    ],
)
def test_names_stay_text_in_a_terminal_and_in_json(cli, command):
    model, options = hostile_model()
    command = [*command, models.save(model, f"m{CONTROLS}"), *options]
    text = cli(*command).stdout
    assert SPELLED_OUT in text
    assert not CONTROL.search(text)
    assert "\nforged" not in text
    assert cli(*command, "--json").stdout.isascii()


def test_names_stay_text_in_an_error(cli):
    assert not CONTROL.search(cli.refusal("profile", models.save(hostile_model()[0], f"m{CONTROLS}")))


@pytest.mark.parametrize("target", [models.NATIVE_TARGET, "opencl", "vulkan", "cuda:sm_90"])
def test_no_name_reaches_generated_source(cli, target):
    model, options = hostile_model()
    assert (
        "pwned"
        not in cli(
            "inspect", models.save(model, "m.onnx"), *options, "--target", target, "--show=source"
        ).stdout
    )


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_the_trace_has_each_kernel_on_a_named_track(cli, device):
    model, options = hostile_model()
    options += ["--device", resolve(device), "--seconds", 0.02, "--trace", "t.json"]
    profile = cli.json(
        "profile", models.save(model, b"m\xff.onnx".decode(errors="surrogateescape")), *options
    )
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    bars = [event for event in events if event["ph"] == "X"]
    assert {bar["name"] for bar in bars if bar["cat"] == "kernel"} == {
        each["name"] for each in profile["kernels"]
    }
    assert f"conv{MARKUP}{CONTROLS}" in profile["kernels"][0]["nodes"]
    assert profile["kernels"][0] in [bar["args"] for bar in bars]
    tracks = {event["tid"] for event in events if event["name"] == "thread_name"}
    assert {bar["tid"] for bar in bars} <= tracks
    for track in tracks:
        own = sorted((bar["ts"], bar["ts"] + bar["dur"]) for bar in bars if bar["tid"] == track)
        assert all(begin < end <= later for (begin, end), (later, _) in itertools.pairwise(own))
