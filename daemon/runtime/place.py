"""Where a daemon keeps its state, and how the commands beside it find its log."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Final, Self

import msgspec

from tidegate.events.errors import TidegateError
from tidegate.events.private import PrivateFiles
from tidegate.events.subjects import LogName

SYSTEM_STATE_DIR: Final = Path("/var/lib/tidegate")


def default_state_dir() -> Path:
    return SYSTEM_STATE_DIR if SYSTEM_STATE_DIR.is_dir() else Path.home() / ".local/state/tidegate"


@dataclass(frozen=True)
class Place:
    """What the user said about where the log is."""

    state_dir: Path
    nats: str | None = None
    cluster: str | None = None
    shadow: bool = False

    @classmethod
    def of(
        cls, state_dir: Path | None, nats: str | None, cluster: str | None = None, shadow: bool = False
    ) -> Self:
        """From options, which may be empty."""
        return cls((state_dir or default_state_dir()).expanduser().absolute(), nats or None, cluster, shadow)

    @property
    def private(self) -> PrivateFiles:
        return PrivateFiles(self.state_dir)

    def make(self) -> None:
        try:
            self.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.state_dir).close()
        except OSError as error:
            raise TidegateError(
                f"cannot write to {self.state_dir}: {error.strerror}. Choose another with --state-dir"
            ) from None

    def note(self, url: str, name: LogName) -> None:
        """Record which log the daemon here uses."""
        write_private(self.state_dir / "log.json", msgspec.json.encode(name).decode())
        write_private(self.state_dir / "nats.url", f"{url}\n")

    def noted(self) -> tuple[str, LogName]:
        try:
            name = msgspec.json.decode((self.state_dir / "log.json").read_bytes(), type=LogName)
            return (self.state_dir / "nats.url").read_text().strip(), name
        except PermissionError:
            raise TidegateError(f"only the user who runs the daemon may read {self.state_dir}") from None
        except (OSError, ValueError):
            raise TidegateError(
                f"no daemon has taken charge with the state directory {self.state_dir}. "
                "Start one with `tidegate run FILE`, or say where its log is with --state-dir or --nats"
            ) from None


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step with one that only its owner can read."""
    try:
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(text)
        os.replace(draft.name, path)
    except OSError as error:
        raise TidegateError(f"cannot write {path}: {error.strerror}") from None
