"""Events, attendance and health, and identification in one uploaded image."""

from datetime import date
from typing import Annotated, Any

import cv2
from fastapi import APIRouter, Depends, Query
from fastapi.responses import Response

from earedge.errors import NotFoundError
from earedge.events.attendance import encode_csv
from earedge.events.attendance.report import MAX_SHIFT_GAP_HOURS
from earedge.events.types import parse_time
from earedge.results import serialize_frame
from earedge.system.subprocess_call import call_in_subprocess
from earedge.web.app_context import AppContextDependency
from earedge.web.routes.inputs import FILE_BODY_SCHEMA, Upload, decode_upload
from earedge.web.routes.responses import AsciiJsonResponse

router = APIRouter(tags=["visits"])


@router.post("/recognize", openapi_extra=FILE_BODY_SCHEMA)
async def recognize_image(
    context: AppContextDependency, content: Upload, landmarks: bool = False
) -> dict[str, Any]:
    """Return a `run --json` line for the image in the body. It emits no event."""
    executor = context.executor
    ears = await executor.run_task(lambda: executor.recognizer.recognize(decode_upload(content)))
    return serialize_frame("upload", 0, 0.0, ears, landmarks=landmarks)


@router.get("/health")
def get_health(context: AppContextDependency) -> Response:
    """Return the health, each camera's state, the bundle's identity and the site calibration's status."""
    member = context.get_fleet_member()
    return AsciiJsonResponse(
        context.status.serialize_health() | {"fleet_error": member and member.get_error()}
    )


@router.get("/events")
def list_events(
    context: AppContextDependency, after: str | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100
) -> Response:
    """Return events, oldest first: the latest, or those that follow the event with the id `after`."""
    page = context.status.history.list_events(limit, after)
    return Response(b"[" + b",".join(event.encode() for event in page) + b"]", media_type="application/json")


@router.get("/visits/{visit}/crop", response_class=Response)
async def get_visit_crop(context: AppContextDependency, visit: str) -> Response:
    """Return the crop of an unidentified ear as JPEG. It expires after five minutes."""
    if (crop_bgr := context.status.history.get_crop(visit)) is None:
        raise NotFoundError("this visit has no crop, or it has expired")
    return Response(cv2.imencode(".jpg", crop_bgr)[1].tobytes(), media_type="image/jpeg")


def _compute_attendance_rows(
    context: AppContextDependency,
    since: date | None = None,
    until: date | None = None,
    shift_gap: Annotated[float | None, Query(gt=0, le=MAX_SHIFT_GAP_HOURS)] = None,
) -> list[dict[str, Any]]:
    history, log_paths = context.status.history, context.list_existing_logs()
    store, gallery = history.recorder.store, context.options.gallery
    options: dict[str, Any] = {"gallery": gallery and str(gallery), "shift_gap_hours": shift_gap}
    if store and store.path.exists():
        options["store"] = str(store.path)
    if store or not log_paths:
        options["records"] = [event.as_json() for event in history.list_unstored_events()]
    # In a subprocess, since a long report would hold the GIL and stall the video.
    days = (day and day.isoformat() for day in (since, until))
    return list(call_in_subprocess("earedge.events.attendance:attendance_as_json", log_paths, *days, options))


AttendanceRows = Annotated[list[dict[str, Any]], Depends(_compute_attendance_rows)]


@router.get("/attendance")
def get_attendance(context: AppContextDependency, rows: AttendanceRows) -> Response:
    """Return the rows of `earedge attendance --json`, and what limits them.

    `missing_logs` do not exist, and so were not read. Without a log, the records begin on `first_day`.
    """
    store, log_paths = context.status.history.recorder.store, context.list_existing_logs()
    first_event = next(store.iterate_events(), None) if store and not log_paths else None
    limits = {
        "from_logs": bool(log_paths or store),
        "missing_logs": [str(log) for log in context.options.event_log if str(log) not in log_paths],
        "first_day": first_event and parse_time(first_event.time).astimezone().date().isoformat(),
    }
    return AsciiJsonResponse(limits | {"days": rows})


@router.get("/attendance.csv", response_class=Response)
def get_attendance_csv(rows: AttendanceRows) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="attendance.csv"'}
    return Response(encode_csv(rows), media_type="text/csv", headers=headers)
