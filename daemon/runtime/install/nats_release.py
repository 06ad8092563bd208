"""A nats-server for a machine that has none: its makers' release, accepted only by checksum."""

import hashlib
import io
import os
import platform
import sys
import tarfile
from http.client import HTTPException
from pathlib import Path
from typing import Final
from urllib.request import urlopen

from tidegate.daemon.runtime import nats_config
from tidegate.events.errors import TidegateError

RELEASES: Final = "https://github.com/nats-io/nats-server/releases/download"
VERSION: Final = "v2.10.29"
BUILDS: Final = {
    "x86_64": ("amd64", "e314da74a83a1d3876db8814c27eb990fe729640fd6452025b441bcede8390da"),
    "aarch64": ("arm64", "da4b27942ecfb4c5f0c54553d2e7f470ddda9d7581cfe8131b351a0e223ed401"),
}
"""By machine. The SHA-256 sums are those that NATS's own Dockerfile pins (nats-io/nats-docker, ef05cf9)."""
MAX_ARCHIVE_BYTES: Final = 64 * 2**20
TIMEOUT_S: Final = 60


def find_or_fetch() -> str:
    """A fetched server goes beside our Python, which is the first place where every command looks."""
    try:
        nats_config.version(program := nats_config.find_program())
    except TidegateError:
        if os.environ.get("TIDEGATE_NATS_SERVER"):
            raise
        fetch(target := Path(sys.executable).with_name("nats-server"))
        return str(target)
    return program


def fetch(target: Path) -> None:
    if sys.platform != "linux" or platform.machine() not in BUILDS:
        raise TidegateError(f"install nats-server 2.9 or later: we know no build for {platform.platform()}")
    architecture, checksum = BUILDS[platform.machine()]
    name = f"nats-server-{VERSION}-linux-{architecture}"
    url = f"{os.environ.get('TIDEGATE_NATS_RELEASES', RELEASES)}/{VERSION}/{name}.tar.gz"
    draft = target.with_suffix(".draft")
    try:
        with urlopen(url, timeout=TIMEOUT_S) as reply:
            archive = reply.read(MAX_ARCHIVE_BYTES)
        if hashlib.sha256(archive).hexdigest() != checksum:
            raise TidegateError(
                f"{url} does not have the checksum of NATS's release, so it was not installed"
            )
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            program = files.extractfile(f"{name}/nats-server")
            assert program
            draft.write_bytes(program.read())
        draft.chmod(0o755)
        draft.replace(target)
    except (OSError, ValueError, HTTPException) as error:
        raise TidegateError(
            f"there is no nats-server here, and {url} could not be fetched to {target} ({error}). "
            "Install nats-server 2.9 or later, or use one elsewhere with --nats URL"
        ) from None
