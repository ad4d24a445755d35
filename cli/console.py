"""Results go to stdout; progress, warnings and errors to stderr. User text is never parsed as markup."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from rich.console import Console

from earedge.errors import redact_credentials

Item = TypeVar("Item")

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class _StderrHandler(logging.Handler):
    has_logged_error = False

    def emit(self, record: logging.LogRecord) -> None:
        self.has_logged_error |= record.levelno >= logging.ERROR
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        err.print(level + escape_unprintable(record.getMessage()))


_handler = _StderrHandler()


def configure_logging() -> None:
    logger = logging.getLogger("earedge")
    logger.handlers = [_handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False  # some converters put a handler on the root logger


def fail_if_errors_were_logged(*_: object) -> None:
    """Exit with status 1 if an error was logged, as by a batch that skipped invalid files."""
    if _handler.has_logged_error:
        raise SystemExit(1)


def escape_unprintable(text: str) -> str:
    """Escape control characters, so that a name cannot inject a line or a terminal sequence.

    Zero-width joiners are kept, since some scripts need them.
    """
    return "".join(c if c.isprintable() or c in "\u200c\u200d" else ascii(c)[1:-1] for c in text)


def print_error(error: object) -> None:
    err.print(redact_credentials(f"error: {error}"))


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich import box
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in columns), title=title, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(escape_unprintable(str(cell)) for cell in row))
    # A pipe has no width, and the default of 80 columns would wrap the cells.
    Console(markup=False, highlight=False, emoji=False, width=None if out.is_terminal else 250).print(table)


def show_progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, with a progress bar if stderr is a terminal."""
    if not err.is_terminal:
        yield from items
        return
    from rich.progress import Progress

    with Progress(console=err, transient=True, redirect_stdout=out.is_terminal) as progress:
        yield from progress.track(items, total, description=description)
