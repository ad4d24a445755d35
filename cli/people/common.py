"""What the `people` commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earedge.cli import console

if TYPE_CHECKING:
    from earedge.gallery.gallery import Gallery


def create_gallery(path: Path | None, bundle: Path | None, *runtime: Any) -> "Gallery":
    from earedge.gallery.gallery import Gallery

    return Gallery(path, bundle, *runtime)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        console.out.print(console.escape_unprintable(line))
