"""Finds nats-server, and writes the configuration and credentials of the daemon's own."""

import json
import os
import random
import re
import secrets
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Final

from msgspec import Struct, field

from tidegate.events.errors import TidegateError
from tidegate.events.subjects import ROOT, SHADOW_ROOT

OLDEST_VERSION: Final = (2, 9)
PORTS: Final = range(20_000, 32_000)
"""Above those of Ray's workers, and below those that the kernel gives to outgoing connections."""


def _password() -> str:
    return secrets.token_hex(24)


class Access(Struct, frozen=True):
    """How the server is reached. It stays the same from run to run."""

    port: int
    owner: str = field(default_factory=_password)
    subscriber: str = field(default_factory=_password)

    @property
    def url(self) -> str:
        return f"nats://tidegate:{self.owner}@127.0.0.1:{self.port}"

    @property
    def subscriber_url(self) -> str:
        return f"nats://subscriber:{self.subscriber}@127.0.0.1:{self.port}"


def find_program() -> str:
    named = os.environ.get("TIDEGATE_NATS_SERVER")
    folders = [str(Path(sys.executable).parent), *os.get_exec_path(), "/usr/sbin", "/usr/local/bin"]
    if program := shutil.which(named or "nats-server", path=os.pathsep.join(folders)):
        return program
    if named:
        raise TidegateError(f"TIDEGATE_NATS_SERVER names {named}, which is not a program")
    raise TidegateError(
        "nats-server is not installed. Install it with `sudo apt-get install nats-server`, "
        "or use one that runs elsewhere with --nats URL"
    )


def version(program: str) -> tuple[int, int]:
    said = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"v(\d+)\.(\d+)", said)
    if not found or (numbers := (int(found[1]), int(found[2]))) < OLDEST_VERSION:
        raise TidegateError(f"{program} is not nats-server 2.9 or later: it says {said.strip()!r}")
    return numbers


def free_port(preferred: int | None = None) -> int:
    for port in filter(None, (preferred, *random.sample(PORTS, 100))):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise TidegateError("found no free port on 127.0.0.1 for nats-server")


def configuration(access: Access, sync: bool) -> str:
    """For a server that runs in the folder of its store. NATS reads JSON as its own format."""
    listens = {"publish": {"deny": [">"]}, "subscribe": [f"{root}.*.live.>" for root in (ROOT, SHADOW_ROOT)]}
    users = [
        {"user": "tidegate", "password": access.owner},
        {"user": "subscriber", "password": access.subscriber, "permissions": listens},
    ]
    # Retention bounds the store. The default limit follows the free disk, and so shrinks as the log grows.
    jetstream: dict[str, object] = {"store_dir": ".", "max_file_store": 2**50}
    if sync:
        jetstream["sync_interval"] = "always"
    settings = {
        "listen": f"127.0.0.1:{access.port}",
        "jetstream": jetstream,
        "authorization": {"users": users},
        "write_deadline": "1s",  # The longest that a stalled subscriber can hold anything up, once.
    }
    return json.dumps(settings, indent=2)
