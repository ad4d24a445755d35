from contextlib import closing

import pytest

from earedge.gallery.template_cache import TemplateCache
from tests.edge.fleet.harness import Fleet
from tests.edge.gallery.synthetic_samples import EXTRACTOR


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    """Its galleries derive their templates from the bytes of their crops, so that no network is loaded."""
    monkeypatch.setattr(TemplateCache, "extractor", EXTRACTOR)
    with closing(Fleet(tmp_path)) as fleet:
        yield fleet


@pytest.fixture
def office(fleet):
    """A leader that has published Amber, Blue and Coral, and is not running."""
    office = fleet.create_node("office").enroll_people("Amber", "Blue", "Coral")
    office.publish_people()
    return office
