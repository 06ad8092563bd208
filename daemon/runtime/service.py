"""A long-running process: its signals, its lines on standard error, and what it tells systemd."""

import asyncio
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Final

from tidegate.events.errors import TidegateError
from tidegate.events.words import plain

PULSE_S: Final = 5
START_S: Final = 60
"""A start that takes longer is reported as done, with what it waits for, so that no installer hangs."""

Job = Coroutine[None, None, None]
logger = logging.getLogger(__name__)


class Service:
    """What the running program sets, for its manager to see."""

    def __init__(self) -> None:
        self.status: Callable[[], str] = lambda: "starting"
        self.reload: Callable[[], None] = lambda: None
        self.managed = "NOTIFY_SOCKET" in os.environ
        # Taken out of the environment, so that no raylet or ssh that we start speaks for us.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._watchdog_s = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6
        self._ready = False

    def ready(self) -> None:
        self._ready = True
        self._notify("READY=1")

    async def run(self, job: Job) -> None:
        """Run it until it fails, or a signal stops it."""
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(together(job, self._pulse()))

        def stop() -> None:
            if not task.cancelling():
                self._notify("STOPPING=1")
                task.cancel()

        loop.add_signal_handler(signal.SIGHUP, lambda: self.reload())
        loop.add_signal_handler(signal.SIGTERM, stop)
        loop.add_signal_handler(signal.SIGINT, stop)
        with suppress(asyncio.CancelledError):
            await task
        logger.info("Stopped. The cluster's nodes keep running")

    async def _pulse(self) -> None:
        """On the loop that does the work: a hung loop trips the watchdog, and an outage does not."""
        due = time.monotonic() + START_S
        while True:
            if not self._ready and time.monotonic() >= due:
                self.ready()
            self._notify("WATCHDOG=1" if self._ready else f"EXTEND_TIMEOUT_USEC={START_S * 10**6}")
            await asyncio.sleep(min(PULSE_S, self._watchdog_s / 3 or PULSE_S))

    def _notify(self, news: str) -> None:
        if self._address:
            address = f"\0{self._address[1:]}" if self._address.startswith("@") else self._address
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.sendto(
                    f"{news}\nSTATUS={plain(self.status())}".encode(), socket.MSG_DONTWAIT, address
                )


def serve(main: Callable[[Service], Job]) -> None:
    """The whole life of a daemon or a worker."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines())
    logging.getLogger().addHandler(handler)
    logging.getLogger("tidegate").setLevel(logging.INFO)
    os.environ.pop("TIDEGATE_NATS", None)  # Its password is not for the programs that we start.
    service = Service()
    asyncio.run(service.run(main(service)))


async def together(*jobs: Job) -> None:
    """Run jobs until one of them ends, stop the others, and raise what it raised."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _stop(tasks)
    try:
        next(task for task in tasks if task in done).result()
    except ExceptionGroup as group:  # From a job's own task group.
        raise _first(group.split(TidegateError)[1] or group) from None  # A bug comes before a refusal.


async def _stop(tasks: Iterable[asyncio.Task[None]]) -> None:
    stopping = asyncio.gather(*tasks, return_exceptions=True)
    cancelled = False
    while not stopping.done():  # Libraries that use Python 3.11's wait_for can drop a cancellation.
        for task in tasks:
            task.cancel()
        try:
            await asyncio.wait([stopping], timeout=PULSE_S)
        except asyncio.CancelledError:
            cancelled = True
    if cancelled:
        raise asyncio.CancelledError


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


class _Lines(logging.Formatter):
    """With the time, or for the journal, which has its own, with the priority."""

    def __init__(self) -> None:
        super().__init__()
        stream = os.fstat(2)
        self._journal = os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"

    def format(self, record: logging.LogRecord) -> str:
        text, warning = plain(super().format(record), lines=True), record.levelno >= logging.WARNING
        if self._journal:
            return f"<{4 if warning else 6}>{text}"
        at = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        return f"{at} {'warning: ' if warning else ''}{text}"
