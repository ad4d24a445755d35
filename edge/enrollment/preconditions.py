"""Optimistic concurrency for a person's details: a write fails if it would overwrite a change that it has not seen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from earedge.errors import EarEdgeError
from earedge.gallery.names import find_enrolled_spelling
from earedge.gallery.records import Details


class ConflictError(EarEdgeError):
    """The stored state differs from the one that a request expects. Nothing was changed."""


def normalize_changes(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `changes` as `Details.apply_changes` would store them."""
    details = Details().apply_changes(**changes)
    return {key: getattr(details, key) for key in changes}


def check_unchanged(
    name: str, stored: Mapping[str, Any], expected: Mapping[str, Any], changes: Mapping[str, Any]
) -> None:
    """Raise ConflictError unless each key of `expected` has its expected value, or already its new one."""
    if keys := [
        key for key, value in expected.items() if stored[key] not in (value, changes.get(key, value))
    ]:
        fields = ", ".join(f"`{key}`" for key in keys)
        raise ConflictError(f"{fields} of {name} changed in the meantime. Nothing was saved")


@dataclass(frozen=True)
class PersonPrecondition:
    """The person whom an enrollment session is for, as they were stored when it began."""

    details: Details | None  # None if the name was not enrolled
    must_be_new: bool = False

    def resolve_name(self, name: str, changes: Mapping[str, Any], people: Mapping[str, Details]) -> str:
        """Return the person's current name among `people`. Raise ConflictError if `changes` cannot apply."""
        if self.details:
            person_id = self.details.person_id
            if not (names := [key for key, details in people.items() if person_id in details.all_ids]):
                raise ConflictError(f"{name} is no longer enrolled. Nothing was saved")
            name = names[0]
        elif self.must_be_new and (spelling := find_enrolled_spelling(name, people)):
            raise ConflictError(f"{spelling} is already enrolled")
        if name in people:
            expected = {key: getattr(self.details or Details(), key) for key in changes}
            check_unchanged(name, vars(people[name]), expected, normalize_changes(changes))
        return name
