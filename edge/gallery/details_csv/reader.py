"""Reading people's groups, cards and end dates from a spreadsheet's CSV file."""

import csv
import io
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from earedge.errors import EarEdgeError
from earedge.gallery.details_csv.dates import DateColumn
from earedge.gallery.names import compute_name_key, normalize_card_number
from earedge.gallery.records import ACCESS_FIELDS, Details
from earedge.system.csv_io import find_header
from earedge.system.files import read_text

MAX_FILE_BYTES = 20_000_000
MAX_REPORTED_ERRORS = 20
SPREADSHEET_DIGIT_COUNT = 15  # a spreadsheet replaces a number's further digits with zeros
COLUMN_PATTERNS = {
    "name": r"(full |employee |staff |person )?name|person",
    "first name": r"(first|given) ?name|forename",
    "last name": r"(last|family) ?name|surname",
    "groups": r"(access )?groups?( ?\d+)?",
    "cards": r"(card|badge|fob)s?( ?(numbers?|nos?|ids?))?( ?\d+)?",
    "until": r"(valid )?until|valid to|end( ?date)?|expires|(expiry|expiration)( ?date)?|last day",
}

Row = dict[str, str]  # by the keys of COLUMN_PATTERNS; the cells of repeated columns are on separate lines

logger = logging.getLogger(__name__)


def read_details_csv(path: Path, details_by_name: Mapping[str, Details]) -> dict[str, dict[str, Any]]:
    """Return the arguments of `Gallery.change` by name, or raise one EarEdgeError for all invalid rows.

    A blank cell changes nothing. `none` clears the groups or cards, and `never` the end date.
    """
    rows = _read_rows(path)
    dates = DateColumn(row.get("until", "") for row in rows.values())
    names_by_key = defaultdict(list)
    for name in details_by_name:
        names_by_key[compute_name_key(name)].append(name)
    changes_by_name: dict[str, dict[str, Any]] = {}
    row_numbers: dict[str, int] = {}
    errors = []
    for row_number, row in rows.items():
        try:
            name = _find_name(row, names_by_key)
            if row_numbers.setdefault(name, row_number) != row_number:
                raise EarEdgeError(f"{name} is also in row {row_numbers[name]}")
            changes_by_name[name] = _parse_changes(row, details_by_name[name], dates)
        except EarEdgeError as error:
            errors.append(f"row {row_number}: {error}")
    if errors := errors or _list_card_conflicts(changes_by_name, details_by_name, row_numbers):
        if len(errors) > MAX_REPORTED_ERRORS:
            errors[MAX_REPORTED_ERRORS:] = [f"and {len(errors) - MAX_REPORTED_ERRORS} more rows"]
        raise EarEdgeError("\n  ".join([f"{path}: nothing was imported", *errors]))
    for field in ACCESS_FIELDS:
        blank_rows = [
            str(row_number)
            for name, row_number in row_numbers.items()
            if rows[row_number].get(field) == "" and getattr(details_by_name[name], field)
        ]
        if blank_rows:
            logger.warning(
                "%s: kept the stored `%s` where the cell is blank (row %s). To clear it, write `%s`.",
                path,
                field,
                ", ".join(blank_rows[:MAX_REPORTED_ERRORS]) + ", …" * (len(blank_rows) > MAX_REPORTED_ERRORS),
                "never" if field == "until" else "none",
            )
    return changes_by_name


def _find_field(title: str) -> str | None:
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"\(.*\)", "", title.casefold())))
    return next((field for field, pattern in COLUMN_PATTERNS.items() if re.fullmatch(pattern, words)), None)


def _is_header(cells: list[str]) -> bool:
    fields = {*map(_find_field, cells)}
    return ("name" in fields or {"first name", "last name"} <= fields) and not fields.isdisjoint(
        ACCESS_FIELDS
    )


def _read_rows(path: Path) -> dict[int, Row]:
    """Return the rows that are not blank, by the number that a spreadsheet shows."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise EarEdgeError(f"{path}: not a CSV file. Export the sheet as CSV in UTF-8")
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise EarEdgeError(f"{path}: over the limit of {MAX_FILE_BYTES // 10**6} MB")
    lines, rows, row_number = io.StringIO(read_text(path)).readlines(), {}, 0
    try:
        if not (header := find_header(lines, _is_header)):
            raise EarEdgeError(f"{path}: needs a header with `name`, and `groups`, `cards` or `until`")
        fields, row_number = [*map(_find_field, header.cells)], header.row_number
        for single_field in COLUMN_PATTERNS.keys() - {"groups", "cards"}:
            if fields.count(single_field) > 1:
                raise EarEdgeError(
                    f"{path}: row {row_number}: several columns give `{single_field}`. Keep one"
                )
        titles = [title.strip() for title, field in zip(header.cells, fields, strict=True) if not field]
        if any(titles):
            logger.warning("%s: ignored the columns %s.", path, ", ".join(map(repr, filter(None, titles))))
        for cells in csv.reader(
            lines[header.line_count :], delimiter=header.delimiter, skipinitialspace=True, strict=True
        ):
            row_number += 1
            if "".join(cells[len(fields) :]).strip():
                raise EarEdgeError(
                    f"{path}: row {row_number} has more cells than the header. "
                    f"Put a cell that contains {header.delimiter!r} in double quotes"
                )
            row: Row = {}
            for field, cell in zip(fields, cells + [""] * len(fields), strict=False):
                if field:
                    row[field] = f"{row.get(field, '')}\n{cell}".strip()
            if any(row.values()):
                rows[row_number] = row
    except csv.Error as error:
        raise EarEdgeError(f"{path}: row {row_number + 1}: invalid CSV, check its quotes: {error}") from None
    return rows


def _find_name(row: Row, names_by_key: Mapping[str, list[str]]) -> str:
    text = row.get("name") or f"{row.get('first name', '')} {row.get('last name', '')}"
    if not (text := " ".join(unicodedata.normalize("NFC", text).split())):
        raise EarEdgeError("the name is blank")
    names = names_by_key.get(compute_name_key(text), [])
    if text in names:
        return text
    if len(names) != 1:
        problem = f"could be {' or '.join(names)}" if names else "is not enrolled; correct or delete the row"
        raise EarEdgeError(f"{text[:100]!r} {problem}")
    return names[0]


def _parse_changes(row: Row, details: Details, dates: DateColumn) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if text := row.get("groups"):
        changes["groups"] = _split_list(text)
    if text := row.get("cards"):
        changes["cards"] = _parse_cards(unicodedata.normalize("NFKC", text), details)
    if text := row.get("until"):
        changes["until"] = None if text.casefold() == "never" else _parse_end_date(text, dates)
    changed = details.apply_changes(**changes)
    return {field: getattr(changed, field) for field in changes}


def _parse_end_date(text: str, dates: DateColumn) -> date:
    try:
        return dates.parse_date(text)
    except ValueError as error:
        raise EarEdgeError(f"the end date {text[:100]!r} {error}. Write YYYY-MM-DD, or `never`") from None


def _split_list(text: str) -> list[str]:
    if text.casefold() == "none":
        return []
    items = [item.strip() for item in re.split(r"[,;|\n]", text) if item.strip()]
    if not items or any(
        re.fullmatch(r"[-–—?]+|n/a|none|null|nan|#.*[!?]|#n/a", item.casefold()) for item in items
    ):
        raise EarEdgeError(
            f"{text[:100]!r} is no value. Write `none` to clear the cell's value, or leave it blank"
        )
    return items


def _parse_cards(text: str, details: Details) -> list[str]:
    """Reject each form that a spreadsheet gives a number or a time, as the original card cannot be recovered."""
    advice = "Format the column as text, and enter the number again"
    if re.search(r"\d[Ee][+-]\d", text):
        raise EarEdgeError(
            f"the card {text[:100]!r} is in scientific notation, and has lost digits. {advice}"
        )
    if re.search(r"(?<![\w:-])\d{1,3},\d|\d,0+\b|\w[^\S\n]+\w", text):
        raise EarEdgeError(
            f"the card {text[:100]!r} could be one number or several. "
            "Remove digit grouping, and write `;` between cards and `:` after a facility code"
        )
    cards = []
    for item in _split_list(text):
        item = re.sub(r'^=?"|"$|^\'|\.00?$', "", item)  # the marks of text, and of a floating-point column
        card = normalize_card_number(item)
        is_rounded = card.isdecimal() and len(card.rstrip("0")) <= SPREADSHEET_DIGIT_COUNT < len(card)
        is_date_or_time = re.fullmatch(
            r"\d+:\d\d:00|\d+-[A-Z][a-z]{2}|[A-Z][a-z]{2}-\d\d|\d{4}-\d\d-\d\d", item
        )
        if (is_rounded or is_date_or_time) and card not in details.cards:
            raise EarEdgeError(
                f"the card {item!r} looks {'rounded' if is_rounded else 'converted to a date or time'} "
                f"by a spreadsheet. {advice}; if it is right, set it with `people set NAME --card`"
            )
        if card == "0" or not re.search(r"\d|^[A-F]{8,}$", card):
            raise EarEdgeError(f"{item!r} is not a card number. Write `none` for no card")
        cards.append(card)
    return cards


def _list_card_conflicts(
    changes_by_name: Mapping[str, Mapping[str, Any]],
    details_by_name: Mapping[str, Details],
    row_numbers: Mapping[str, int],
) -> list[str]:
    new_cards = {name: changes["cards"] for name, changes in changes_by_name.items() if "cards" in changes}
    holders = {
        card: name
        for name, details in details_by_name.items()
        if name not in new_cards
        for card in details.cards
    }
    return [
        f"row {row_numbers[name]}: card {card} also belongs to {holder}"
        + (f" in row {row_numbers[holder]}" if holder in new_cards else "")
        for name, cards in new_cards.items()
        for card in cards
        if (holder := holders.setdefault(card, name)) != name
    ]
