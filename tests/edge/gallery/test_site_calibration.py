import json
import shutil
import sqlite3
import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from earedge import EarEdgeError, Gallery, Recognizer
from earedge.bundle.reader import Bundle
from earedge.gallery.records import CalibrationBaseline, SiteCalibration
from earedge.gallery.site_calibration import make_calibration, merge_calibrations, resolve_calibration
from tests.edge.gallery.bundles import FORMAT_1_BUNDLE, FORMAT_2_BUNDLE

BUILTIN = Bundle.open().manifest
MODEL = replace(BUILTIN.fitted.gate, tail_start=0.2, tail_scale=0.02)
MANIFEST = replace(
    BUILTIN, fitted=replace(BUILTIN.fitted, gate=MODEL), sha256=BUILTIN.sha256 | {BUILTIN.features: "new"}
)
CURRENT, OTHER_DEVICE = MANIFEST.templates_id, uuid.getnode() + 1
OWN = make_calibration(0.26, 0.02, MANIFEST)


def make_old_calibration(shift, device=OTHER_DEVICE):
    """Return a calibration of models whose scores have another offset and scale than MANIFEST's."""
    return SiteCalibration(0.5 + shift * 0.1, 0.1, device, CalibrationBaseline(0.5, 0.002, 0.7, 0.05))


@pytest.mark.parametrize(
    ("calibrations", "expected_status", "expected_start"),
    [
        pytest.param({}, "none", 0.2, id="none"),
        pytest.param({CURRENT: OWN}, "active", 0.26, id="these models"),
        pytest.param({CURRENT: OWN._replace(start=0.1, baseline=None)}, "active", 0.1, id="no baseline"),
        pytest.param({"a": make_old_calibration(9), CURRENT: OWN}, "active", 0.26, id="measured again"),
        pytest.param({"a": make_old_calibration(2)}, "stale", 0.24, id="stricter"),
        pytest.param({"a": make_old_calibration(-2)}, "stale", 0.2, id="laxer"),
        pytest.param({"a": make_old_calibration(3), "b": make_old_calibration(1)}, "stale", 0.26, id="two"),
        pytest.param({"a": SiteCalibration(0.3, 0.1, 1)}, "stale", 0.3, id="unknown baseline, higher"),
        pytest.param({"a": SiteCalibration(0.1, 0.1, 1)}, "stale", 0.2, id="unknown baseline, lower"),
        pytest.param(
            {CURRENT: OWN._replace(baseline=replace(OWN.baseline, network_share=0.1, tail_start=0.24))},
            "stale",
            0.22,
            id="same templates, other score",
        ),
    ],
)
def test_resolve_calibration_gives_status_and_tail_start(calibrations, expected_status, expected_start):
    result = resolve_calibration(calibrations, MANIFEST)
    assert (result.status, bool(result.warning)) == (expected_status, expected_status == "stale")
    assert result.threshold_model.tail_start == pytest.approx(expected_start)


@pytest.mark.parametrize("path", [FORMAT_1_BUNDLE, FORMAT_2_BUNDLE], ids=["0.1.0", "0.2.0"])
def test_resolve_calibration_knows_baselines_of_released_bundles(path):
    released = Bundle.open(path).manifest
    model = released.fitted.gate
    calibrations = {
        released.templates_id: SiteCalibration(model.tail_start + model.tail_scale, model.tail_scale, 1)
    }
    assert resolve_calibration(calibrations, released).status == "active"
    assert resolve_calibration(calibrations, MANIFEST).threshold_model.tail_start == pytest.approx(0.22)


@pytest.mark.parametrize(
    ("stored", "imported", "expected_start"),
    [
        pytest.param({}, {"a": make_old_calibration(2)}, 0.24, id="stricter, of other models"),
        pytest.param({}, {CURRENT: OWN._replace(start=0.1)}, 0.1, id="own backup"),
        pytest.param({}, {CURRENT: OWN._replace(start=0.1, device=OTHER_DEVICE)}, 0.2, id="laxer"),
        pytest.param({CURRENT: OWN}, {CURRENT: OWN._replace(start=0.9)}, 0.26, id="stored one stays"),
        pytest.param(
            {"a": make_old_calibration(5)},
            {CURRENT: OWN._replace(device=OTHER_DEVICE)},
            0.3,
            id="laxer than the carried one",
        ),
    ],
)
def test_merge_calibrations_accepts_only_own_or_stricter(stored, imported, expected_start):
    merged = merge_calibrations(stored, imported, MANIFEST)
    assert resolve_calibration(merged, MANIFEST).threshold_model.tail_start == pytest.approx(expected_start)


@pytest.fixture
def gallery(enrolled_gallery, tmp_path):
    """A gallery whose calibration is 2 tail scales stricter than the built-in bundle."""
    gallery, model = Gallery(shutil.copy(enrolled_gallery, tmp_path)), BUILTIN.fitted.gate
    gallery.set_site_calibration((model.tail_start + 2 * model.tail_scale, model.tail_scale))
    return gallery


def test_new_models_keep_strictness_and_log_lapse_once_until_reset(gallery, caplog):
    recognizer = Recognizer(FORMAT_1_BUNDLE, gallery.path)
    statuses = [one.get_calibration_status() for one in (gallery, recognizer.gallery)]
    assert statuses == ["active", "stale"]
    carried_threshold = recognizer.matcher.threshold
    gallery.rename("Blue", "Navy")
    assert "Navy" in recognizer.matcher.names
    assert caplog.text.count("the site calibration has lapsed") == 1
    recognizer.gallery.set_site_calibration(None)
    assert gallery.get_calibration_status() == "none"
    expected_increase = 2 * recognizer.pipeline.parameters.gate.tail_scale
    assert carried_threshold - recognizer.matcher.threshold == pytest.approx(expected_increase)


def test_calibration_is_stored_in_settings_that_release_0_2_0_reads(gallery):
    with closing(sqlite3.connect(gallery.path)) as database:
        settings = {key: json.loads(value) for key, value in database.execute("SELECT * FROM settings")}
    assert len(settings["site_tails"][BUILTIN.templates_id]) == 3
    baseline = settings["site_baselines"][BUILTIN.templates_id]
    assert [*baseline] == ["tail_start", "tail_share", "network_share", "network_slack"]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE settings SET value = replace(value, '0.', '1.') WHERE key = 'site_baselines'",
        "DELETE FROM settings WHERE key = 'site_baselines'",
        "DELETE FROM settings WHERE key = 'site_baselines_checksum'",
    ],
)
def test_load_matcher_raises_for_corrupt_baseline(gallery, statement):
    with closing(sqlite3.connect(gallery.path)) as database, database:
        database.execute(statement)
    with pytest.raises(EarEdgeError, match="site calibration is corrupt"):
        gallery.load_matcher()
