"""`tidegate replay`."""

from collections.abc import Iterator
from pathlib import Path

import click
from msgspec.structs import asdict

from tidegate.daemon.cli import logs, options
from tidegate.daemon.cli.events import line
from tidegate.daemon.cli.logs import open_log, point
from tidegate.daemon.cli.output import print_json, print_warnings
from tidegate.daemon.cli.status import list_all, show
from tidegate.daemon.core.view import View
from tidegate.daemon.history.export import BadExport
from tidegate.daemon.history.points import when
from tidegate.daemon.history.replay import Recording
from tidegate.daemon.history.status import status_of
from tidegate.daemon.history.steps import steps
from tidegate.daemon.history.verify import Mismatch, verify
from tidegate.daemon.history.what_if import what_if
from tidegate.daemon.runtime.place import Place
from tidegate.events import Event
from tidegate.events.sentences import listing
from tidegate.events.words import counted, plain

Stretch = tuple[View, Iterator[Event]]


@click.command()
@logs.log_file
@logs.since
@logs.until
@options.flag("--steps", "stepwise", help="Show what each event changed.")
@options.flag("--verify", "check", help="Decide again, and exit 1 at a difference.")
@click.option(
    "--with",
    "other",
    type=options.PATH,
    metavar="FILE",
    help="Show what this cluster file would have decided.",
)
@list_all
@options.as_json
@logs.live_log
def main(
    file: Path | None,
    since: str | None,
    until: str | None,
    stepwise: bool,
    check: bool,
    other: Path | None,
    every: bool,
    as_json: bool,
    where: Place,
) -> None:
    """Show the cluster at any point, or make its decisions again."""
    modes = stepwise + check + (other is not None)
    if modes > 1:
        raise click.UsageError("choose one of --steps, --verify and --with")
    if since and not modes:
        raise click.UsageError(
            "--since goes with --steps, --verify or --with. For the view at a point, use --until"
        )
    with open_log(file, where) as log:
        first, last = point(log, "--since", since), point(log, "--until", until)
        if stepwise:
            _steps(log.resume(first, last), as_json)
        elif check:
            _verify(log, log.resume(first, last), last is None, as_json)
        elif other:
            _what_if(log.resume(first, last), other, as_json)
        else:
            view = log.view(last)
            show(status_of(view, view.at), as_json, every)


def _steps(stretch: Stretch, as_json: bool) -> None:
    for step in steps(*stretch):
        if as_json:
            print_json(step)
            continue
        print(line(step.event))
        for change in step.changes:
            print(plain(f"{'':9}{change.subject}: {change.before or 'none'} -> {change.after or 'none'}"))


def _verify(log: Recording, stretch: Stretch, to_the_end: bool, as_json: bool) -> None:
    view, events = stretch
    try:
        checked = verify(events, view, exact=log.start is None or log.start.exact)
        if checked.unfinished and to_the_end and log.last_seq is None:
            lacking = counted(checked.unfinished, "command")
            raise Mismatch(
                view.seq + 1,
                f"the file ends at event {view.seq}, with {lacking} of its last decision missing",
            )
    except (Mismatch, BadExport) as error:
        if as_json:
            print_json({"verified": False, "seq": getattr(error, "seq", view.seq + 1), "problem": str(error)})
        raise
    if as_json:
        print_json({"verified": True, **asdict(checked)})
        return
    counts = f"{counted(checked.decisions, 'decision')} and {counted(checked.commands, 'command')}"
    print(f"Verified {counts} in {counted(checked.events, 'event')}: deciding again gives the same.")
    if checked.unfinished:
        print(f"The log ends before {counted(checked.unfinished, 'command')} of its last decision.")


def _what_if(stretch: Stretch, path: Path, as_json: bool) -> None:
    from tidegate.daemon.config import load

    config, _ = load(path, with_prices=False)  # The cloud's prices are in the log.
    print_warnings(config.warnings)
    comparisons = what_if(*stretch, config.cluster)
    if as_json:
        print_json({"decisions": list(comparisons)})
        return
    shown = differing = 0
    for each in comparisons:
        shown, differing = shown + 1, differing + (not each.same)
        print(f"{each.seq:>7}  {when(each.at)}")
        sides = {"both": each.recorded} if each.same else {"recorded": each.recorded, "instead": each.instead}
        for name, side in sides.items():
            print(plain(f"{'':9}{name + ':':<10}{listing(side.sentences, '; ') or 'nothing'}"))
    print(plain(f"{path} decides otherwise at {differing:,} of these {counted(shown, 'decision')}."))
