"""The server's CPU time for each request of the People screens: `python -m benchmarks.people_screens [PEOPLE]`."""

import secrets
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import httpx2

from benchmarks.gallery_size import create_session, fill_gallery, write_images
from earedge import Office, Recognizer


def measure_requests(client: httpx2.Client, image: bytes) -> None:
    def send_request(title: str, method: str, path: str, **options: Any) -> Any:
        start_s = time.process_time()
        response = client.request(method, f"api/{path}", **options).raise_for_status()
        print(
            f"{title}: {1000 * (time.process_time() - start_s):.0f} ms, {len(response.content) / 1000:.0f} kB"
        )
        return response.json()

    person_id = send_request("first list", "GET", "search/people")["people"][0]["person_id"]
    send_request("list", "GET", "search/people")
    send_request("search", "GET", "search/people?q=person 77&filter=weak")
    send_request("open a person", "GET", f"people/{person_id}?by=id")
    send_request("groups", "GET", "groups")
    send_request(
        "edit", "PATCH", f"people/{person_id}?by=id", json={"groups": ["staff"], "expected": {"groups": []}}
    )
    send_request("list after the edit", "GET", "search/people")
    body = {"name": "one more", "new": True, "consent": "signed"}
    path = f"enrolments/{send_request('begin an enrollment', 'POST', 'enrolments', json=body)['id']}"
    client.post(f"api/{path}/files", content=image)
    send_request("save", "POST", f"{path}/finish")
    send_request("list after the save", "GET", "search/people")


def measure_gallery(gallery_path: Path, image: bytes) -> None:
    token = secrets.token_hex()
    office = Office(gallery=gallery_path, preview_port=0, admin_token=token)
    (thread := threading.Thread(target=office.run)).start()
    try:
        while not office.preview_url and thread.is_alive():
            time.sleep(0.1)
        headers = {"Authorization": f"Bearer {token}"}
        with httpx2.Client(
            base_url=office.preview_url, headers=headers, trust_env=False, timeout=600
        ) as client:
            measure_requests(client, image)
    finally:
        office.stop()
        thread.join()


def main(person_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        images, recognizer = write_images(Path(directory)), Recognizer(gallery=Path(directory, "gallery.db"))
        fill_gallery(recognizer, person_count, create_session(recognizer, images))
        measure_gallery(recognizer.gallery.path, images[0].read_bytes())


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
