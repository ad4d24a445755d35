import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.access.camera_setup import CameraSetup, apply_saved_settings
from earedge.access.policy import MINUTES_PER_DAY, AccessRule
from earedge.config.schema import AccessRuleOptions, CameraOptions, RunOptions
from earedge.config.validation import resolve_enrollment_options
from earedge.enrollment.preconditions import ConflictError
from earedge.errors import EarEdgeError
from earedge.events.database import get_store_path
from earedge.events.store import EventStore

RULE = {"groups": ["staff"], "days": ["mon"], "hours": "22:00-06:00"}


@pytest.fixture
def gallery_path(tmp_path):
    """A gallery whose camera `front` has saved settings, and whose camera `back` has none."""
    path = tmp_path / "gallery.db"
    open_setup(path, "front", "back").update_camera("front", {"allow": [RULE], "min_ear": 70}, {})
    return path


def open_setup(gallery_path, *camera_names, **options):
    return CameraSetup(RunOptions(camera=True, **options), camera_names, gallery_path)


def test_setup_is_saved_in_the_event_store(gallery_path):
    gallery_path.with_suffix(".db.setup").unlink()
    with EventStore(get_store_path(gallery_path)) as store:
        assert store.read_settings("camera/") == {"front": {"allow": [RULE], "min_ear": 70}, "back": {}}
    assert open_setup(gallery_path, "front", event_store=False).get_options("front").min_ear == 70


@pytest.mark.parametrize("options", [{"min_ear": 0}, {"cameras": {"front": CameraOptions(min_ear=0)}}])
def test_run_option_overrides_and_locks_a_saved_setting(gallery_path, options):
    setup = open_setup(gallery_path, "front", **options)
    assert (
        setup.serialize_camera("front").items()
        >= {"min_ear": 0, "fixed": ["min_ear"], "allow": [RULE]}.items()
    )
    with pytest.raises(ConflictError, match="config file"):
        setup.update_camera("front", {"min_ear": 5}, {})
    setup.update_camera("front", {"rotate": 90}, {})
    assert open_setup(gallery_path, "front").get_options("front").min_ear == 70


@pytest.mark.parametrize("store_content", [None, b"corrupt" * 1000])
def test_access_rules_survive_a_lost_event_store(gallery_path, store_content):
    get_store_path(gallery_path).unlink()
    if store_content:
        get_store_path(gallery_path).write_bytes(store_content)
    assert open_setup(gallery_path, "front").serialize_camera("front")["allow"] == [RULE]
    gallery_path.with_suffix(".db.setup").write_text("{")
    with pytest.raises(EarEdgeError, match="may have had access rules"):
        open_setup(gallery_path, "front")


def test_failed_save_changes_nothing(gallery_path):
    setup = open_setup(gallery_path, "front")
    get_store_path(gallery_path).write_bytes(b"corrupt" * 1000)
    with pytest.raises(EarEdgeError):
        setup.update_camera("front", {"allow": None}, {})
    assert setup.serialize_camera("front")["allow"] == [RULE]


def test_renamed_camera_with_a_lock_denies_everyone_until_its_rules_are_set(gallery_path):
    setup = open_setup(gallery_path, "porch", "back", on_recognized="true")
    assert (setup.get_options("porch").allow, setup.get_options("back").allow) == ([], None)
    setup.update_camera("porch", {"allow": None}, {})
    assert open_setup(gallery_path, "porch", on_recognized="true").get_options("porch").allow is None


def test_enrollment_camera_uses_the_saved_settings(gallery_path):
    options = resolve_enrollment_options([], {"rotate": None}, {"camera": True, "sources": ["front=0"]})
    assert apply_saved_settings(options, gallery_path).parse_zone("front").min_ear_px == 70


@given(
    st.frozensets(st.integers(0, 6), min_size=1),
    st.integers(0, MINUTES_PER_DAY - 1),
    st.integers(1, MINUTES_PER_DAY - 1),
)
def test_access_rule_round_trips_through_json(weekdays, start_minute, duration_minutes):
    rule = AccessRule(frozenset({"staff"}), weekdays, start_minute, duration_minutes)
    assert AccessRule.parse(AccessRuleOptions(**rule.as_json())) == rule
