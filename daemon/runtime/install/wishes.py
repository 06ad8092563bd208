"""What an installation is asked to run."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Final

CARRIED_PREFIXES: Final = ("TIDEGATE_", "RAY_", "AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "SSL_CERT_")
CARRIED_NAMES: Final = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "REQUESTS_CA_BUNDLE", "KUBECONFIG", "TMPDIR")
"""Ray's own autoscaler inherits the shell that starts the head. A service gets these from it."""


class Manager(StrEnum):
    """What keeps the daemon running: systemd, the user's own systemd, or a process of ours."""

    SYSTEM = "system"
    USER = "user"
    NONE = "none"


@dataclass(frozen=True, kw_only=True)
class Wishes:
    file: Path
    ray_address: str
    state_dir: Path | None = None
    nats: str | None = None
    nats_config: Path | None = None
    workers: int = 0
    shadow: bool = False
    standby: bool = False

    def environment(self, shell: Mapping[str, str]) -> dict[str, str]:
        """Options travel as variables, which keeps a NATS password out of the process list."""
        carried = {
            name: value
            for name, value in shell.items()
            if name.isidentifier() and (name.startswith(CARRIED_PREFIXES) or name.upper() in CARRIED_NAMES)
        }
        options = {
            "FILE": self.file,
            "RAY_ADDRESS": self.ray_address,
            "NATS": self.nats,
            "NATS_CONFIG": self.nats_config,
            "SHADOW": self.shadow,
            "STANDBY": self.standby,
        }
        return carried | {f"TIDEGATE_{name}": str(value) for name, value in options.items() if value}
