"""The options that choose a log, live or exported, and points in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any, Final

import click

from tidegate.daemon.cli import options
from tidegate.daemon.history.export import Export
from tidegate.daemon.history.points import EXAMPLES, Point, parse_point, when
from tidegate.daemon.history.replay import Recording
from tidegate.daemon.runtime.live_log import open_live
from tidegate.daemon.runtime.place import Place
from tidegate.events.errors import TidegateError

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
