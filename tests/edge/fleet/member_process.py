"""A member in its own process, so that a test can kill it."""

import logging
import time
from contextlib import suppress

from earedge import EarEdgeError, Gallery
from earedge.events.erasure import ErasureWatcher
from earedge.events.gallery_index import GalleryIndex
from earedge.fleet.follower import Follower
from earedge.fleet.leader import Leader
from earedge.gallery.template_cache import TemplateCache
from tests.edge.fleet.harness import CONFIG
from tests.edge.gallery.synthetic_samples import EXTRACTOR


def run_member(gallery_path, url, key_file, leads):
    """Run until killed. A leader accepts every offer, as its manager would after a loss of data."""
    logging.basicConfig(format=f"%(asctime)s {gallery_path.parent.name}: %(message)s")
    TemplateCache.extractor, gallery = EXTRACTOR, Gallery(gallery_path)
    member = (Leader if leads else Follower)(gallery, url, key_file, config=CONFIG)
    with member, ErasureWatcher(GalleryIndex(gallery), lambda _: None):
        while True:
            time.sleep(0.2)
            for door in member.as_json().get("doors", ()):
                with suppress(EarEdgeError):
                    if door["online"] and door["offer_count"]:
                        offers = member.doors.list_offers(door["id"])
                        member.doors.accept_offers(
                            door["id"], [one.entry.details.person_id for one in offers]
                        )
