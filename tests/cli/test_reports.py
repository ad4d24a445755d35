import pytest

from earedge.cli.reports import render_text
from earedge.evaluation.bench.comparison import build_comparison_sections
from earedge.evaluation.bench.report import read_report
from earedge.evaluation.pages.document import Section, Table
from tests.evaluation.bench.test_report import RELEASED_REPORTS


@pytest.mark.parametrize("width", [48, 60, 80, 120])
def test_render_text_fits_the_width_without_breaking_words(width):
    sections = build_comparison_sections({path.stem: read_report(path) for path in RELEASED_REPORTS})
    text = render_text(sections, width)
    assert all(len(line) <= width or len(line.split()) == 1 for line in text.splitlines())
    for section in sections:
        cells = [section.text, *(cell for row in section.table.rows for cell in row)] if section.table else []
        assert set(" ".join(cells).split()) <= set(text.split())


def test_render_text_prints_records_when_columns_do_not_fit():
    sections = [Section("Speed", table=Table(["Backend", "FPS", "MB"], [["onnxruntime fp32", 1234.5, 9.7]]))]
    assert render_text(sections, 20).splitlines()[2:] == ["onnxruntime fp32", "  FPS: 1234.5", "  MB: 9.7"]


def test_render_text_escapes_control_characters():
    text = render_text([Section("a", "\x1b[2J", Table(["\x1b[2J"], [["two\nlines"]]))], 80)
    assert "\x1b" not in text and r"two\nlines" in text
