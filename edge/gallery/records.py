"""The value types of a gallery, and its size limits."""

import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, NamedTuple

import msgspec

from earedge.errors import EarEdgeError
from earedge.gallery.names import compute_name_key, normalize_card_number, normalize_name
from earedge.recognition.coverage import Coverage, Strength
from earedge.recognition.template import Template
from earedge.results import RejectionReason, Side

MAX_PEOPLE = 20_000
MAX_SAMPLES_PER_PERSON = 1000
MAX_GROUPS = 50
MAX_CARDS = 50
MAX_CONSENT_LENGTH = 1000
ACCESS_FIELDS = ("groups", "until", "cards")  # the details that decide whether a person is granted
EDITABLE_FIELDS = (*ACCESS_FIELDS, "consent")


@dataclass(frozen=True)
class Details:
    """A person's attributes. The field names are stored."""

    groups: tuple[str, ...] = ()
    until: date | None = None  # the last local date on which access is granted
    consent: str | None = None
    enrolled: date | None = None  # None for people from format 1
    person_id: str = ""  # permanent; never empty for a stored person
    cards: tuple[str, ...] = ()  # normalized, in the order in which they were given
    former_names: tuple[str, ...] = ()  # from renames and merges
    merged_ids: tuple[str, ...] = ()  # of the people who were merged into this one
    # Unix time in milliseconds of the last change of ACCESS_FIELDS. It grows even if the clock is set back.
    revision: int = 0

    @property
    def all_ids(self) -> tuple[str, ...]:
        return self.person_id, *self.merged_ids

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in msgspec.to_builtins(self).items() if key != "revision"}

    def apply_changes(self, **changes: Any) -> "Details":
        """Return a validated and normalized copy with `changes` applied."""
        if unknown_keys := changes.keys() - EDITABLE_FIELDS:
            raise EarEdgeError(
                f"unknown detail `{min(unknown_keys)}`; expected `groups`, `until`, `cards` or `consent`"
            )
        values = {key: getattr(self, key) for key in EDITABLE_FIELDS} | changes
        for key, example in (("groups", "names, such as ['staff']"), ("cards", "strings, such as ['4711']")):
            items = values[key]
            is_list = isinstance(items, Collection) and not isinstance(items, str)
            if not (is_list and all(isinstance(item, str) for item in items)):
                raise EarEdgeError(f"`{key}` must be a list of {example}, not {items!r}")
        until, consent = values["until"], values["consent"]
        if type(until) not in (date, type(None)):
            raise EarEdgeError(f"`until` must be a datetime.date or None, not {until!r}")
        if not isinstance(consent, str | None):
            raise EarEdgeError(f"`consent` must be a string or None, not {consent!r}")
        if (
            len(values["groups"]) > MAX_GROUPS
            or len(values["cards"]) > MAX_CARDS
            or len(consent or "") > MAX_CONSENT_LENGTH
        ):
            raise EarEdgeError(
                f"a person has at most {MAX_GROUPS} groups, {MAX_CARDS} cards, "
                f"and a note of {MAX_CONSENT_LENGTH} characters"
            )
        changed = replace(
            self,
            groups=tuple(sorted({normalize_group_name(group) for group in values["groups"]})),
            until=until,
            consent=" ".join((consent or "").encode(errors="replace").decode().split()) or None,
            cards=tuple(dict.fromkeys(map(normalize_card_number, values["cards"]))),
        )
        if all(getattr(changed, key) == getattr(self, key) for key in ACCESS_FIELDS):
            return changed
        return replace(changed, revision=max(self.revision + 1, time.time_ns() // 10**6))

    def absorb_history(self, name: str, other_name: str, other: "Details") -> "Details":
        """Return these details, of the person `name`, with the ids and names of `other` as former ones."""
        names = dict.fromkeys((*self.former_names, *other.former_names, other_name))
        ids = dict.fromkeys((*self.merged_ids, *other.all_ids))
        return replace(
            self,
            former_names=tuple(one for one in names if one != name),
            merged_ids=tuple(one for one in ids if one != self.person_id),
        )


class PersonIdentity(NamedTuple):
    """Everything under which one person may occur in events. The current id and name come first."""

    ids: tuple[str, ...]
    names: tuple[str, ...]

    @classmethod
    def from_details(cls, name: str, details: Details, enrolled_names: Collection[str]) -> "PersonIdentity":
        """Omit each former name that now belongs to one of `enrolled_names`, whose events must stay."""
        taken_keys = {*map(compute_name_key, enrolled_names)} if details.former_names else set()
        former_names = [one for one in details.former_names if compute_name_key(one) not in taken_keys]
        return cls(details.all_ids, (name, *former_names))


class RosterEntry(NamedTuple):
    details: Details
    digests: list[str]  # of the person's samples


Roster = dict[str, RosterEntry]  # by name


def list_sample_keys(roster: Roster) -> set[tuple[str, str]]:
    """Return the (name, digest) pair of every sample."""
    return {(name, digest) for name, entry in roster.items() for digest in entry.digests}


def normalize_group_name(text: str) -> str:
    return normalize_name(text).casefold()


def check_size_limits(sample_counts: Mapping[str, int], person_count: int | None = None) -> None:
    """Raise EarEdgeError if a sample count, by name, or `person_count` (by default, their number) is too large."""
    if (person_count or len(sample_counts)) > MAX_PEOPLE:
        raise EarEdgeError(f"a gallery holds at most {MAX_PEOPLE:,} people")
    for name, sample_count in sample_counts.items():
        if sample_count > MAX_SAMPLES_PER_PERSON:
            raise EarEdgeError(
                f"{name} would have {sample_count:,} samples; "
                f"the limit is {MAX_SAMPLES_PER_PERSON:,} per person"
            )


def check_unique_cards(details_by_name: Mapping[str, Details]) -> None:
    holders: dict[str, str] = {}
    for name, details in details_by_name.items():
        for card in details.cards:
            if (holder := holders.setdefault(card, name)) != name:
                raise EarEdgeError(f"card {card} cannot belong to both {holder} and {name}")


class Person(NamedTuple):
    """A row of `people list`. The field names are documented."""

    name: str
    photos: int  # the number of stored samples
    usable: int  # the number of samples that are matched; the others only stay stored
    fault: RejectionReason | None  # of one sample that fails the enrollment quality limits
    details: Details
    coverage: Coverage  # of the samples that pass those limits

    def as_json(self) -> dict[str, Any]:
        return (
            dict(zip(self._fields[:4], self, strict=False))
            | {"strength": self.strength, "missing_angles": self.coverage.missing_angles}
            | self.details.as_json()
        )

    @property
    def is_degraded(self) -> bool:
        """True if the person is matched only through samples that fail the enrollment quality limits."""
        return self.usable > self.coverage.sample_count

    @property
    def strength(self) -> Strength:
        return "weak" if self.is_degraded else self.coverage.strength


@dataclass(frozen=True)
class StoredSample:
    """An enrollment sample as `Gallery.show` returns it. Commands and JSON call it a view."""

    number: int  # constant while the sample is stored
    added: str | None  # the local date, in ISO format
    fault: RejectionReason | None
    crop_png: bytes = field(repr=False)
    side: Side | None = None
    is_adapted: bool = False

    def as_json(self) -> dict[str, Any]:
        return {
            "view": self.number,
            "added": self.added,
            "fault": self.fault,
            "side": self.side,
            "adapted": self.is_adapted,
        }


class SampleRecord(NamedTuple):
    """The primary data of a sample, which an import or a fleet transfers."""

    crop_png: bytes
    added: str | None
    side: Side | None = None
    is_adapted: bool = False


class UsableSample(NamedTuple):
    side: Side | None
    is_adapted: bool
    template: Template


@dataclass(frozen=True)
class DegradedTemplate:
    """The template of a crop that fails an enrollment quality limit. It is matched if its person has no other."""

    template: Template
    reason: RejectionReason


CropResult = Template | DegradedTemplate | RejectionReason


def is_occlusion(reason: RejectionReason | None) -> bool:
    """Return True if a degraded template with this `reason` lacks a part of the ear."""
    return reason not in (None, "blurred")


@dataclass(frozen=True)
class EnrollmentSample:
    digest: str  # of the source image's pixels, to detect duplicates
    crop_png: bytes = field(repr=False)
    template: Template | RejectionReason = field(repr=False)
    label: str = ""  # for messages; not stored
    side: Side | None = None  # formats 1 and 2 stored none
    added: str | None = field(default_factory=lambda: date.today().isoformat())
    is_adapted: bool = False  # added from a live visit by `adapt_samples`

    @property
    def record(self) -> SampleRecord:
        return SampleRecord(self.crop_png, self.added, self.side, self.is_adapted)


@dataclass(frozen=True)
class CropTemplateExtractor:
    """A bundle's `templates_id`, and its function from a stored crop to a template or a rejection reason."""

    id: str
    extract_template: Callable[[bytes], CropResult]


@dataclass(frozen=True)
class CalibrationBaseline:
    """The fields of the bundle's ThresholdModel under which a site was calibrated. The names are stored."""

    tail_start: float
    tail_share: float
    network_share: float
    network_slack: float


class SiteCalibration(NamedTuple):
    """The tail of the non-mated score distribution, as measured on one device's camera."""

    start: float
    scale: float
    device: int  # uuid.getnode()
    baseline: CalibrationBaseline | None = None  # release 0.2.0 and earlier stored none


SiteCalibrations = dict[str, SiteCalibration]  # by the `templates_id` that each was measured with
