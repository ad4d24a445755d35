"""The fleet's shared key. It encrypts every message for one subject, and hides whose a subject is."""

import hmac
import os
import re
import secrets
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from msgspec import DecodeError, msgpack

from earedge.errors import EarEdgeError
from earedge.system.files import read_text, sync_directory

KEY_BYTES, NONCE_BYTES, TOKEN_BYTES = 32, 12, 16
MAX_FILE_BYTES = 1000


class FleetKey:
    def __init__(self, secret: bytes) -> None:
        self._cipher = ChaCha20Poly1305(hmac.digest(secret, b"earedge fleet 1 seal", "sha256"))
        self._token_key = hmac.digest(secret, b"earedge fleet 1 name", "sha256")
        self.fleet_id = self.compute_token(b"fleet")[:16]

    @classmethod
    def read_file(cls, path: Path, *, create: bool = False) -> "FleetKey":
        if create and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with os.fdopen(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "w") as file:
                file.write(secrets.token_hex(KEY_BYTES) + "\n")
                file.flush()
                os.fsync(file.fileno())
            sync_directory(path.parent)
        if not path.is_file():
            raise EarEdgeError(f"{path}: no such fleet key. Copy the one that the fleet's leader created")
        text = "".join(read_text(path).split()) if path.stat().st_size <= MAX_FILE_BYTES else ""
        if not re.fullmatch(f"[0-9a-fA-F]{{{2 * KEY_BYTES}}}", text):
            raise EarEdgeError(f"{path}: not a fleet key, which is {2 * KEY_BYTES} hexadecimal digits")
        return cls(bytes.fromhex(text))

    def compute_token(self, content: bytes) -> str:
        """Return a keyed hash of `content`, for use in a subject."""
        return hmac.digest(self._token_key, content, "sha256")[:TOKEN_BYTES].hex()

    def encrypt_message(self, subject: str, value: object) -> bytes:
        nonce = secrets.token_bytes(NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, msgpack.encode(value), subject.encode())

    def decrypt_message(self, subject: str, message: bytes, value_type: Any) -> Any:
        """Return None unless a holder of the key encrypted a `value_type` for `subject`."""
        try:
            content = self._cipher.decrypt(message[:NONCE_BYTES], message[NONCE_BYTES:], subject.encode())
            return msgpack.decode(content, type=value_type)
        except (InvalidTag, ValueError, DecodeError):
            return None
