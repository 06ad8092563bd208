"""What must stay out of the log: set-up output, the text of outside errors, and the digest key."""

import hashlib
import hmac
import os
import secrets
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Final
from urllib.parse import quote

TAIL_BYTES: Final = 16_384


class PrivateFiles:
    """Files under the state directory that only their owner can read, each under a key.

    A node's set-up output has the node's id as its key.
    """

    def __init__(self, state_dir: Path) -> None:
        self.directory = state_dir / "private"

    def path(self, key: str) -> Path:
        return self.directory / f"{quote(key, safe='')}.log"

    def open(self, key: str) -> BinaryIO:
        """Open for appending."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return open(self.path(key), "ab", buffering=0, opener=_owner_only)

    def note(self, text: str) -> str:
        """Keep a text, and return the key that the log may hold in its place."""
        key = f"note-{self.digest(text.encode())}"
        with self.open(key) as file:
            file.truncate(0)
            file.write(text.encode())
        return key

    def tail(self, key: str) -> str | None:
        """The end of a file, or None where it cannot be read, as on another machine."""
        with suppress(OSError), self.path(key).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - TAIL_BYTES))
            return file.read().decode(errors="replace")
        return None

    def digest(self, data: bytes) -> str:
        """Equal for equal data, but no help in guessing it."""
        return hmac.new(self._key, data, hashlib.sha256).hexdigest()[:16]

    @cached_property
    def _key(self) -> bytes:
        path = self.directory / "digest.key"
        if not path.exists():
            draft = f"key-{secrets.token_hex(8)}"
            with self.open(draft) as file:
                file.write(secrets.token_bytes(32))
            with suppress(FileExistsError):  # Another process was first, and its key counts.
                path.hardlink_to(self.path(draft))
            self.path(draft).unlink()
        return path.read_bytes()


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
