"""The arguments and options that several commands share."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Final

import click

Main = Callable[..., None]

PATH: Final = click.Path(path_type=Path, readable=False)
"""Whoever opens the file says what is wrong with it."""

flag: Final = partial(click.option, is_flag=True)


def setting(name: str, **details: Any) -> Callable[[Main], Main]:
    """An option whose default comes from the `TIDEGATE_` variable of the same name."""
    variable = f"TIDEGATE_{name.removeprefix('--').replace('-', '_').upper()}"
    return click.option(name, envvar=variable, show_envvar=True, show_default=True, **details)


as_json: Final = flag("--json", "as_json", help="Print only JSON.")
cluster_file: Final = click.argument("file", type=PATH)
state_dir: Final = setting(
    "--state-dir",
    type=PATH,
    metavar="DIR",
    help="The daemon's state. Default: /var/lib/tidegate if it exists, else ~/.local/state/tidegate.",
)
nats: Final = setting("--nats", metavar="URL", help="An outside NATS. Separate servers with commas.")
ray_address: Final = setting(
    "--ray-address", default="127.0.0.1:6379", metavar="HOST:PORT", help="Ray's GCS."
)
shadow: Final = setting("--shadow", is_flag=True, help="Record what would be done, and change nothing.")
standby: Final = setting("--standby", is_flag=True, help="Take over when the daemon in charge fails.")
keep_days: Final = setting(
    "--keep-days",
    type=click.IntRange(1, 36_500),
    default=30,
    metavar="DAYS",
    help="How long history is kept.",
)
