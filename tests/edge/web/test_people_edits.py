"""Enrollments and edits that overlap with other changes. The tests share a server, and each has its own person."""

import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest

from earedge import Gallery
from tests.edge.web.conftest import run_server
from tests.edge.web.images import encode_jpeg
from tests.programs import wait_until
from tests.synthetic import STRANGER


@pytest.fixture(scope="module")
def api(enrolled_gallery, tmp_path_factory):
    with run_server(enrolled_gallery, tmp_path_factory.mktemp("edits")) as client:
        yield client


def begin_enrollment(api, images, **body):
    """Return the path of a new session with one file for each (person, shot) of `images`."""
    path = f"/api/enrolments/{api.post('/api/enrolments', json={'consent': 'signed'} | body).json()['id']}"
    for person, shot in images:
        api.post(f"{path}/files?label={person}-{shot}.jpg", content=encode_jpeg(person, shot))
    return path


def enroll_person(api, person, **body):
    """Return the path by id of a newly enrolled person."""
    person_id = api.post(f"{begin_enrollment(api, [(person, 0)], **body)}/finish").json()["person_id"]
    return f"/api/people/{person_id}?by=id"


def test_finish_stores_nothing_until_rejected_sample_is_removed(api):
    path = begin_enrollment(api, [(5, 0), (5, 1), (5, 1), (STRANGER, 0)], name="Dune", new=True)
    progress = api.get(path).json()
    assert [(item["label"], item["code"]) for item in progress["rejections"]] == [("5-1.jpg", "repeat")]
    *kept_ids, stranger_id = ids = [sample["id"] for sample in progress["samples"]]
    crops = [api.get(f"{path}/samples/{sample_id}").content for sample_id in kept_ids]
    assert api.get(f"{path}/samples/{stranger_id}/head").content.startswith(b"\x89PNG")

    refusal = api.post(f"{path}/finish", json={"samples": ids}).json()
    assert [(item["id"], item["code"]) for item in refusal["rejected_samples"]] == [
        (stranger_id, "someone_else")
    ]
    assert (refusal["added"], api.get("/api/people/Dune").status_code) == (0, 404)

    assert [api.delete(f"{path}/samples/{stranger_id}").status_code for _ in range(2)] == [200, 404]
    assert api.post(f"{path}/finish", json={"samples": ids}).status_code == 409
    result, repeated_result = (
        api.post(f"{path}/finish", json={"samples": kept_ids}).json() for _ in range(2)
    )
    assert result["added"] == 2 and repeated_result == result
    assert [sample.crop_png for sample in Gallery(api.office.options.gallery).show("Dune")[1]] == crops

    # An image of another name is not overridden by `force`, and the other route is as atomic.
    path = begin_enrollment(api, [(5, 0), (5, 2)], name="Twin")
    assert api.post(f"{path}/finish?force=true").json()["rejected_samples"][0]["code"] == "other_name"
    files = [("file", encode_jpeg(*image)) for image in ((5, 2), (STRANGER, 0))]
    assert api.post("/api/people/Dune/photos", files=files).json()["code"] == "someone_else"
    assert (api.get("/api/people/Twin").status_code, api.get("/api/people/Dune").json()["usable"]) == (404, 2)


def test_finish_fails_during_upload_and_keeps_its_file(api):
    path, content, may_continue = (
        begin_enrollment(api, [(6, 0)], name="Slow"),
        encode_jpeg(6, 1),
        threading.Event(),
    )

    def generate_chunks():
        yield content[:100]
        may_continue.wait(60)
        yield content[100:]

    with ThreadPoolExecutor(1) as pool:
        pool.submit(api.post, f"{path}/files", content=generate_chunks())
        # The empty list of samples keeps an early call from storing anything.
        wait_until(lambda: "being uploaded" in api.post(f"{path}/finish", json={"samples": []}).text)
        assert api.post(f"{path}/finish").status_code == 409
        may_continue.set()
    assert api.post(f"{path}/finish").json()["added"] == 2


def test_enrollment_under_existing_name_clears_no_detail(api):
    pending_path = begin_enrollment(api, [(9, 0)], name="mixed o'neill", new=True, groups=["visitors"])
    person_path = enroll_person(api, 8, name="Mixed O’Neill", groups=["staff"], until="2030-01-31")  # noqa: RUF001
    name = api.get(person_path).json()["name"]
    for spelling in (name.replace(" ", "  "), "MIXED O'NEILL", f" {name}\u200b"):
        response = api.post("/api/enrolments", json={"name": spelling, "new": True, "consent": "signed"})
        assert (response.status_code, response.json()["detail"]) == (409, f"{name} is already enrolled")
    assert api.post(f"{pending_path}/finish").status_code == 409
    assert api.post(f"{pending_path}/finish", json={"name": "Another"}).json()["added"] == 1

    path = begin_enrollment(api, [(8, 1)], name=name.replace(" ", "  "), groups=[], until=None)
    assert api.post(f"{path}/finish?force=true").json()["usable"] == 2
    path = begin_enrollment(api, [(8, 2)], name=name, until="2031-01-01")
    api.patch(person_path, json={"until": "2029-01-01"})
    assert api.post(f"{path}/finish?force=true").status_code == 409
    person = api.get(person_path).json()
    assert (person["groups"], person["until"], person["usable"]) == (["staff"], "2029-01-01", 2)


def test_enrollment_follows_rename_and_does_not_revive_erased_person(api):
    person_path = enroll_person(api, 10, name="Before")
    person_id = api.get(person_path).json()["person_id"]
    first, second = (begin_enrollment(api, [(10, shot)], person_id=person_id, consent="") for shot in (1, 2))
    api.patch(person_path, json={"name": ".."})
    assert api.post(f"{first}/finish?force=true").json()["name"] == ".."
    person = api.get(person_path).json()
    assert (person["usable"], person["consent"]) == (2, "signed")
    assert api.delete(person_path).json()["erased"] == ".."
    assert api.post(f"{second}/finish?force=true").status_code in (404, 409)  # 404 once erasure has ended it
    assert {"Before", ".."}.isdisjoint(person["name"] for person in api.get("/api/people").json())


def test_update_fails_if_an_expected_field_has_changed(api):
    path = "/api/people/Amber"
    api.patch(path, json={"until": "2030-01-31", "groups": ["staff"]})
    stale = api.patch(path, json={"name": "Ambra", "until": None, "expected": {"until": None}})
    assert stale.status_code == 409 and "`until`" in stale.json()["detail"]
    update = {"groups": ["Lab"], "expected": {"groups": ["Staff "], "name": " Amber"}}
    assert [api.patch(path, json=update).status_code for _ in range(2)] == [
        200,
        200,
    ]  # a retry is no conflict
    person = api.get(path).json()
    assert (person["groups"], person["until"]) == (["lab"], "2030-01-31")


def test_id_of_merged_person_reads_the_other_and_changes_nobody(api):
    path = enroll_person(api, 11, name="Duplicate")
    Gallery(api.office.options.gallery).merge("Duplicate", "Blue", force=True)
    assert api.get(path).json()["name"] == "Blue"
    assert [api.patch(path, json={"groups": ["x"]}).status_code, api.delete(path).status_code] == [409, 409]


def test_search_follows_changes_and_filters_by_device_date(api, monkeypatch):
    def search_names(query):
        return [person["name"] for person in api.get(f"/api/search/people?{query}").json()["people"]]

    gallery = Gallery(api.office.options.gallery)
    assert search_names("q=cor") == ["Coral"]
    gallery.rename("Coral", "Søren", until=date.today() - timedelta(2))
    assert (search_names("q=cor"), search_names("q=soren&filter=expired")) == ([], ["Søren"])
    for sample in gallery.show("Søren")[1][1:]:
        gallery.remove_view("Søren", sample.number)
    assert search_names("q=soren&filter=weak") == ["Søren"]
    assert api.get("/api/people").text == json.dumps([person.as_json() for person in gallery.list()])

    monkeypatch.setattr("earedge.access.clock.MIN_TIMESTAMP", math.inf)
    result = api.get("/api/search/people?q=soren").json()
    assert (result["today"], result["people"][0]["expired"]) == (None, None)
