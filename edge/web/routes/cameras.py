"""Each camera's zone, minimum ear size, rotation and access rules."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from earedge.errors import NotFoundError
from earedge.tracking.zone import MAX_CORNERS
from earedge.web.app_context import AppContextDependency
from earedge.web.routes.responses import AsciiJsonResponse

MAX_RULE_COUNT = 100

router = APIRouter(prefix="/cameras", tags=["cameras"], default_response_class=AsciiJsonResponse)

NonEmptyTexts = Annotated[list[str], Field(min_length=1)]


class RuleBody(BaseModel):
    """A rule of the option `allow`. Without `groups`, it applies to everyone."""

    model_config = ConfigDict(extra="forbid")
    groups: NonEmptyTexts | None = None
    days: NonEmptyTexts | str = "mon-sun"
    hours: str = "00:00-24:00"


class SettingsBody(BaseModel):
    """An omitted setting stays, and null restores its default."""

    model_config = ConfigDict(extra="forbid")
    zone: Annotated[list[tuple[float, float]], Field(min_length=2, max_length=MAX_CORNERS)] | None = None
    min_ear: Annotated[float, Field(strict=True)] | None = None
    rotate: Literal[0, 90, 180, 270] | None = None
    allow: Annotated[list[RuleBody], Field(max_length=MAX_RULE_COUNT)] | None = None

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, exclude={"expected"})


class ChangeBody(SettingsBody):
    """`expected` has settings as they were read. If one has changed since, the status is 409."""

    expected: SettingsBody = SettingsBody()


@router.get("")
def list_cameras(context: AppContextDependency) -> list[dict[str, Any]]:
    """Return each camera's settings. `fixed` lists those that the config file or a flag sets."""
    return [context.status.setup.serialize_camera(camera.name) for camera in context.status.cameras]


@router.patch("/{number}")
def update_camera(context: AppContextDependency, number: int, body: ChangeBody) -> dict[str, Any]:
    """Save the settings, all or nothing. They apply from the next frame."""
    cameras, setup = context.status.cameras, context.status.setup
    if not 0 <= number < len(cameras):
        raise NotFoundError(f"there is no camera {number}")
    setup.update_camera(cameras[number].name, body.as_json(), body.expected.as_json())
    return setup.serialize_camera(cameras[number].name)
