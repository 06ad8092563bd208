"""Arguments and printing. Each command is a module with a `main`, imported only when it is run."""

import os
import sys
from importlib import import_module
from typing import Any, Final

import click

from tidegate.events.errors import TidegateError
from tidegate.events.words import plain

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


class _Tidegate(click.Group):
    """An autoscaler for Ray that buys what is needed, and can say why."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TidegateError as error:
            print(f"tidegate: {plain(str(error), lines=True)}", file=sys.stderr)
            sys.exit(error.exit_code)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:  # As with `| head`. Python's own exit would try to flush again.
            os._exit(0)


def main() -> None:
    # nats-py would import it for WebSockets, which we do not use, at a cost of 0.2 s and 10 MB.
    sys.modules.setdefault("aiohttp", None)  # type: ignore[arg-type]
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
    group = _Tidegate(help=_Tidegate.__doc__, context_settings=settings)
    click.version_option(package_name="tidegate", message="%(version)s")(group)
    for name in [name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS:
        group.add_command(import_module(f"{__name__}.{name}").main, name)
    group(prog_name="tidegate")
