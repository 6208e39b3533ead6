"""The manual's pages, taken apart into prose and fenced snippets."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_SPAN = re.compile(r"`([^`]+)`")
_FENCED = re.compile(
    r"^(?:<!-- (?P<note>[^\n]*) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$", re.M | re.S
)


@dataclass(frozen=True)
class Snippet:
    path: Path
    line: int
    language: str
    code: str
    note: str
    """The HTML comment on the line above its fence: `from PATH`, or `not run: REASON`."""

    def __str__(self):
        return f"{self.path.name}:{self.line}"

    @property
    def source(self):
        """The file that it quotes, if any."""
        return ROOT / self.note.removeprefix("from ") if self.note.startswith("from ") else None

    @property
    def commands(self):
        """Of a shell's snippet, without their comments."""
        lines = (re.sub(r"(^|\s+)# .*", "", line) for line in self.code.replace("\\\n", "").splitlines())
        return [line for line in lines if line]

    @property
    def is_runnable(self):
        return not self.source and not self.note.startswith("not run: ")


class Page:
    def __init__(self, path):
        self.path = path
        self.text = path.read_text(encoding="utf-8")
        self.prose = _FENCED.sub("", self.text)
        self.spans = _SPAN.findall(self.prose)
        self.links = re.findall(r"\]\(([^)\s]+)\)", _SPAN.sub("", self.prose))
        self.snippets = [self._snippet(found) for found in _FENCED.finditer(self.text)]

    def __str__(self):
        return self.path.name

    @property
    def anchors(self):
        """As GitHub makes them of the headings."""
        headings = re.findall(r"^#+ (.*)", self.prose, re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    def _snippet(self, found):
        line = self.text.count("\n", 0, found.start("code")) + 1
        return Snippet(self.path, line, found["language"], found["code"], found["note"] or "")


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))]
SNIPPETS = [snippet for page in PAGES for snippet in page.snippets]
