import os
import sys

import pytest

from earedge.errors import EarEdgeError
from earedge.system.subprocess_call import call_in_subprocess


def test_call_in_subprocess_returns_the_result_and_ignores_stdout():
    assert call_in_subprocess("os:getppid") == os.getpid()
    assert call_in_subprocess("os:system", "printf '[1, null]'") == 0
    assert call_in_subprocess("operator:add", ["Zoë\n"], [1.5]) == ["Zoë\n", 1.5]


def test_call_in_subprocess_does_not_import_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "json.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    assert call_in_subprocess("os:getcwd") == str(tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("earedge.bundle.reader:Bundle.open", "missing.zip"), "^missing.zip: no such bundle$"),
        (("signal:raise_signal", 9), "status -9"),
        (("operator:truediv", 1, 0), "status 1. ZeroDivisionError"),
    ],
)
def test_call_in_subprocess_reports_each_failure_in_one_line(call, message):
    with pytest.raises(EarEdgeError, match=message):
        call_in_subprocess(*call)


def test_call_in_subprocess_raises_after_the_timeout():
    with pytest.raises(EarEdgeError, match="no answer"):
        call_in_subprocess("time:sleep", 600, timeout=0.2)
