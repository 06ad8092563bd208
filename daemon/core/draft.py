"""A decision while it is being made."""

from collections.abc import Iterator, Sequence
from typing import Any, Final, TypeVar

from tidegate.daemon.core.timing import HEARTBEAT_MS
from tidegate.daemon.core.view import View
from tidegate.events import Cluster, Command

BATCH: Final = 500
"""The most entries in one command, which keeps it well below the size limit of an event."""

T = TypeVar("T")


class Draft:
    def __init__(self, view: View, cluster: Cluster, epoch: str) -> None:
        self.view = view
        self.cluster = cluster
        self.epoch = epoch
        self.commands: list[Command] = []
        self.wake_ms = view.now_ms + HEARTBEAT_MS
        self.reserved_on: set[str] = set()
        """Nodes that this decision gives work to, which the view does not show yet."""
        self._numbered = view.numbered

    def command(self, kind: type[Command], **fields: Any) -> None:
        self.commands.append(kind(epoch=self.epoch, decided_at=self.view.seq, **fields))

    def new_nodes(self, count: int) -> tuple[str, ...]:
        first, self._numbered = self._numbered + 1, self._numbered + count
        return tuple(f"{self.epoch}-{number}" for number in range(first, first + count))

    def is_due(self, due_ms: int) -> bool:
        """Whether that time has come. If not, the decider asks to be woken for it."""
        if due_ms > self.view.now_ms:
            self.wake_ms = min(self.wake_ms, due_ms)
        return due_ms <= self.view.now_ms


def batches(items: Sequence[T], size: int = BATCH) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
