"""Arguments and printing. Each command is a module with a `main`, imported only when it is run."""

import errno
import os
import signal
import sys
from importlib import import_module
from typing import Final, Never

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

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except TidegateError as error:
            _fail(str(error), error.exit_code)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except OSError as error:
            if error.filename:  # Such as a state directory of another user's.
                _fail(f"{error.filename}: {error.strerror}")
            if error.errno not in (errno.EPIPE, errno.ENOSPC):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python would try to flush it again.
            if error.errno == errno.ENOSPC:
                _fail("a write failed, since the disk is full")
            sys.exit(128 + signal.SIGPIPE)  # As with `| head`.


def _fail(text: str, exit_code: int = 1) -> Never:
    print(f"tidegate: {plain(text, lines=True)}", file=sys.stderr)
    sys.exit(exit_code)


def main() -> None:
    # nats-py would import it for WebSockets, which we do not use, at a cost of 0.2 s and 10 MB.
    sys.modules.setdefault("aiohttp", None)  # type: ignore[arg-type]
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
    group = _Tidegate(help=_Tidegate.__doc__, context_settings=settings)
    click.version_option(package_name="tidegate", message="%(version)s")(group)
    for name in [name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS:
        group.add_command(import_module(f"{__name__}.{name}").main, name)
    group(prog_name="tidegate")
