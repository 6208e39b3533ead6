"""The table in docs/operators.md follows the importer's. Running this file as a script rewrites it."""

from pathlib import Path

from strop import _compiler

PAGE = Path(__file__).resolve().parents[2] / "docs" / "operators.md"
HEADING = "| Operators | Notes |\n|---|---|\n"


def current_page():
    """The table is the last thing on the page. Operators with the same note share a row."""
    by_note = {}
    for name, note in sorted(_compiler.operator_notes().items()):
        by_note.setdefault(note, []).append(f"`{name}`")
    notes = sorted(by_note, key=bool)
    rows = "".join(f"| {', '.join(by_note[note])} | {note} |\n" for note in notes)
    return PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + HEADING + rows


def test_the_manual_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "run: python tests/import/test_manual.py"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
