"""CRC-32 checksums over stored values. They detect corruption, not tampering."""

import sqlite3
import zlib
from itertools import chain
from typing import Literal

Section = Literal["roster", "site_baselines", "svm", "format_3_roster", "format_3_svm"]

SAMPLE_COLUMNS = "person, digest, crop, added, side, adapted"  # of `photos`


def _concatenate_rows(row_expression: str, query: str) -> str:
    """Return SQL that gives the rows of `query` as one blob. Python is 10 times slower on a row at a time."""
    return f"SELECT CAST(group_concat({row_expression}, ';') AS BLOB) FROM ({query})"


_ROSTER_QUERIES = (
    "SELECT id, name, details FROM people ORDER BY id",
    # These two read the indexes, which hold their own copies.
    "SELECT name, id FROM people ORDER BY name",
    "SELECT person, id FROM photos ORDER BY person, id",
    "SELECT value FROM settings WHERE key IN ('last_sample_id', 'site_tails', 'tombstones') ORDER BY key",
)
_SECTION_QUERIES: dict[Section, tuple[str, ...]] = {
    "roster": (
        _concatenate_rows("id || ',' || quote(name) || ',' || quote(details)", _ROSTER_QUERIES[0]),
        _concatenate_rows("quote(name) || ',' || id", _ROSTER_QUERIES[1]),
        _concatenate_rows("quote(person) || ',' || id", _ROSTER_QUERIES[2]),
        _ROSTER_QUERIES[3],
    ),
    "site_baselines": ("SELECT value FROM settings WHERE key = 'site_baselines'",),
    "svm": (
        "SELECT source, checksum FROM shards ORDER BY source",
        "SELECT value FROM settings WHERE key IN ('models', 'layout', 'is_svm_complete') ORDER BY key",
    ),
    # Formats 2 and 3 stored these under the keys of the sections above.
    "format_3_roster": _ROSTER_QUERIES,
    "format_3_svm": (
        "SELECT id, svm FROM people ORDER BY id",
        "SELECT value FROM settings WHERE key IN ('models', 'layout', 'occluded_people') ORDER BY key",
    ),
}


def compute_checksum(*values: object) -> int:
    crc = 0
    for value in values:
        crc = zlib.crc32(value if isinstance(value, bytes) else ascii(value).encode() + b",", crc)
    return crc


def compute_sample_checksum(*columns: object) -> int:
    """Return the checksum of SAMPLE_COLUMNS. Format 2 lacked the last two, so they count only if one is set."""
    return compute_checksum(*(columns if any(columns[-2:]) else columns[:-2]))


def write_section_checksum(connection: sqlite3.Connection, section: Section) -> None:
    connection.execute(
        "INSERT OR REPLACE INTO settings VALUES (?, ?)",
        (_get_setting_key(section), _compute_section_checksum(connection, section)),
    )


def is_section_valid(connection: sqlite3.Connection, section: Section) -> bool:
    stored = connection.execute("SELECT value FROM settings WHERE key = ?", (_get_setting_key(section),))
    return bool(stored.fetchone() == (_compute_section_checksum(connection, section),))


def verify_roster(connection: sqlite3.Connection, section: Section = "roster") -> None:
    if not is_section_valid(connection, section):
        raise sqlite3.DatabaseError("its list of people is corrupt")


def _get_setting_key(section: Section) -> str:
    return f"{section.removeprefix('format_3_')}_checksum"


def _compute_section_checksum(connection: sqlite3.Connection, section: Section) -> str:
    rows = chain.from_iterable(map(connection.execute, _SECTION_QUERIES[section]))
    return str(compute_checksum(*(compute_checksum(*row) for row in rows)))
