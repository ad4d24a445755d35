"""Label files as rows of whitespace-separated tokens."""

from pathlib import Path

from earedge.system.files import read_text


def read_numbered_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Return the line number and tokens of each line that is not empty or only a `#` comment."""
    lines = enumerate(read_text(path).splitlines(), start=1)
    return [
        (line_number, tokens) for line_number, line in lines if (tokens := line.partition("#")[0].split())
    ]
