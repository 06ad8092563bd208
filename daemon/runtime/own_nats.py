"""The nats-server that runs on a state directory: the daemon's, or a reader's while no daemon runs."""

import asyncio
import ctypes
import fcntl
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Final

import msgspec

from tidegate.daemon.runtime import nats_config
from tidegate.daemon.runtime.nats_config import Access
from tidegate.daemon.runtime.place import write_private
from tidegate.events.errors import TidegateError

START_TIMEOUT_S: Final = 600
"""A large store is checked whole after a crash."""
STOP_TIMEOUT_S: Final = 5
POLL_S: Final = 0.01
WATCH_S: Final = 0.5
STUCK_S: Final = 20
PR_SET_PDEATHSIG: Final = 1

logger = logging.getLogger(__name__)


@contextmanager
def locked(path: Path) -> Iterator[IO[bytes] | None]:
    """The locked file, or None if another has it. The lock lasts while any process keeps it open."""
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield None
        else:
            yield file


class OwnNats:
    """The server inherits a lock on its store, so there is never a second, whoever is killed when."""

    def __init__(self, state_dir: Path, for_reader: bool = False) -> None:
        """A reader's server ends with the reader, however that ends. A daemon's is replaced by the next."""
        self._prepare = None
        if for_reader and sys.platform == "linux":
            self._prepare = partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, signal.SIGTERM.value)
        self.directory = state_dir.resolve() / "nats"
        self._conf = self.directory / "server.conf"
        self._output = self.directory / "server.log"
        self._process: subprocess.Popen[bytes] | None = None
        self.access: Access | None = None
        with suppress(OSError, ValueError):
            self.access = msgspec.json.decode((self.directory / "access.json").read_bytes(), type=Access)

    async def take_over(self) -> str:
        """Start a server in place of any that a reader or a killed daemon left. Returns its URL."""
        sync = nats_config.version(nats_config.find_program()) >= (2, 10)
        self.directory.mkdir(mode=0o700, exist_ok=True)
        await self._clear()
        port = nats_config.free_port(self.access.port if self.access else None)
        access = self.access = msgspec.structs.replace(self.access or Access(port), port=port)
        write_private(self.directory / "access.json", msgspec.json.encode(access).decode())
        write_private(self.directory.parent / "subscriber.url", f"{access.subscriber_url}\n")
        write_private(self._conf, nats_config.configuration(access, sync))
        while not await self.start():
            await self._clear()
        return access.url

    async def start(self) -> bool:
        """Wait for a server to listen, starting one if none runs. Says whether it is ours."""
        deadline = time.monotonic() + START_TIMEOUT_S
        while time.monotonic() < deadline:
            if not self._process:
                self._spawn()
            if self._process and self._process.poll() is not None:
                self._process = None
                said = self._output.read_text(errors="replace").strip().rpartition("\n")[2]
                raise TidegateError(f"nats-server did not start ({said}). Its output is in {self._output}")
            if self._listens():
                return self._process is not None
            await asyncio.sleep(POLL_S)
        raise TidegateError(f"nats-server did not listen within {START_TIMEOUT_S} s. See {self._output}")

    async def supervise(self, troubled: Callable[[], object] = lambda: False) -> None:
        """Start a server whenever none runs. End one that hangs, or that shut JetStream on a full disk."""
        stuck_s = 0.0
        while True:
            await asyncio.sleep(WATCH_S)
            stuck_s = stuck_s + WATCH_S if troubled() and self._listens() else 0
            if self._process and stuck_s > STUCK_S:
                free_mb = shutil.disk_usage(self.directory).free // 10**6
                logger.warning("nats-server is stuck, with %d MB free in %s", free_mb, self.directory)
                self._process.kill()
                stuck_s = 0
            if self._process and self._process.poll() is not None:
                logger.info(
                    "nats-server ended with status %d, and is started again", self._process.returncode
                )
                self._process = None
            elif not self._process:
                self._spawn()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_TIMEOUT_S)
            process.kill()
            process.wait()

    def _listens(self) -> bool:
        """It does so only once it has read its store."""
        assert self.access
        with socket.socket() as probe:
            probe.settimeout(WATCH_S)
            return probe.connect_ex(("127.0.0.1", self.access.port)) == 0

    def _spawn(self) -> None:
        owner = self.directory.stat()
        under_sudo = os.geteuid() == 0 != owner.st_uid  # The store must get no file that is root's.
        with locked(self.directory / "server.lock") as lock:
            if not lock:
                return
            if self._listens():
                raise TidegateError(f"another program has the port that {self._conf} names")
            with self._output.open("wb") as output:
                self._process = subprocess.Popen(
                    [nats_config.find_program(), "--config", self._conf],
                    cwd=self.directory,
                    env={},
                    stdin=lock,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    user=owner.st_uid if under_sudo else None,
                    group=owner.st_gid if under_sudo else None,
                    preexec_fn=self._prepare,
                )

    async def _clear(self) -> None:
        began = time.monotonic()
        while (waited_s := time.monotonic() - began) < 2 * STOP_TIMEOUT_S:
            with locked(self.directory / "server.lock") as lock:
                if lock:
                    return
            self._signal_others(signal.SIGTERM if waited_s < STOP_TIMEOUT_S else signal.SIGKILL)
            await asyncio.sleep(5 * POLL_S)
        raise TidegateError(f"a nats-server that cannot be stopped from here is using {self.directory}")

    def _signal_others(self, number: signal.Signals) -> None:
        import psutil

        for process in psutil.process_iter(["cmdline"]):
            if (process.info["cmdline"] or [])[1:] == ["--config", str(self._conf)]:
                with suppress(psutil.Error):
                    process.send_signal(number)
                    process.resume()
