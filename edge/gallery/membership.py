"""A gallery's role in a fleet. It is stored beside the gallery file, so that no export inherits it."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from earedge.errors import EarEdgeError
from earedge.system.files import sync_directory, write_atomically


class Term(NamedTuple):
    """One gallery's leadership. Of two leaders, the one with the greater term leads."""

    epoch: int  # 0 for the gallery that founded the fleet. Only a take-over raises it
    seniority: int  # the negated Unix time of the claim in milliseconds, so that the earlier claim is greater
    leader_id: str


class Version(NamedTuple):
    """The order of the states that leaders publish."""

    term: Term
    counter: int


@dataclass
class Membership:
    """The field names are stored. Release 0.2.0 stored neither `hardware_ids` nor `version`."""

    fleet: str
    leads: bool
    member: str = field(default_factory=lambda: secrets.token_hex(8))
    hardware_ids: list[str] | None = None  # of the machine on which `member` was generated
    version: Version | None = None  # the greatest that this member has accepted

    @property
    def holds_term(self) -> bool:
        return bool(self.version and self.version.term.leader_id == self.member)

    @staticmethod
    def get_path(gallery_path: Path) -> Path:
        return gallery_path.parent / f".{gallery_path.name}.fleet"

    @classmethod
    def load(cls, gallery_path: Path) -> "Membership | None":
        path = cls.get_path(gallery_path)
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise EarEdgeError(f"{path} is corrupt. Delete it, and join the fleet again") from None

    def save(self, gallery_path: Path) -> None:
        write_private_json(self.get_path(gallery_path), self)


def write_private_json(path: Path, value: object) -> None:
    """Replace `path` atomically and durably, with mode 0600."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.encode(value), mode=0o600)
    sync_directory(path.parent)


class FollowerError(EarEdgeError):
    def __init__(self, gallery_path: Path) -> None:
        super().__init__(
            "this gallery follows a fleet, which would undo the change. Make it on the leading gallery; "
            f"or, to leave the fleet, run without --fleet and delete {Membership.get_path(gallery_path)}"
        )
