"""Monitoring a run: its status, frames, health and metrics."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.responses import PlainTextResponse, Response

from earedge.errors import NotFoundError
from earedge.web.app_context import AppContextDependency
from earedge.web.authentication import is_secure_request
from earedge.web.preview_renderer import MAX_PREVIEW_SIZE_PX
from earedge.web.routes.responses import AsciiJsonResponse

router = APIRouter(tags=["preview"])


@router.get("/healthz", response_class=PlainTextResponse)
async def check_health(context: AppContextDependency) -> Response:
    """Return 200 if every camera delivers frames and somebody can be identified, or else 503 with the cause."""
    error = context.status.get_health_error()
    return PlainTextResponse(f"{error or 'ok'}\n", 503 if error else 200)


@router.get("/page/access/here", include_in_schema=False)
async def get_sign_in_options(request: Request, context: AppContextDependency) -> dict[str, Any]:
    """Return what the sign-in form needs before it sends a token."""
    return {
        "is_open": context.authenticator.allows_anonymous_viewing,
        "has_viewers": bool(context.options.preview_token),
        "can_manage": context.authenticator.can_manage,
        "tls_port": None if is_secure_request(request) else request.app.state.tls_port,
    }


@router.get("/status.json")
def get_status(request: Request, context: AppContextDependency) -> Response:
    """Return each camera's state, placement and last visit, and the latest events."""
    member = context.get_fleet_member()
    roles = {
        "right": request.state.role.name.lower(),
        "fleet": member and ("leader" if member.leads else "door"),
        "fleet_error": member and member.get_error(),
        "incomplete_doors": member.list_incomplete_doors() if member else [],
    }
    return AsciiJsonResponse(context.status.serialize_status() | roles)


@router.get("/visits.json")
def list_visits(context: AppContextDependency) -> Response:
    """Return the latest visits, newest first, each with its decision and reason."""
    return AsciiJsonResponse(context.status.history.list_visits(by_time=not context.status.cameras))


@router.get("/frame.jpg", response_class=Response)
def get_frame(
    context: AppContextDependency,
    camera: int = 0,
    size: Annotated[int, Query(ge=64, le=MAX_PREVIEW_SIZE_PX)] = MAX_PREVIEW_SIZE_PX,
) -> Response:
    """Return a camera's latest annotated frame, with at most `size` pixels on its long side."""
    if not (jpeg := context.preview.render_jpeg(camera, size)):
        raise NotFoundError("this camera has no picture")
    return Response(jpeg, media_type="image/jpeg")


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(context: AppContextDependency) -> Response:
    """Return the Prometheus metrics."""
    return Response(context.metrics.render_text(), media_type="text/plain; version=0.0.4; charset=utf-8")
