"""Inputs that several routes take: a person in the path, and files in the body."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request
from fastapi.concurrency import run_in_threadpool

from earedge.detection.frame_buffer import FrameBuffer
from earedge.errors import EarEdgeError
from earedge.gallery.names import normalize_name
from earedge.media.images import decode_frame_buffer
from earedge.web.app_context import AppContext, AppContextDependency
from earedge.web.people.edits import PersonSelector
from earedge.web.routes.upload_formats import parse_files

UPLOAD_LABEL = "the picture"  # in messages for the web UI


def build_body_schema(*field_names: str) -> dict[str, Any]:
    """Return the OpenAPI description of a body with one file in each field."""
    file_schema = {"type": "string", "format": "binary"}
    schemas: dict[str, Any] = {"application/octet-stream": file_schema} if len(field_names) == 1 else {}
    for media_type, schema in (
        ("multipart/form-data", file_schema),
        ("application/json", file_schema | {"format": "byte"}),
    ):
        properties = dict.fromkeys(field_names, schema)
        schemas[media_type] = {"type": "object", "properties": properties, "required": [*field_names]}
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}


FILE_BODY_SCHEMA = build_body_schema("file")


def decode_upload(content: bytes, label: str = UPLOAD_LABEL) -> FrameBuffer:
    return decode_frame_buffer(io.BytesIO(content), label)


async def _parse_selector(
    name: Annotated[str, Path(description="Percent-encoded UTF-8, slashes too.")],
    by: Annotated[
        Literal["name", "id"], Query(description="With `id`, the path has a `person_id`.")
    ] = "name",
) -> PersonSelector:
    return PersonSelector(normalize_name(unquote(name, errors="surrogateescape")), is_id=by == "id")


@asynccontextmanager
async def receive_files(request: Request, context: AppContext) -> AsyncIterator[list[bytes]]:
    """Yield the files in the body. They count towards the limit on uploads until the block ends."""
    reader, content_type = context.upload_reader, request.headers.get("content-type", "")
    with reader.open_buffer() as buffer:
        yield await run_in_threadpool(parse_files, await reader.read_body(request, buffer), content_type)


async def _read_files(request: Request, context: AppContextDependency) -> AsyncIterator[list[bytes]]:
    async with receive_files(request, context) as contents:
        yield contents


PersonInPath = Annotated[PersonSelector, Depends(_parse_selector)]
Uploads = Annotated[list[bytes], Depends(_read_files)]


async def require_one_file(contents: Uploads) -> bytes:
    if len(contents) != 1:
        raise EarEdgeError(
            f"expected one file, as the body or in the field `file` or `image`, not {len(contents)}"
        )
    return contents[0]


Upload = Annotated[bytes, Depends(require_one_file)]
