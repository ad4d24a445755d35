"""The access policy: which groups may enter at a camera, and when."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

from earedge.config.schema import AccessRuleOptions
from earedge.errors import UsageError
from earedge.gallery.records import Details, normalize_group_name

# These deny a claim that no visit matched. Their events are no sighting of the person.
ClaimDenialReason = Literal["mismatch", "no_ear", "unknown_card", "unknown_name"]
PolicyDenialReason = Literal["not_allowed", "outside_hours", "expired", "clock_unset", "old_bundle"]
DenialReason = Literal["too_small", "not_nearest", "no_claim", "flat", PolicyDenialReason, ClaimDenialReason]
CLAIM_DENIAL_REASONS = get_args(ClaimDenialReason)
DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MINUTES_PER_DAY = 24 * 60
_RANGE_SEPARATOR = r"\s*(?:[-–—]|\bto\b)\s*"


@dataclass(frozen=True)
class AccessRule:
    groups: frozenset[str] | None  # None: everyone
    weekdays: frozenset[int]  # on which the hours start
    start_minute: int  # minutes after midnight
    duration_minutes: int

    @classmethod
    def parse(cls, allowance: AccessRuleOptions) -> "AccessRule":
        groups = [allowance.groups] if isinstance(allowance.groups, str) else allowance.groups
        return cls(
            None if groups is None else frozenset(map(normalize_group_name, groups)),
            _parse_weekdays(allowance.days),
            *_parse_hours(allowance.hours),
        )

    def as_json(self) -> dict[str, Any]:
        """Return the canonical fields of AccessRuleOptions."""
        end_minute = (self.start_minute + self.duration_minutes) % MINUTES_PER_DAY or MINUTES_PER_DAY
        return {
            "groups": None if self.groups is None else sorted(self.groups),
            "days": [DAYS[weekday][:3] for weekday in sorted(self.weekdays)],
            "hours": "-".join(
                f"{minute // 60:02}:{minute % 60:02}" for minute in (self.start_minute, end_minute)
            ),
        }

    @property
    def is_always_active(self) -> bool:
        return len(self.weekdays) == len(DAYS) and self.duration_minutes == MINUTES_PER_DAY

    def contains_time(self, now: datetime) -> bool:
        """Return True if the local time `now` is within the rule.

        Hours that pass midnight belong to the day on which they start.
        """
        minutes_since_start = (now.hour * 60 + now.minute - self.start_minute) % MINUTES_PER_DAY
        return (
            minutes_since_start < self.duration_minutes
            and (now - timedelta(minutes=minutes_since_start)).weekday() in self.weekdays
        )


def evaluate_access(
    rules: Sequence[AccessRule] | None, person: Details, get_local_time: Callable[[], datetime | None]
) -> DenialReason | None:
    """Return the reason for denying `person`, or None. If `rules` is None, only the expiry date applies.

    `get_local_time` returns None if the clock is not set. It is called only if the result depends on it.
    """
    applicable_rules = [
        rule for rule in rules or () if rule.groups is None or rule.groups.intersection(person.groups)
    ]
    is_allowed = rules is None or bool(applicable_rules)
    has_hours = bool(applicable_rules) and not any(rule.is_always_active for rule in applicable_rules)
    if person.until or has_hours:
        if (now := get_local_time()) is None:
            return "clock_unset" if is_allowed else "not_allowed"
        if person.until and now.date() > person.until:
            return "expired"
        if has_hours and not any(rule.contains_time(now) for rule in applicable_rules):
            return "outside_hours"
    return None if is_allowed else "not_allowed"


def _parse_weekdays(text: str | list[str]) -> frozenset[int]:
    days: set[int] = set()
    for span in re.split("[,;]", text) if isinstance(text, str) else text:
        words = re.split(_RANGE_SEPARATOR, span.strip().lower())
        bounds = [
            day_index
            for word in words
            for day_index, day in enumerate(DAYS)
            if len(word) > 1 and day.startswith(word)
        ]
        if not 0 < len(words) == len(bounds) <= 2:
            raise UsageError(f'`days` is like "mon-fri" or "sat, sun", not "{span.strip()}".')
        days.update((bounds[0] + step) % 7 for step in range((bounds[-1] - bounds[0]) % 7 + 1))
    return frozenset(days)


def _parse_hours(text: str) -> tuple[int, int]:
    """Return the start and the duration, in minutes."""
    time_pattern = r"([01]?\d|2[0-3]|24(?=[:.]00))[:.]([0-5]\d)"
    if not (match := re.fullmatch(time_pattern + _RANGE_SEPARATOR + time_pattern, text.strip())):
        raise UsageError(f'`hours` is like "07:00-19:00", by the 24-hour clock, not "{text}".')
    start, end = (60 * int(match[first]) + int(match[first + 1]) for first in (1, 3))
    if start == end:
        raise UsageError(f'`hours` "{text}" could mean never or always; leave it out for the whole day.')
    return start % MINUTES_PER_DAY, (end - start) % MINUTES_PER_DAY or MINUTES_PER_DAY
