from pathlib import PurePath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.evaluation.bench.comparison import build_comparison_sections, shorten_paths
from earedge.evaluation.bench.report import read_report
from tests.evaluation.bench.test_report import RELEASED_REPORTS


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["/srv/runs/pi5/out/bench.json", "/srv/runs/orin/out/bench.json"], ["pi5", "orin"]),
        (["runs/pi5/a.json", "runs/orin/b.json"], ["pi5/a.json", "orin/b.json"]),
        (["runs/pi5", "runs/pi5/bench.json"], ["pi5", "pi5/bench.json"]),
        (["runs/pi5"], ["runs/pi5"]),
    ],
)
def test_shorten_paths_removes_shared_components(paths, expected):
    assert shorten_paths(paths) == [str(PurePath(path)) for path in expected]


@given(st.lists(st.from_regex(r"/?[ab](/[ab]){0,4}", fullmatch=True), min_size=1, max_size=5, unique=True))
def test_shorten_paths_keeps_paths_distinct(paths):
    assert len(set(shorten_paths(paths))) == len(paths)


def test_comparison_names_architectures_and_input_sizes_of_released_reports():
    sections = build_comparison_sections({path.stem: read_report(path) for path in RELEASED_REPORTS})
    rows = {section.heading: section.table.rows for section in sections if section.table}
    assert [row[:3] for row in rows["Detector alone"]] == [
        ["0.1.0", "yolov5s-mg-slim", "384×640"],
        ["0.2.0", "yolov5s-mg-slim", "384×640"],
    ]
    assert [row[0] for row in rows["Describer alone"]] == ["0.2.0"]
    assert "models and the timing methods differ" in sections[0].text
