"""The callback through which a long loop reports its progress."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Progress(Protocol):
    def __call__(
        self, items: Iterable[Item], description: str, total: int | None = None
    ) -> Iterable[Item]: ...


def ignore_progress(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    return items
