"""`tidegate events`."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from tidegate.daemon.cli import logs, options
from tidegate.daemon.cli.logs import open_log, point
from tidegate.daemon.core.snapshot import take
from tidegate.daemon.history.kinds import of_kinds
from tidegate.daemon.history.lookup import about
from tidegate.daemon.history.points import Point
from tidegate.daemon.runtime.live_log import LiveLog
from tidegate.daemon.runtime.place import Place
from tidegate.events import Command, Event, Moment, export
from tidegate.events.codec import encode
from tidegate.events.sentences import is_failure, sentence
from tidegate.events.words import counted


@click.command()
@logs.log_file
@click.option("--node", "nodes", multiple=True, metavar="NODE", help="Only those about this node.")
@click.option(
    "--kind",
    "--type",
    "kinds",
    multiple=True,
    metavar="KIND",
    help="A type or a word of one (launch), decisions or failures.",
)
@logs.since
@logs.until
@options.flag("--follow", "-f", help="Go on as events come.")
@click.option(
    "--export",
    "-o",
    "export_to",
    type=options.PATH,
    metavar="FILE",
    help="Write a file that `replay` reads. FILE.gz is compressed.",
)
@options.as_json
@logs.live_log
def main(
    file: Path | None,
    nodes: tuple[str, ...],
    kinds: tuple[str, ...],
    since: str | None,
    until: str | None,
    follow: bool,
    export_to: Path | None,
    as_json: bool,
    where: Place,
) -> None:
    """Print the log, or export it."""
    if export_to and (file or nodes or kinds or follow):
        raise click.UsageError(
            "an export is a whole stretch of the live log: narrow it with --since and --until"
        )
    if follow and (file or until):
        raise click.UsageError("--follow goes with the live log, and not with --until")
    try:
        wanted = of_kinds(_each(kinds)) if kinds else None
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--kind") from None
    with open_log(file, where) as log:
        first, last = point(log, "--since", since), point(log, "--until", until)
        if isinstance(log, LiveLog):
            log.follows = follow
            if export_to or (as_json and not (nodes or kinds or since or follow)):
                _export(log, first, last, export_to)
                return
        events = about(_each(nodes), *log.resume(first, last)) if nodes else log.events(first, last)
        _print(filter(wanted, events), as_json, follow)


def _each(lists: Iterable[str]) -> list[str]:
    return [name.strip() for each in lists for name in each.split(",") if name.strip()]


def _export(log: LiveLog, since: Point | None, until: Point | None, path: Path | None) -> None:
    view, events = log.resume(since, until)
    whole = view.seq == (log.start.seq if log.start else 0)
    start, last_seq = log.start if whole else take(view), log.position(until)
    if last_seq < view.seq:
        raise click.UsageError("--since lies after --until")
    if path is None:
        export.write(sys.stdout.buffer, events, last_seq, start)
    else:
        export.save(path, events, last_seq, start)
        print(f"Wrote {counted(last_seq - view.seq, 'event')} to {path}", file=sys.stderr)


def _print(events: Iterable[Event], as_json: bool, at_once: bool) -> None:
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    event = None
    for event in events:
        if as_json:
            sys.stdout.buffer.write(encode(event) + b"\n")
        else:
            print(line(event, coloured))
        if at_once:
            sys.stdout.flush()
    if event is None and not as_json:
        print("No event matches.", file=sys.stderr)


def line(event: Event, coloured: bool = False) -> str:
    time = event.at.astimezone().isoformat(" ", "milliseconds")[:23]
    text = f"{event.seq:>7}  {time}  {event.type:<21}  {sentence(event)}"
    if not coloured:
        return text
    failed = is_failure(event)
    return click.style(
        text,
        fg="red" if failed else None,
        bold=isinstance(event, Command) or None,
        dim=isinstance(event, Moment) or None,
    )
