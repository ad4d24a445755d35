"""People, their samples and their groups."""

import io
from collections import Counter
from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import Response
from pydantic import BaseModel, ConfigDict, Field

from earedge.enrollment.session import Enrolment
from earedge.errors import EarEdgeError, NotFoundError
from earedge.events.erasure import erase
from earedge.gallery.gallery import Gallery
from earedge.gallery.records import MAX_PEOPLE
from earedge.media.images import decode_image
from earedge.web.app_context import AppContext, AppContextDependency
from earedge.web.people import edits
from earedge.web.people.directory import PeopleFilter, PersonRecord, is_expired, read_person, search_entries
from earedge.web.routes.inputs import FILE_BODY_SCHEMA, UPLOAD_LABEL, PersonInPath, Uploads
from earedge.web.routes.responses import AsciiJsonResponse

MAX_QUERY_LENGTH = 200

router = APIRouter(tags=["people"])


class PersonFields(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str | None = None
    groups: list[str] = []
    cards: list[str] = []
    until: date | None = None
    consent: str | None = None


class PersonUpdate(PersonFields):
    """An omitted field is unchanged."""

    expected: PersonFields = Field(
        default_factory=PersonFields,
        description="The values that the caller last read. If one has changed since, the call fails with 409.",
    )


@router.get("/people")
async def list_people(context: AppContextDependency) -> Response:
    """Return the output of `earedge people list --json`."""
    people = sorted((entry.person for entry in await context.people.load_entries()), key=lambda one: one.name)
    return await run_in_threadpool(lambda: AsciiJsonResponse([person.as_json() for person in people]))


@router.get("/search/people")
async def search_people(
    context: AppContextDependency,
    query: Annotated[str, Query(alias="q", max_length=MAX_QUERY_LENGTH)] = "",
    people_filter: Annotated[PeopleFilter, Query(alias="filter")] = "all",
    limit: Annotated[int, Query(ge=0, le=MAX_PEOPLE)] = 50,
) -> Response:
    """Return the people whose name, groups, cards or id match every word of `q`, and each filter's count."""
    entries, today = await context.people.load_entries(), context.people.get_today()
    return await run_in_threadpool(
        lambda: AsciiJsonResponse(search_entries(entries, query, people_filter, limit, today))
    )


@router.get("/people/{name}")
async def get_person(context: AppContextDependency, person: PersonInPath) -> dict[str, Any]:
    """Return the output of `earedge people show --json`, with their row of the list, and `expired`."""
    return _describe_person(context, await context.people.load_person(person))


@router.patch("/people/{name}")
async def update_person(
    context: AppContextDependency, person: PersonInPath, update: PersonUpdate
) -> dict[str, Any]:
    """Rename a person, or replace their groups, cards, end date or consent note."""
    changes = update.model_dump(exclude_unset=True)
    expected = changes.pop("expected", {})
    record = await context.executor.run_with_gallery(
        lambda gallery: read_person(gallery, edits.update_person(gallery, person, changes, expected))
    )
    return _describe_person(context, record)


@router.delete("/people/{name}")
async def erase_person(
    context: AppContextDependency, person: PersonInPath, logs: bool = True
) -> dict[str, Any]:
    """Erase a person, or a name that is only in events, as `earedge people remove` does."""
    if not logs:  # release 0.2.0 kept the logs then, so they must not be deleted silently
        raise EarEdgeError("erasure always clears the event logs; omit `logs=false`. Nothing was erased")
    gallery, name = await context.executor.run_with_gallery(
        lambda gallery: (gallery.clone_for_thread(), person.resolve_name(gallery))
    )
    return {"erased": name, "events_cleared": await run_in_threadpool(erase, gallery, [name])}


@router.post("/people/{name}/photos", openapi_extra=FILE_BODY_SCHEMA)
async def enroll_image(
    context: AppContextDependency,
    person: PersonInPath,
    contents: Uploads,
    consent: str | None = None,
    force: bool = False,
) -> Response:
    """Enroll the images in the body. A rejection is 422 with a `code`, and stores nothing.

    `force` skips the consistency check.
    """
    if not contents:
        raise EarEdgeError("expected an image, as the body or in the field `file` or `image`")

    def enroll_contents(gallery: Gallery) -> Enrolment:
        enrollment = edits.begin_atomic_enrollment(gallery, person, {"consent": consent}, force=force)
        for number, content in enumerate(contents, 1):
            label = UPLOAD_LABEL if len(contents) == 1 else f"picture {number}"
            enrollment.add_photo(label, decode_image(io.BytesIO(content), label))
        gallery.store(enrollment)
        return enrollment

    enrollment = await context.executor.run_with_gallery(enroll_contents)
    if not enrollment.failed:
        return AsciiJsonResponse(enrollment.as_json())
    rejection = enrollment.rejections[-1]  # those of the consistency checks come last
    return AsciiJsonResponse(enrollment.as_json() | {"code": rejection.code, "detail": rejection.advice}, 422)


@router.get("/people/{name}/views/{view}", response_class=Response)
async def get_sample_crop(context: AppContextDependency, person: PersonInPath, view: int) -> Response:
    """Return the stored crop as PNG."""
    record = await context.people.load_person(person)
    for sample in record.samples:
        if sample.number == view:
            return Response(sample.crop_png, media_type="image/png")
    raise NotFoundError(f"{record.person.name} has no view {view}")


@router.delete("/people/{name}/views/{view}")
async def delete_sample(context: AppContextDependency, person: PersonInPath, view: int) -> dict[str, Any]:
    def remove_sample(gallery: Gallery) -> PersonRecord:
        gallery.remove_view(name := person.resolve_name(gallery), view)
        return read_person(gallery, name)

    return _describe_person(context, await context.executor.run_with_gallery(remove_sample))


@router.get("/groups")
async def list_groups(context: AppContextDependency) -> dict[str, int]:
    """Return the number of people in each group."""
    people = await context.executor.run_with_gallery(lambda gallery: gallery.read_details())
    return dict(sorted(Counter(group for details in people.values() for group in details.groups).items()))


def _describe_person(context: AppContext, record: PersonRecord) -> dict[str, Any]:
    person, samples = record
    return person.as_json() | {
        "expired": is_expired(person, context.people.get_today()),
        "views": [sample.as_json() for sample in samples],
    }
