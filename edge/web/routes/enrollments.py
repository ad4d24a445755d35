"""Step-by-step enrollment, from uploads or a running camera. Nothing is stored before `finish`."""

from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from earedge.errors import EarEdgeError, NotFoundError
from earedge.gallery.gallery import Gallery
from earedge.gallery.names import normalize_name
from earedge.web.app_context import AppContextDependency
from earedge.web.people.edits import PersonSelector, begin_atomic_enrollment
from earedge.web.people.session import WebSession
from earedge.web.routes.inputs import FILE_BODY_SCHEMA, receive_files, require_one_file

router = APIRouter(prefix="/enrolments", tags=["enrollment"])


class EnrollmentRequest(BaseModel):
    """If `groups` or `until` is omitted or empty, an enrolled person keeps theirs."""

    model_config = ConfigDict(extra="forbid")
    name: str | None = None
    person_id: str | None = Field(None, description="In place of `name`, to add samples to that person.")
    new: bool = Field(False, description="Fail with 409 if `name` is enrolled, now or at `finish`.")
    consent: str = Field("", description="Records that the person agreed. Required unless they have a note.")
    groups: list[str] = []
    until: date | None = None


class FinishRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    samples: list[str] | None = Field(None, description="The reviewed ids. Any difference gives 409.")
    name: str | None = Field(None, description="Another name for a `new` person, whose first one was taken.")


@router.post("", status_code=201)
async def begin_enrollment(context: AppContextDependency, request: EnrollmentRequest) -> dict[str, Any]:
    if (request.name is None) == (request.person_id is None):
        raise EarEdgeError("expected either `name` or `person_id`")
    value = normalize_name(request.name or "") if request.person_id is None else request.person_id
    selector = PersonSelector(value, is_id=request.person_id is not None)
    details = request.model_dump(include={"consent", "groups", "until"})

    def begin_session(gallery: Gallery) -> WebSession:
        enrollment = begin_atomic_enrollment(gallery, selector, details, must_be_new=request.new)
        stored = enrollment.precondition and enrollment.precondition.details
        if not ("consent" in enrollment.details or (stored and stored.consent)):
            raise EarEdgeError("`consent` is required: a note that the person agreed")
        return context.sessions.begin_session(enrollment)

    return (await context.executor.run_with_gallery(begin_session)).as_json()


@router.get("/{key}")
async def get_progress(context: AppContextDependency, key: str) -> dict[str, Any]:
    """Return the samples, the missing angles, and the pose, guidance and rejection of the camera's latest frame."""
    return context.sessions.get_session(key).as_json()


@router.get("/{key}/samples/{sample}", response_class=Response)
async def get_pending_crop(context: AppContextDependency, key: str, sample: str) -> Response:
    """Return the crop that `finish` would store, as PNG."""
    return Response(context.sessions.get_session(key).get_sample(sample).crop_png, media_type="image/png")


@router.get("/{key}/samples/{sample}/head", response_class=Response)
def get_pending_head(context: AppContextDependency, key: str, sample: str) -> Response:
    """Return the head around the sample's ear as PNG, to confirm whose it is. It is never stored."""
    return Response(context.sessions.get_session(key).encode_head(sample), media_type="image/png")


@router.delete("/{key}/samples/{sample}")
async def remove_pending_sample(context: AppContextDependency, key: str, sample: str) -> dict[str, Any]:
    """Remove a sample. It also stops capturing."""
    session = context.sessions.get_session(key)
    await context.executor.run_task(session.remove_sample, sample)
    return session.as_json()


@router.post("/{key}/files", openapi_extra=FILE_BODY_SCHEMA)
async def add_file(
    context: AppContextDependency,
    request: Request,
    key: str,
    label: Annotated[str, Query(max_length=300)] = "the file",
) -> dict[str, Any]:
    """Add the image or video in the body."""
    session = context.sessions.get_session(key)
    with session.track_upload():
        async with receive_files(request, context) as contents:
            await context.executor.run_task(session.add_file, label, await require_one_file(contents))
    return session.as_json()


@router.put("/{key}/camera/{camera}")
async def start_capture(context: AppContextDependency, key: str, camera: int) -> dict[str, Any]:
    """Capture from the camera with this index, until both ears are complete or polling stops."""
    session, cameras = context.sessions.get_session(key), context.status.cameras
    if not 0 <= camera < len(cameras):
        raise NotFoundError("no such camera")
    zone = context.status.setup.get_options(cameras[camera].name).parse_zone("")
    await context.executor.run_task(session.start_capture, cameras[camera], zone)
    return session.as_json()


@router.delete("/{key}/camera")
async def stop_capture(context: AppContextDependency, key: str) -> dict[str, Any]:
    """Stop capturing, and keep the keyframes."""
    session = context.sessions.get_session(key)
    await context.executor.run_task(session.stop_capture)
    return session.as_json()


@router.post("/{key}/finish")
async def finish_enrollment(
    context: AppContextDependency, key: str, request: FinishRequest | None = None, force: bool = False
) -> dict[str, Any]:
    """Store every sample, or none if there are `rejected_samples`. `force` accepts those that may be another's.

    It fails with 409 during an upload. A repeated call returns the result of the successful one.
    """
    name, sample_ids = (request.name, request.samples) if request else (None, None)

    def store_samples(gallery: Gallery) -> dict[str, Any]:
        session = context.sessions.get_session(key, may_be_finished=True)
        return session.store_samples(gallery, force=force, name=name, sample_ids=sample_ids)

    return await context.executor.run_with_gallery(store_samples)


@router.delete("/{key}", status_code=204)
async def cancel_enrollment(context: AppContextDependency, key: str) -> None:
    context.sessions.discard_session(key)
