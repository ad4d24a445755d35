"""Matching a typed query with names, groups and cards, whatever their case, diacritics, punctuation or script."""

import unicodedata
from contextlib import suppress
from typing import NamedTuple

from anyascii import anyascii

from earedge.errors import EarEdgeError
from earedge.gallery.names import normalize_card_number
from earedge.gallery.records import Details

MIN_ID_PREFIX_LENGTH = 8
# The conventional spellings of German and Nordic letters, where a keyboard lacks them.
_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})


class SearchKey(NamedTuple):
    """One person's searchable text. Each item of a field starts with a space."""

    name_suffixes: str  # each spelling of the name from each word on, without spaces
    text: str  # the words of the name and the groups, in each spelling, and the name as it is stored
    cards: str
    person_id: str
    sort_key: str

    @classmethod
    def from_person(cls, name: str, details: Details) -> "SearchKey":
        spellings = _list_spellings(name)
        words = [spelling.split() for spelling in spellings]
        suffixes = ["".join(items[start:]) for items in words for start in range(len(items))]
        texts = [*spellings, *_list_spellings(" ".join(details.groups)), name]
        return cls(
            " ".join(["", *suffixes]),
            " ".join(["", *texts]),
            " ".join(["", *details.cards]),
            details.person_id,
            spellings[0],
        )


class SearchTerm:
    """One word of a query."""

    def __init__(self, text: str) -> None:
        # Many ideographs share a transliteration, so only a Latin query matches them through it.
        has_ideograph = any(unicodedata.name(character, "").startswith("CJK") for character in text)
        spellings = _list_spellings(text, transliterates=not has_ideograph)
        self._spellings = [spelling for spelling in spellings if spelling.strip()] or [text]
        self._prefixes = [f" {spelling}" for spelling in self._spellings]
        self._id_prefix = text.lower() if len(text) >= MIN_ID_PREFIX_LENGTH else None
        self._card: str | None = None
        with suppress(EarEdgeError):
            self._card = normalize_card_number(text)

    def starts_name_word(self, key: SearchKey) -> bool:
        return any(map(key.name_suffixes.__contains__, self._prefixes))

    def matches_key(self, key: SearchKey) -> bool:
        return bool(
            self.starts_name_word(key)
            or any(map(key.text.__contains__, self._spellings))
            or (self._card and self._card in key.cards)
            or (self._id_prefix and key.person_id.startswith(self._id_prefix))
        )


def _list_spellings(text: str, *, transliterates: bool = True) -> list[str]:
    """Return `text` transliterated, with digraphs, and in its own script: in lower case, with letters and digits."""
    spellings = [folded := unicodedata.normalize("NFKC", text.replace("\u00b4", "")).casefold()]
    if transliterates and not folded.isascii():
        spellings[:0] = anyascii(folded).lower(), anyascii(folded.translate(_DIGRAPHS)).lower()
    decomposed = (unicodedata.normalize("NFKD", spelling) for spelling in spellings)
    return [*dict.fromkeys("".join(filter(_is_searchable, spelling)) for spelling in decomposed)]


def _is_searchable(character: str) -> bool:
    return character == " " or character.isalnum()
