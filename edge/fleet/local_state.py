"""What a member stores beside its gallery, so that neither a restored gallery nor a restored server undoes it."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from earedge.errors import EarEdgeError
from earedge.fleet.messages import compute_hash
from earedge.gallery.membership import Membership, write_private_json
from earedge.gallery.storage.tombstones import Tombstones
from earedge.system.files import get_file_signature

SYSFS = Path("/sys")
PERMANENT_ADDRESS_TYPE = b"0"


def read_hardware_ids() -> list[str]:
    """Return hashes of the board's serial number and its permanent MAC addresses. A container may have none."""
    paths = [SYSFS / "firmware/devicetree/base/serial-number"]
    for device in SYSFS.glob("class/net/*/device"):
        with suppress(OSError):
            if (device.parent / "addr_assign_type").read_bytes().strip() == PERMANENT_ADDRESS_TYPE:
                paths.append(device.parent / "address")
    values = set()
    for path in paths:
        with suppress(OSError):
            values.add(path.read_bytes())
    return sorted(hashlib.sha256(value).hexdigest()[:16] for value in values if value.strip(b"0:\0\n"))


def load_membership(gallery_path: Path, fleet_id: str, *, leads: bool) -> Membership:
    """Return the stored membership of this fleet, or a new one. It has a new id on other hardware."""
    stored, hardware_ids = Membership.load(gallery_path), read_hardware_ids()
    renewed = Membership(fleet_id, leads, hardware_ids=hardware_ids)
    if not stored or stored.fleet != fleet_id or stored.hardware_ids is None:
        return renewed
    if hardware_ids and stored.hardware_ids and {*hardware_ids}.isdisjoint(stored.hardware_ids):
        return replace(renewed, version=stored.version)
    return replace(stored, leads=leads, hardware_ids=hardware_ids or stored.hardware_ids)


class TombstoneFile:
    """The fleet's tombstones, which only grow. A door's erasures from before it joined are not among them."""

    def __init__(self, gallery_path: Path, fleet_id: str) -> None:
        self._path, self._fleet_id = gallery_path.with_name(f".{gallery_path.name}.fleet-erased"), fleet_id
        self._signature: tuple[int, ...] = ()
        self.tombstones, self.set_hash = Tombstones(), compute_hash([])

    def reload_tombstones(self) -> None:
        self.add_tombstones(Tombstones())

    def add_tombstones(self, tombstones: Tombstones) -> None:
        """Store the union of the file, which another process may have written, and `tombstones`."""
        if tombstones.hashes <= self.tombstones.hashes and get_file_signature(self._path) == self._signature:
            return
        signature, stored = get_file_signature(self._path), self._read_file()
        union = self.tombstones | stored | tombstones
        hashes = sorted(union.hashes)
        self.tombstones, self.set_hash = union, compute_hash(hashes)
        if union != stored:
            self._signature = (-1,)  # so that a failed write is repeated
            write_private_json(self._path, {self._fleet_id: hashes})
            signature = get_file_signature(self._path)
        self._signature = signature

    def _read_file(self) -> Tombstones:
        try:
            by_fleet = msgspec.json.decode(self._path.read_bytes(), type=dict[str, frozenset[str]])
        except FileNotFoundError:
            return Tombstones()
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise EarEdgeError(f"{self._path} is corrupt. Delete it; the fleet has a copy") from None
        return Tombstones(by_fleet.get(self._fleet_id, frozenset()))
