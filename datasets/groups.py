"""`groups.csv`: a `person` column, and any other columns that assign people to groups."""

from collections import defaultdict
from pathlib import Path
from unicodedata import normalize

from earedge.gallery.names import normalize_name
from earedge.system.csv_io import read_table
from earedge.system.files import read_text

FILE_NAME = "groups.csv"


def find_groups_file(directory: Path) -> Path | None:
    """Return the `groups.csv` in `directory` or in its parent, or None."""
    return next(
        (path for path in (directory / FILE_NAME, directory.parent / FILE_NAME) if path.is_file()), None
    )


def read_groups(path: Path) -> dict[str, set[str]]:
    """Return the people of each group. A group's key is `column: value`, as in `gender: female`."""
    groups = defaultdict(set)
    for cells in read_table(read_text(path), ["person"], path):
        if person := cells.pop("person", None):
            for column, value in cells.items():
                groups[f"{column}: {normalize('NFKC', value).casefold()}"].add(normalize_name(person))
    return dict(sorted(groups.items()))
