"""`reports/` holds the `bench.json` of each release. Never regenerate these files."""

import json
from pathlib import Path

import msgspec
import pytest

from earedge import EarEdgeError
from earedge.evaluation.bench.report import REPORT_VERSION, read_report

RELEASED_REPORTS = sorted(Path(__file__).with_name("reports").glob("*.json"))


def flatten_json(value, path=()):
    if not isinstance(value, dict | list):
        return {(path, value)}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, child in children for leaf in flatten_json(child, (*path, key))}


@pytest.mark.parametrize("path", RELEASED_REPORTS, ids=lambda path: path.stem)
def test_read_report_keeps_every_field_of_a_released_report(path):
    stored, loaded = json.loads(path.read_bytes()), json.loads(msgspec.json.encode(read_report(path)))
    assert flatten_json(stored) <= flatten_json(loaded)


def test_read_report_rejects_a_newer_version(tmp_path):
    stored = json.loads(RELEASED_REPORTS[-1].read_bytes())
    (tmp_path / "bench.json").write_text(json.dumps(stored | {"report_version": REPORT_VERSION + 1}))
    with pytest.raises(EarEdgeError, match="newer earedge"):
        read_report(tmp_path)
