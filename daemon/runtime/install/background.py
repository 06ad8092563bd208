"""Where there is no systemd, as in Ray's container: a small process that stands in for the unit.

It restarts the daemon, ends one that stops answering, and keeps its lines in a file of bounded size.
"""

import asyncio
import logging
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Final

from tidegate.daemon.runtime.own_nats import locked
from tidegate.daemon.runtime.place import Place
from tidegate.events.errors import BadClusterFile, TidegateError

WATCHDOG_S: Final = 30
RESTART_S: Final = 2
STOP_TIMEOUT_S: Final = 30
OUTPUT_BYTES: Final = 16 * 2**20
"""Of each of two files."""
LOCK: Final = "supervisor.lock"
OUTPUT: Final = "daemon.log"
READY: Final = "READY "


def start(state_dir: Path, environment: Mapping[str, str]) -> list[str]:
    """Replace any supervisor on this state directory, and wait for its daemon's first outcome."""
    Place(state_dir).make()
    stop(state_dir)
    with locked(state_dir / LOCK) as lock:
        if not lock:
            raise TidegateError(f"another `tidegate install` is at work on {state_dir}")
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as it; it.main()"],
            env={**os.environ, **environment},
            stdin=lock,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        (state_dir / LOCK).write_text(str(supervisor.pid))
    assert supervisor.stdout
    with supervisor.stdout:
        outcome = supervisor.stdout.read().strip()
    if not outcome.startswith(READY):
        raise TidegateError(f"the daemon is installed, but did not start:\n{outcome}")
    return [
        f"Started the daemon in the background, without systemd: {outcome.removeprefix(READY)}",
        f"Follow it with `tail -F {state_dir / OUTPUT}` or `tidegate status`.",
    ]


def stop(state_dir: Path) -> bool:
    """Says whether anything ran. Supervisor and daemon share the lock, so a held one names their group."""
    path, deadline, asked = state_dir / LOCK, time.monotonic() + 2 * STOP_TIMEOUT_S, False
    while path.exists():
        with locked(path) as lock:
            if lock:
                break
        if time.monotonic() > deadline:
            raise TidegateError(f"the process that holds {path} does not stop")
        if not asked:
            with suppress(ValueError, ProcessLookupError):
                os.killpg(int(path.read_text()), signal.SIGTERM)
                asked = True
        time.sleep(0.02)
    return asked


class Supervisor:
    def __init__(self, state_dir: Path) -> None:
        self._output = RotatingFileHandler(state_dir / OUTPUT, maxBytes=OUTPUT_BYTES, backupCount=1)
        self._last_line = ""
        self._daemon: asyncio.subprocess.Process | None = None
        self._notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notices.bind("")  # The kernel picks an abstract name.
        self._notices.setblocking(False)

    async def run(self) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task
        loop.add_signal_handler(signal.SIGTERM, task.cancel)
        loop.add_signal_handler(signal.SIGHUP, self._signal, signal.SIGHUP)
        while True:
            code = await self._run_once()
            _tell_installer(self._last_line)
            if code == BadClusterFile.exit_code:
                return
            self._write(f"The daemon ended with status {code}, and is started again")
            await asyncio.sleep(RESTART_S)

    async def _run_once(self) -> int:
        contract = {
            "NOTIFY_SOCKET": f"@{self._notices.getsockname()[1:].decode()}",
            "WATCHDOG_USEC": str(round(WATCHDOG_S * 1e6)),
            "PYTHONFAULTHANDLER": "1",
        }
        daemon = self._daemon = await asyncio.create_subprocess_exec(
            *("tidegate", "run", os.environ["TIDEGATE_FILE"]),
            env=os.environ | contract,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            limit=OUTPUT_BYTES,
        )
        assert daemon.stdout
        watchdog, copying = asyncio.create_task(self._watch()), asyncio.create_task(self._copy(daemon.stdout))
        try:
            return await daemon.wait()
        finally:
            watchdog.cancel()
            self._signal(signal.SIGTERM)
            await asyncio.wait([copying], timeout=STOP_TIMEOUT_S)
            self._signal(signal.SIGKILL)

    async def _copy(self, lines: asyncio.StreamReader) -> None:
        async for line in lines:
            self._write(line.decode(errors="replace").rstrip())

    async def _watch(self) -> None:
        with suppress(TimeoutError):
            while True:
                async with asyncio.timeout(WATCHDOG_S):
                    notice = await asyncio.get_running_loop().sock_recv(self._notices, 4096)
                if notice.startswith(b"READY=1"):
                    _tell_installer(READY + notice.partition(b"STATUS=")[2].decode(errors="replace"))
        self._write(f"The daemon has not answered for {WATCHDOG_S} s")
        self._signal(signal.SIGABRT)
        await asyncio.sleep(RESTART_S)
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._daemon and self._daemon.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self._daemon.pid, number)

    def _write(self, line: str) -> None:
        self._last_line = line
        self._output.emit(logging.makeLogRecord({"msg": line}))


def _tell_installer(outcome: str) -> None:
    """Only the first outcome is heard: after it, standard output and error lead nowhere."""
    with suppress(OSError):
        os.write(1, outcome.encode())
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold the cluster's secrets.
    with suppress(asyncio.CancelledError):
        asyncio.run(Supervisor(Path(os.environ["TIDEGATE_STATE_DIR"])).run())
