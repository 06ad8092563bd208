"""`tidegate timeline`."""

from pathlib import Path
from typing import Annotated

import typer

from tidegate.daemon.cli.logs import LogFile, Since, Until, open_log, point
from tidegate.daemon.cli.options import ClusterName, Nats, Shadow, StateDir, place
from tidegate.daemon.cli.output import AsJson, print_json
from tidegate.daemon.history.timeline import page
from tidegate.events.export import replacing


def main(
    file: LogFile = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PAGE.html", help="The page to write.")
    ] = Path("timeline.html"),
    since: Since = None,
    until: Until = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    nats: Nats = None,
    cluster: ClusterName = None,
    shadow: Shadow = False,
) -> None:
    """Draw the history as one HTML page."""
    if file and output.resolve() == file.resolve():
        raise typer.BadParameter(
            "the page would replace the log that it is drawn from", param_hint="--output"
        )
    with open_log(file, place(state_dir, nats, cluster, shadow)) as log, replacing(output) as draft:
        stretch = log.resume(point(log, "--since", since), point(log, "--until", until))
        draft.write_text(page(*stretch), "utf-8")
    if as_json:
        print_json({"page": str(output)})
    else:
        print(f"Wrote {output}")
