"""The live log or an export of it, behind one interface, for the commands that read history."""

import asyncio
from bisect import bisect_left, bisect_right
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from datetime import UTC, datetime
from functools import cached_property, wraps
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, cast

import click

from tidegate.daemon.cli import options
from tidegate.daemon.core.snapshot import Snapshot
from tidegate.daemon.core.view import View
from tidegate.daemon.history.export import Export
from tidegate.daemon.history.points import EXAMPLES, Point, parse_point, when
from tidegate.daemon.history.replay import Recording
from tidegate.daemon.runtime.place import Place
from tidegate.events import Event
from tidegate.events.base import UNSTAMPED
from tidegate.events.errors import TidegateError

if TYPE_CHECKING:
    from tidegate.daemon.runtime.reader import Reader

Batches = AsyncGenerator[Sequence[Event], None]

log_file: Final = click.argument("file", type=options.PATH, required=False, metavar="[LOG.jsonl]")
since: Final = click.option("--since", metavar="SEQ_OR_TIME", help=f"From this point on: {EXAMPLES}.")
until: Final = click.option("--until", metavar="SEQ_OR_TIME", help=f"Up to this point: {EXAMPLES}.")


def live_log(main: options.Main) -> options.Main:
    """The options that say where the live log is. The command gets them as `where`."""

    @options.state_dir
    @options.nats
    @options.setting("--cluster", metavar="NAME", help="Which log, where NATS holds several.")
    @options.flag("--shadow", help="Read the log of `run --shadow`.")
    @wraps(main)
    def placed(
        state_dir: Path | None, nats: str | None, cluster: str | None, shadow: bool, **rest: Any
    ) -> None:
        main(where=Place.of(state_dir, nats, cluster, shadow), **rest)

    return placed


class LiveLog:
    """A `Recording` that ends where the log did when first asked. Its loop runs only while it waits."""

    def __init__(self, runner: asyncio.Runner, reader: "Reader") -> None:
        self.follows = False
        """Whether its events go on for ever instead."""
        self._run = runner.run
        self._reader = reader
        self._unfinished: set[Batches] = set()

    @cached_property
    def start(self) -> Snapshot | None:
        return self._run(self._reader.base())

    @cached_property
    def last_seq(self) -> int:
        return self._run(self._reader.last_seq())

    @cached_property
    def begins(self) -> datetime:
        return self.start.at if self.start else self._time_of(1)

    def events(self, since: Point | None = None, until: Point | None = None) -> Iterator[Event]:
        return self._read(self._before(since), None if self.follows else self.position(until))

    def resume(self, since: Point | None = None, until: Point | None = None) -> tuple[View, Iterator[Event]]:
        view = self.view(self._before(since))
        return view, self.events(view.seq + 1, until)

    def view(self, until: Point | None = None) -> View:
        return self._run(self._reader.view(None if until is None else self.position(until)))

    def is_stopped(self) -> bool:
        return self._run(self._reader.daemon()) is None

    def position(self, until: Point | None) -> int:
        """That of the last event up to a point."""
        if isinstance(until, datetime):
            return self._held.start - 1 + bisect_right(self._held, until, key=self._time_of)
        return self.last_seq if until is None else min(until, self.last_seq)

    def news(self, after: int) -> Iterator[Event]:
        return self._read(after, self._run(self._reader.last_seq()))

    def pause(self, seconds: float) -> None:
        self._run(asyncio.sleep(seconds))

    async def aclose(self) -> None:
        """End the reads that were given up, while the connection still stands."""
        for batches in self._unfinished:
            await batches.aclose()

    @cached_property
    def _held(self) -> range:
        return range(self.start.seq + 1 if self.start else 1, self.last_seq + 1)

    def _before(self, since: Point | None) -> int:
        if isinstance(since, datetime):
            return self._held.start - 1 + bisect_left(self._held, since, key=self._time_of)
        return min(max(self._held.start, since or 0) - 1, self.last_seq)

    def _time_of(self, seq: int) -> datetime:
        event = self._run(self._reader.log.event(seq))
        return event.at if event else UNSTAMPED

    def _read(self, after: int, until: int | None) -> Iterator[Event]:
        return chain.from_iterable(self._batches(after, until))

    def _batches(self, after: int, until: int | None) -> Iterator[Sequence[Event]]:
        batches = cast(Batches, self._reader.events(after, until, follow=True))
        self._unfinished.add(batches)

        async def take() -> Sequence[Event] | None:
            return await anext(batches, None)

        while (batch := self._run(take())) is not None:
            yield batch
        self._unfinished.remove(batches)


@contextmanager
def open_live(where: Place) -> Iterator[LiveLog]:
    from tidegate.daemon.runtime.reader import open_reader

    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        try:
            log = LiveLog(runner, runner.run(stack.enter_async_context(open_reader(where))))
            stack.push_async_callback(log.aclose)
            yield log
        finally:
            runner.run(stack.aclose())


@contextmanager
def open_log(file: Path | None, where: Place) -> Iterator[Recording]:
    with Export(file) if file else open_live(where) as log:
        yield log


def point(log: Recording, option: str, text: str | None) -> Point | None:
    """What the user typed for an option, as a point in this log."""
    if text is None:
        return None
    try:
        found = parse_point(text, datetime.now(UTC), log.begins if isinstance(log, Export) else None)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from None
    if option == "--until":
        first = log.start.seq if log.start else 1
        if found < first if isinstance(found, int) else found < log.begins:
            raise TidegateError(f"this log reaches back only to event {first}, at {when(log.begins)}")
    return found
