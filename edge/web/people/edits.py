"""Addressing a person by name or by id, and changing them without overwriting a concurrent change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from earedge.enrollment.preconditions import (
    ConflictError,
    PersonPrecondition,
    check_unchanged,
    normalize_changes,
)
from earedge.enrollment.session import Enrolment
from earedge.errors import NotFoundError
from earedge.gallery.gallery import Gallery
from earedge.gallery.names import find_enrolled_spelling, normalize_name


@dataclass(frozen=True)
class PersonSelector:
    value: str  # a normalized name, or a `person_id`
    is_id: bool = False

    def resolve_name(self, gallery: Gallery, *, follows_merge: bool = False) -> str:
        """Return the person's current name.

        The id of a person who was merged selects the other one only with `follows_merge`, so that a write
        never reaches someone whom the caller has not seen.
        """
        if not self.is_id:
            return self.value
        if (name := gallery.find_name_by_id(self.value)) is None:
            raise NotFoundError("nobody with this id is enrolled; they may have been erased")
        if not follows_merge and gallery.read_details([name])[name].person_id != self.value:
            raise ConflictError(f"this person was merged into {name}. Nothing was changed")
        return name


def update_person(
    gallery: Gallery, selector: PersonSelector, changes: Mapping[str, Any], expected: Mapping[str, Any]
) -> str:
    """Apply `changes` if the fields in `expected` have those values, and return the person's name.

    The keys of both are `name` and those of `Gallery.change`.
    """
    changes, expected = _normalize_fields(changes), _normalize_fields(expected)
    details = {key: value for key, value in changes.items() if key != "name"}
    if not changes:
        return selector.resolve_name(gallery)
    with gallery.begin_transaction():
        name = selector.resolve_name(gallery)
        if not (stored := gallery.read_details([name]).get(name)):
            raise NotFoundError(f"nobody named {name} is in {gallery.path}")
        stored_fields = {key: name if key == "name" else getattr(stored, key) for key in expected}
        check_unchanged(name, _normalize_fields(stored_fields), expected, changes)
        new_name: str = changes.get("name", name)
        if new_name != name:
            gallery.rename(name, new_name, **details)
        else:
            gallery.change(name, **details)
    return new_name


def begin_atomic_enrollment(
    gallery: Gallery,
    selector: PersonSelector,
    details: Mapping[str, Any],
    *,
    must_be_new: bool = False,
    force: bool = False,
) -> Enrolment:
    """Return a session that stores all of its samples or none, for the person whom `selector` selects now.

    An empty value in `details` is ignored, so that a blank form field clears nothing.
    """
    name, people = selector.resolve_name(gallery), gallery.read_details()
    if must_be_new and (spelling := find_enrolled_spelling(name, people)):
        raise ConflictError(f"{spelling} is already enrolled")
    changes = {key: details[key] for key, value in normalize_changes(details).items() if value}
    enrollment = gallery.begin_enrolment(name, force=force, **changes)
    enrollment.is_atomic, enrollment.precondition = True, PersonPrecondition(people.get(name), must_be_new)
    return enrollment


def _normalize_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    normalized = normalize_changes({key: value for key, value in fields.items() if key != "name"})
    return normalized if fields.get("name") is None else normalized | {"name": normalize_name(fields["name"])}
