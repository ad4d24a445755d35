import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from earedge import Recognizer, enrol
from tests.synthetic import PEOPLE, draw_image

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# These run first, in this order, so that no worker is left with a long file at the end. Files that mostly wait for
# a server alternate with files that compute.
LONG_TEST_PATHS = (
    "tests/cli/test_export.py",
    "tests/cli/run/page/",
    "tests/cli/test_evaluate.py",
    "tests/export/",
    "tests/cli/run/test_cameras.py",
    "tests/test_",
    "tests/cli/run/test_mqtt.py",
    "tests/training/",
    "tests/cli/run/test_fleet.py",
    "tests/evaluation/",
    "tests/cli/",
    "tests/datasets/",
    "tests/edge/gallery/",
    "tests/edge/media/",
    "tests/edge/",
)
SINGLE_WORKER_DIRECTORY = "tests/cli/run/page/"  # its files share a browser and a service

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    def get_rank(item):
        ranks = (rank for rank, path in enumerate(LONG_TEST_PATHS) if item.nodeid.startswith(path))
        return next(ranks, len(LONG_TEST_PATHS))

    items.sort(key=get_rank)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            is_grouped = nodeid.startswith(SINGLE_WORKER_DIRECTORY)
            return SINGLE_WORKER_DIRECTORY if is_grouped else super()._split_scope(nodeid)

    return Scheduling(config, log) if config.getoption("dist") == "loadfile" else None


@pytest.fixture(scope="session", autouse=True)
def isolated_directories(tmp_path_factory, pytestconfig):
    """Isolate the tests from the developer's gallery, caches and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("EAREDGE_")]:
            patch.delenv(name)
        for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        # The workers of one run share the backends' timings and the compiled models.
        base_directory = tmp_path_factory.getbasetemp()
        run_directory = base_directory.parent if hasattr(pytestconfig, "workerinput") else base_directory
        (run_directory / "cache").mkdir(exist_ok=True)
        patch.setenv("XDG_CACHE_HOME", str(run_directory / "cache"))
        yield


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real ear images in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def enrolled_gallery(tmp_path_factory, isolated_directories):
    """Synthetic people 1, 2 and 3 as Amber, Blue and Coral. Copy it before changing it."""
    path = tmp_path_factory.mktemp("enrolled") / "gallery.db"
    recognizer = Recognizer(gallery=path)
    for name, person in PEOPLE.items():
        enrol(recognizer, name, [(str(shot), draw_image(person, shot)) for shot in range(3)])
    return path


@pytest.fixture
def few_check_frames(monkeypatch):
    """Shorten the parity checks of an export in this process, for a test that is not about their accuracy."""
    monkeypatch.setattr("earedge.export.parity.frames.SYNTHETIC_FRAME_COUNT", 4)


@pytest.fixture
def browser(tmp_path_factory):
    from tests.browser import open_browser  # imported here, as a board's test environment has no selenium

    with open_browser(tmp_path_factory.mktemp("browser")) as driver:
        yield driver
        assert driver.get_script_errors() == []


@pytest.fixture
def recognizer(enrolled_gallery, tmp_path):
    return Recognizer(gallery=shutil.copy(enrolled_gallery, tmp_path / "gallery.db"))
