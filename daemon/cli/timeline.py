"""`tidegate timeline`."""

from pathlib import Path

import click

from tidegate.daemon.cli import logs, options
from tidegate.daemon.cli.logs import open_log, point
from tidegate.daemon.cli.output import print_json
from tidegate.daemon.history.timeline import page
from tidegate.daemon.runtime.place import Place
from tidegate.events.export import replacing


@click.command()
@logs.log_file
@click.option(
    "--output",
    "-o",
    type=options.PATH,
    default="timeline.html",
    show_default=True,
    metavar="PAGE.html",
    help="The page to write.",
)
@logs.since
@logs.until
@options.as_json
@logs.live_log
def main(
    file: Path | None, output: Path, since: str | None, until: str | None, as_json: bool, where: Place
) -> None:
    """Draw the history as one HTML page."""
    if file and output.resolve() == file.resolve():
        raise click.BadParameter(
            "the page would replace the log that it is drawn from", param_hint="--output"
        )
    with open_log(file, where) as log, replacing(output) as draft:
        stretch = log.resume(point(log, "--since", since), point(log, "--until", until))
        draft.write_text(page(*stretch), "utf-8")
    if as_json:
        print_json({"page": str(output)})
    else:
        print(f"Wrote {output}")
