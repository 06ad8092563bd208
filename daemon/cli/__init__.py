"""Arguments and printing. Each command is a module with a `main`, imported only when it is run."""

import os
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated, Final

import typer

from tidegate.events.errors import TidegateError

COMMANDS: Final = (
    "demo",
    "check",
    "plan",
    "simulate",
    "run",
    "worker",
    "install",
    "uninstall",
    "status",
    "explain",
    "events",
    "replay",
    "timeline",
    "schema",
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(version("tidegate"))
        raise typer.Exit


def _top(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """An autoscaler for Ray that buys what is needed, and can say why."""


def main() -> None:
    # nats-py would import it for WebSockets, which we do not use, at a cost of 0.2 s and 10 MB.
    sys.modules.setdefault("aiohttp", None)  # type: ignore[arg-type]
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_top)
    for name in [name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS:
        app.command(name)(import_module(f"{__name__}.{name}").main)
    try:
        app(prog_name="tidegate")
    except TidegateError as error:
        from tidegate.daemon.cli.output import plain

        print(f"tidegate: {plain(str(error), lines=True)}", file=sys.stderr)
        sys.exit(error.exit_code)
    except BrokenPipeError:
        os._exit(0)
