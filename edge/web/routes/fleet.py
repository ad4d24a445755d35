"""The doors of a fleet, on its leader."""

from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Body

from earedge.errors import NotFoundError
from earedge.gallery.records import MAX_PEOPLE
from earedge.web.app_context import AppContext, AppContextDependency
from earedge.web.routes.responses import AsciiJsonResponse

if TYPE_CHECKING:
    from earedge.fleet.doors.supervisor import DoorSupervisor

router = APIRouter(tags=["fleet"])

PersonIds = Annotated[list[str], Body(embed=True, max_length=MAX_PEOPLE)]


@router.get("/fleet")
def get_fleet_status(context: AppContextDependency) -> AsciiJsonResponse:
    """Return this gallery's role and error and, on the leader, what is known of each door."""
    if not (member := context.get_fleet_member()):
        raise NotFoundError("this gallery is in no fleet")
    return AsciiJsonResponse(member.as_json())


@router.delete("/fleet/doors/{door}", status_code=204)
def delete_door(context: AppContextDependency, door: str) -> None:
    """Remove a decommissioned door from the list."""
    _get_supervisor(context).forget_door(door)


@router.get("/fleet/doors/{door}/offers")
def list_offers(context: AppContextDependency, door: str) -> list[dict[str, Any]]:
    """Return the people whom a connected door has and the leader lacks, or has with fewer views or more access."""
    return [
        {"name": offer.name, "is_new": offer.is_new, "photos": len(offer.entry.digests)}
        | offer.entry.details.as_json()
        for offer in _get_supervisor(context).list_offers(door)
    ]


@router.post("/fleet/doors/{door}/offers/accept", status_code=204)
def accept_offers(context: AppContextDependency, door: str, person_ids: PersonIds) -> None:
    """Add these people, as the door has them, to the leader and so to every door."""
    _get_supervisor(context).accept_offers(door, person_ids)


@router.post("/fleet/doors/{door}/offers/reject", status_code=204)
def reject_offers(context: AppContextDependency, door: str, person_ids: PersonIds) -> None:
    """Erase these people everywhere. Of a person whom the leader has, only the door's differences are erased."""
    _get_supervisor(context).reject_offers(door, person_ids)


def _get_supervisor(context: AppContext) -> "DoorSupervisor":
    from earedge.fleet.leader import Leader

    if not isinstance(member := context.get_fleet_member(), Leader):
        raise NotFoundError("this gallery leads no fleet")
    return member.doors
