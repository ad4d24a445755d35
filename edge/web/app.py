"""The HTTP API and the web UI, as one ASGI app."""

from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from fastapi.security import HTTPBearer
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from earedge.enrollment.preconditions import ConflictError
from earedge.errors import EarEdgeError, NotFoundError
from earedge.gallery.membership import FollowerError
from earedge.media.image_limits import ImageTooLargeError
from earedge.web.app_context import AppContext
from earedge.web.middleware import AuthMiddleware
from earedge.web.routes import cameras, claims, enrollments, fleet, people, preview, verification, visits
from earedge.web.routes.responses import AsciiJsonResponse

PAGE_DIRECTORY = Path(__file__).with_name("page")
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
ERROR_STATUS_CODES = (
    (NotFoundError, 404),
    (FollowerError, 409),
    (ConflictError, 409),
    (ImageTooLargeError, 413),
    (EarEdgeError, 422),
    (Exception, 503),
)


def create_app(context: AppContext, tls_port: int | None) -> ASGIApp:
    """Return the app. The sign-in form sends remote clients to `tls_port`."""
    # FastAPI's documentation pages load scripts from the internet.
    app = FastAPI(
        title="earedge", version=version("earedge"), docs_url=None, redoc_url=None, redirect_slashes=False
    )
    app.state.context, app.state.tls_port = context, tls_port
    app.include_router(preview.router)
    for module in (people, enrollments, visits, verification, claims, cameras, fleet):
        # HTTPBearer only documents the token in the OpenAPI schema; AuthMiddleware checks it.
        app.include_router(module.router, prefix="/api", dependencies=[Depends(HTTPBearer(auto_error=False))])
    for error_type in (EarEdgeError, OSError, MemoryError, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(error_type, _build_error_response)
    files = {
        path.name: (path.read_bytes(), MEDIA_TYPES[path.suffix])
        for path in PAGE_DIRECTORY.iterdir()
        if path.suffix in MEDIA_TYPES
    }

    @app.get("/", include_in_schema=False)
    @app.get("/page/{name}", include_in_schema=False)
    async def get_page_file(name: str = "index.html") -> Response:
        if name not in files:
            raise NotFoundError("no such file")
        content, media_type = files[name]
        return Response(content, media_type=media_type)

    return AuthMiddleware(app, context.authenticator, context.options.frame_origin)


async def _build_error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        detail = "; ".join(f"{item['loc'][-1]}: {item['msg']}" for item in error.errors())
        status_code = 422 if request.url.path.startswith("/api/") else 400
    else:
        detail = str(error) or type(error).__name__
        status_code = next(code for error_type, code in ERROR_STATUS_CODES if isinstance(error, error_type))
    return AsciiJsonResponse({"detail": detail}, status_code)
