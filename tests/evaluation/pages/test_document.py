import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from earedge.evaluation.pages.charts import Axis, BarChart, LineChart
from earedge.evaluation.pages.document import Section, Table, render_html, render_markdown, split_words

MARKUP_NAME = '=cmd|<b>Zoë/+#"*[x](y)*'


def render_svg(chart):
    page = render_html("", [Section("", charts=[chart])])
    return ElementTree.fromstring(re.search("<svg.*</svg>", page, re.DOTALL)[0])


def test_render_html_escapes_user_text():
    lines = LineChart(MARKUP_NAME, {MARKUP_NAME: [(0, 1)], "b": []}, Axis(MARKUP_NAME), Axis(MARKUP_NAME))
    bars = BarChart(MARKUP_NAME, {MARKUP_NAME: [1]}, MARKUP_NAME, [MARKUP_NAME])
    page = render_html(
        MARKUP_NAME, [Section(MARKUP_NAME, MARKUP_NAME, Table([MARKUP_NAME], [[MARKUP_NAME]]), [lines, bars])]
    )
    assert "<b>" not in page and "&lt;b&gt;Zoë" in page
    assert render_svg(lines).get("aria-label") == MARKUP_NAME
    assert not re.search(r"src=|href=|<script|url\(", page)


def test_render_markdown_escapes_user_text():
    markdown = render_markdown("t", [Section("h", table=Table(["a", "b"], [[MARKUP_NAME, "two\nlines"]]))])
    html = MarkdownIt().enable("table").render(markdown)
    cells = ElementTree.fromstring(f"<x>{html}</x>").iter("td")
    assert [cell.text for cell in cells] == [MARKUP_NAME, "two lines"]


def test_log_axis_spaces_decades_evenly_and_clamps_zero():
    chart = LineChart("", {"a": [(0, 0), (0.1, 0), (1, 1), (10, 2)]}, Axis("", log=True), Axis(""))
    xs = [float(point.split(",")[0]) for point in render_svg(chart).find("polyline").get("points").split()]
    assert xs[0] == xs[1] and xs[2] - xs[1] == pytest.approx(xs[3] - xs[2]) and xs[3] > xs[2]


def test_stacked_bars_are_adjacent_and_proportional():
    first, second = render_svg(BarChart("", {"a": [1, 3]}, "ms", ["p", "q"])).findall("rect")
    assert float(second.get("width")) == pytest.approx(3 * float(first.get("width")), abs=0.3)
    assert float(second.get("x")) == pytest.approx(float(first.get("x")) + float(first.get("width")), abs=0.2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("yolov5s-mg 67.3–88.2", [["yolov5s-mg"], ["67.3–88.2"]]),
        ("2027-01-07T10:30:00+00:00", [["2027-01-07T10:30:00+00:00"]]),
        ("runs/2027-01-07/pi5-warm_start.json", [["runs/", "2027-01-07/", "pi5-", "warm_", "start.json"]]),
    ],
)
def test_split_words_splits_only_long_compounds_and_never_a_number(text, expected):
    assert split_words(text) == expected


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 6)), max_size=5), st.booleans())
def test_axis_contains_every_value(values, log):
    scale = Axis("", log=log).fit(values)
    assert 2 <= len(scale.ticks) <= 17
    for value in values:
        assert 0 <= scale.normalize(value) <= 1
        assert (log and value <= 0) or scale.low - 1e-6 <= value <= scale.high + 1e-6
