"""Failures that a user can act on. The CLI shows them as one line, without a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


def redact_credentials(text: str) -> str:
    """Return `text` without the user and password of any URL, such as one that was passed as a file path."""
    return re.sub(r"(\b[a-zA-Z]{3,}:/+)(?!\[?USER:)\S*:\S*@", r"\1…@", text)


class EarEdgeError(Exception):
    """The message names the cause and, where there is one, the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_credentials(message))


class UsageError(EarEdgeError):
    """An invalid option value, or incompatible options."""


class NotFoundError(EarEdgeError):
    """A person, sample or other named resource does not exist."""


class MissingExtraError(EarEdgeError):
    """An optional dependency is not installed."""

    def __init__(self, module: str, extra: str) -> None:
        super().__init__(
            f'{module} is not installed. In the earedge directory, run: pip install ".[{extra}]"'
        )


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError in the block to a MissingExtraError that names `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(error.name or extra, extra) from None
