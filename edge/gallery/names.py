"""What identifies a person: their name, their permanent id and their card numbers."""

import hashlib
import re
import secrets
import unicodedata
from collections.abc import Collection

from earedge.errors import EarEdgeError

MAX_NAME_LENGTH = 100
MAX_CARD_NUMBER_LENGTH = 64
PERSON_ID_BYTES = 16
# Keyboards and autocorrection give any of these for an apostrophe or a hyphen.
_PUNCTUATION_VARIANTS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u00b4`", "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)


def normalize_name(name: str) -> str:
    """Return `name` in Unicode form NFC with single spaces. Raise EarEdgeError if it is invalid."""
    normalized = " ".join(unicodedata.normalize("NFC", name).split())
    if not 0 < len(normalized) <= MAX_NAME_LENGTH:
        raise EarEdgeError(f"a name needs 1 to {MAX_NAME_LENGTH} characters")
    if "://" in normalized:
        raise EarEdgeError("a name cannot be a URL; give the person's name first")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in normalized):
        raise EarEdgeError(f"{name!r}: a name cannot contain control characters or bytes that are not UTF-8")
    return normalized


def compute_name_key(name: str) -> str:
    """Return a key that ignores case, width, spaces, format characters, and the form of apostrophes and hyphens."""
    folded = unicodedata.normalize("NFKC", name.translate(_PUNCTUATION_VARIANTS)).casefold()
    if folded.isascii():  # the common case needs no lookup of categories
        return folded.replace(" ", "")
    return "".join(character for character in folded if unicodedata.category(character) not in ("Cf", "Zs"))


def find_enrolled_spelling(name: str, enrolled_names: Collection[str]) -> str | None:
    """Return the one of `enrolled_names` that is `name`, or else the first with the same key."""
    if (name := normalize_name(name)) in enrolled_names:
        return name
    key = compute_name_key(name)
    return next((other for other in enrolled_names if compute_name_key(other) == key), None)


def create_person_id() -> str:
    return secrets.token_hex(PERSON_ID_BYTES)


def derive_person_id(first_digest: str) -> str:
    """Return the id of a person of format 1 or 2, from their oldest sample. It is equal in every copy of the file."""
    return hashlib.sha256(f"person {first_digest}".encode()).digest()[:PERSON_ID_BYTES].hex()


def normalize_card_number(text: str) -> str:
    """Return `text` in upper case, without spaces or leading zeros, and with `:` between its parts.

    Readers pad a number with zeros, and spreadsheets remove them. Raise EarEdgeError if it is invalid.
    """
    compact = "".join(unicodedata.normalize("NFKC", text).split())
    if len(compact) > MAX_CARD_NUMBER_LENGTH or not re.fullmatch(r"[0-9A-Za-z]+([:-][0-9A-Za-z]+)*", compact):
        raise EarEdgeError(
            f"{text[: 2 * MAX_CARD_NUMBER_LENGTH]!r} is not a card number: expected 1 to {MAX_CARD_NUMBER_LENGTH} "
            "digits and ASCII letters, with `:` or `-` between any parts"
        )
    return ":".join(part.lstrip("0") or "0" for part in re.split("[:-]", compact.upper()))
