"""Reads an exported log. A line that is missing, out of order or damaged is named, never skipped."""

import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import chain, dropwhile
from pathlib import Path
from typing import Final, Self

import msgspec

from tidegate.daemon.core.snapshot import Snapshot, restore
from tidegate.daemon.core.view import View
from tidegate.daemon.history.points import Point, reached, up_to
from tidegate.daemon.history.replay import fold
from tidegate.events import FORMAT, Event
from tidegate.events.base import UNSTAMPED
from tidegate.events.codec import ANY_EVENT
from tidegate.events.errors import TidegateError
from tidegate.events.export import open_export

CHUNK_BYTES: Final = 1 << 16
MAX_LINE_BYTES: Final = 1 << 27
"""Room for a snapshot of the largest cluster."""
MAX_PROBLEMS: Final = 20
UNDECODABLE: Final = (msgspec.DecodeError, UnicodeError, RecursionError)
DECODER: Final[msgspec.json.Decoder[Event]] = msgspec.json.Decoder(ANY_EVENT, strict=False)
"""Lax, since other tools write whole numbers as `1.0`."""


class BadExport(TidegateError):
    """Its text names each line that is missing, out of order or damaged."""


class _FirstLine(msgspec.Struct):
    type: str
    at: datetime = UNSTAMPED
    last_seq: int | None = None
    format: int = FORMAT


class Export:
    """A `Recording`, read once and in constant memory. It yields events up to the first bad line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.start: Snapshot | None = None
        self.last_seq: int | None = None
        self._lines_read = 0

    def __enter__(self) -> Self:
        with self._reading():
            self._file = open_export(self.path, "rb")
        try:
            self._read_first_line()
        except BadExport:
            self._file.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Event]:
        return chain.from_iterable(self._batches())

    def events(self, since: Point | None = None, until: Point | None = None) -> Iterator[Event]:
        return dropwhile(lambda event: not reached(event, since), up_to(self, until))

    def resume(self, since: Point | None = None, until: Point | None = None) -> tuple[View, Iterator[Event]]:
        view, events = restore(self.start) if self.start else View(), up_to(self, until)
        for event in events:
            if reached(event, since):
                return view, chain([event], events)
            fold(view, (event,))
        return view, events

    def view(self, until: Point | None = None) -> View:
        return fold(*self.resume(None, until))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error) as error:
            raise BadExport(f"cannot read {self.path}: {getattr(error, 'strerror', '') or error}") from error

    def _read_first_line(self) -> None:
        with self._reading():
            while (line := self._file.readline(MAX_LINE_BYTES).removeprefix(BOM_UTF8)).isspace():
                self._lines_read += 1
        if not line:
            raise BadExport(f"{self.path} is empty")
        try:
            first = msgspec.json.decode(line, type=_FirstLine, strict=False)
            if first.type == "snapshot":
                self.start, line = msgspec.json.decode(line, type=Snapshot, strict=False), b"\n"
        except UNDECODABLE as error:
            raise BadExport(
                f"{self.path}: line {self._lines_read + 1} is damaged ({error}). "
                "An export is UTF-8 text with one JSON event a line, as `tidegate events --json` writes it."
            ) from error
        if first.format > FORMAT:
            raise BadExport(f"{self.path} has format {first.format}, which needs a newer tidegate")
        self.last_seq, self.begins, self._first = first.last_seq, first.at, line

    def _chunks(self) -> Iterator[bytes]:
        yield self._first
        with self._reading():
            while chunk := self._file.read(CHUNK_BYTES):
                yield chunk + self._file.readline(MAX_LINE_BYTES)

    def _batches(self) -> Iterator[list[Event]]:
        seq = self.start.seq if self.start else 0
        chunks = self._chunks()
        for chunk in chunks:
            try:
                batch = DECODER.decode_lines(chunk)
            except UNDECODABLE:
                batch = None
            if batch is None or [event.seq for event in batch] != [*range(seq + 1, seq + 1 + len(batch))]:
                lines = chain.from_iterable(each.splitlines() for each in chain([chunk], chunks))
                yield from self._line_by_line(lines, seq)
                return
            seq += len(batch)
            self._lines_read += chunk.count(b"\n")
            yield batch
        yield from self._line_by_line((), seq)

    def _line_by_line(self, lines: Iterable[bytes], seq: int) -> Iterator[list[Event]]:
        audit = _Audit(seq)
        for number, line in enumerate(lines, self._lines_read + 1):
            if line.strip() and (event := audit.check(number, line)):
                yield [event]
            if len(audit.problems) > MAX_PROBLEMS:
                break
        if problems := audit.finish(self.last_seq):
            raise BadExport("\n  ".join([f"{self.path} is not a whole log:", *problems]))


class _Audit:
    """Tells lines that are missing from those that are damaged or have only moved."""

    def __init__(self, seq: int) -> None:
        self.seq = seq
        self.problems: list[tuple[int, str]] = []
        self._gaps: list[tuple[int, range]] = []
        self._damaged = 0
        self._number = 0

    def check(self, number: int, line: bytes) -> Event | None:
        """The line's event, while nothing is wrong yet."""
        self._number = number
        try:
            event = DECODER.decode(line)
        except UNDECODABLE as error:
            self._damaged += 1
            self.problems.append((number, f"line {number} is damaged: {error}"))
            return None
        if event.seq <= self.seq:
            self._place(number, event.seq)
            return None
        if event.seq > self.seq + 1 + self._damaged:
            self._gaps.append((number, range(self.seq + 1 + self._damaged, event.seq)))
        self.seq, self._damaged = event.seq, 0
        if len(self._gaps) > MAX_PROBLEMS:
            self.problems, self._gaps = self._all(), []
        return None if self.problems or self._gaps else event

    def finish(self, last_seq: int | None) -> list[str]:
        problems = [text for _, text in self._all()]
        if len(problems) > MAX_PROBLEMS:
            return [*problems[:MAX_PROBLEMS], "and more: was the file filtered or sorted?"]
        if last_seq is not None and self.seq + self._damaged < last_seq:
            lost = _missing(range(self.seq + self._damaged + 1, last_seq + 1))
            problems.append(f"the file is cut off: {lost} at its end")
        return problems

    def _place(self, number: int, seq: int) -> None:
        for index, (line, gap) in enumerate(self._gaps):
            if seq in gap:
                rest = (range(gap.start, seq), range(seq + 1, gap.stop))
                self._gaps[index : index + 1] = [(line, part) for part in rest if part]
                self.problems.append(
                    (number, f"line {number} is out of order: event {seq} belongs before line {line}")
                )
                return
        problem = f"repeats event {seq}" if seq > 0 else "is damaged: it has no `seq`"
        self._damaged += seq <= 0
        self.problems.append((number, f"line {number} {problem}"))

    def _all(self) -> list[tuple[int, str]]:
        return sorted(
            self.problems + [(line, f"{_missing(gap)} before line {line}") for line, gap in self._gaps]
        )


def _missing(gap: range) -> str:
    first, last = gap.start, gap.stop - 1
    return f"event {first} is missing" if first == last else f"events {first} to {last} are missing"
