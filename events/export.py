"""A log as a file: one event a line, complete in itself.

The first line has one more key, `last_seq`, by which a file that was cut off is recognised. Where
the log does not reach back to its beginning, that line is a snapshot of all that came before.
"""

import gzip
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, cast

from msgspec import Struct

from tidegate.events.base import Event
from tidegate.events.codec import encode
from tidegate.events.errors import TidegateError


def write(file: IO[bytes], events: Iterable[Event], last_seq: int, start: Struct | None = None) -> None:
    lines = map(encode, chain([start] if start else [], events))
    file.writelines(b'%s,"last_seq":%d}\n' % (line[:-1], last_seq) for line in islice(lines, 1))
    file.writelines(line + b"\n" for line in lines)


def save(path: Path, events: Iterable[Event], last_seq: int, start: Struct | None = None) -> None:
    """Write a whole export, or nothing. A name that ends in `.gz` is compressed."""
    with replacing(path) as draft, open_export(draft, "wb") as file:
        write(file, events, last_seq, start)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the file's place once it is whole. A pipe or device is written as it is."""
    try:
        if path.exists() and not path.is_file():
            yield path
            return
        target = path.resolve()
        draft = target.with_name(f".draft-{path.name}")
        try:
            yield draft
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TidegateError(f"cannot write {path}: {error.strerror or error}") from error


def open_export(path: Path, mode: str) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path, mode, 6) if path.suffix == ".gz" else path.open(mode))
