"""Housekeeping by the daemon in charge: snapshots for a quick start, and trimming to bound the disk."""

import asyncio
import logging
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Final

from nats import errors

from tidegate.daemon.core.snapshot import take
from tidegate.daemon.core.view import View
from tidegate.daemon.runtime.shelf import Entry, Shelf
from tidegate.events.jetstream import Extent, JetStreamLog
from tidegate.events.private import PrivateFiles

SNAPSHOT_EVENTS: Final = 2_000
SNAPSHOT_BYTES: Final = 2**20
"""A start or a `status` reads about this much of the log at most, beyond the snapshot."""
SNAPSHOT_CPU_SHARE: Final = 0.03
STEPS: Final = 16
"""Old snapshots are kept so that the log can be trimmed by about one part in so many."""
ROUND_S: Final = 1
PRUNE_S: Final = 3600
MAX_PRIVATE_BYTES: Final = 2**30

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Retention:
    """History is dropped once it passes either limit."""

    age: timedelta
    size_bytes: int


class Keeper:
    def __init__(self, log: JetStreamLog, view: View, retention: Retention) -> None:
        self._log = log
        self._shelf = Shelf(log)
        self._view = view
        self._retention = retention

    async def run(self) -> None:
        """It begins with a snapshot, which spares the next start whatever this one had to read."""
        view, full = self._view, self._log.link.full
        seq, read_bytes, due = 0, 0, 0.0
        while True:
            await asyncio.sleep(ROUND_S)
            if full.is_set():
                full.clear()
                await self.make_room()
            grown = view.seq - seq >= SNAPSHOT_EVENTS or self._log.read_bytes - read_bytes >= SNAPSHOT_BYTES
            if grown or (view.seq > seq and time.monotonic() >= due):
                seq, read_bytes = view.seq, self._log.read_bytes
                due = time.monotonic() + self._retention.age.total_seconds() / STEPS / 4
                cost_s = await self.snapshot()
                await self.trim()
                await asyncio.sleep(cost_s / SNAPSHOT_CPU_SHARE)

    async def snapshot(self) -> float:
        """Store the view, if NATS will take it just now. Returns the seconds of CPU that it took."""
        began = time.thread_time()
        snapshot = take(self._view)
        cost_s = time.thread_time() - began
        with suppress(errors.Error):
            await self._shelf.put(snapshot)
        return cost_s

    async def trim(self) -> None:
        """Drop the oldest history while the log is over a limit, and the snapshots of no further use."""
        entries, extent = await self._shelf.entries(), await self._log.extent()
        expired = self._view.at - self._retention.age
        for entry in entries:
            if entry.at > expired and extent.size_bytes <= self._retention.size_bytes:
                break
            if await self._trim_to(entry, extent):
                extent = await self._log.extent()
        for entry in spare(entries, extent, self._retention.age):
            await self._shelf.remove(entry)

    async def make_room(self) -> None:
        """NATS is full before our own limit is reached: old history gives way to new decisions."""
        extent = await self._log.extent()
        for entry in await self._shelf.entries():
            if await self._trim_to(entry, extent):
                logger.warning("Dropped the events before %d to make room in NATS", entry.seq)
                await self.trim()
                return

    async def _trim_to(self, entry: Entry, extent: Extent) -> bool:
        """Only ever to a snapshot that reads back whole, since it is all that will be left."""
        if entry.seq <= extent.first or not await self._shelf.get(entry):
            return False
        await self._log.trim(entry.seq)
        return True


def spare(entries: list[Entry], extent: Extent, age: timedelta) -> list[Entry]:
    """All but the one at which the log begins, the newest two, and one for each step between."""
    held = [entry for entry in entries if extent.first <= entry.seq <= extent.last]
    kept = {*held[-2:], *(entry for entry in held if entry.seq == extent.first)}
    last: Entry | None = None
    for entry in held:
        if (
            not last
            or entry.seq - last.seq > (extent.last - extent.first) / STEPS
            or entry.at - last.at > age / STEPS
        ):
            kept.add(last := entry)
    return [entry for entry in entries if entry not in kept]


async def prune_private(private: PrivateFiles, view: View, age: timedelta) -> None:
    """Remove old set-up output and error texts, but never those of a node that exists."""
    while True:
        in_use = {private.path(node) for node in view.nodes}
        await asyncio.to_thread(prune, private.directory, datetime.now() - age, in_use)
        await asyncio.sleep(PRUNE_S)


def prune(directory: Path, expired: datetime, in_use: Collection[Path]) -> None:
    files = []
    for path in directory.glob("*.log"):
        with suppress(OSError):
            files.append((path.stat().st_mtime, path.stat().st_size, path))
    total = 0
    for changed, size, path in sorted(files, reverse=True):
        total += size
        if path not in in_use and (changed < expired.timestamp() or total > MAX_PRIVATE_BYTES):
            with suppress(OSError):
                path.unlink()
