"""The options that say where the log is, and those that `run` and `worker` share."""

from pathlib import Path
from typing import Annotated, Final

from typer import Argument, Option

from tidegate.daemon.runtime.place import Place, default_state_dir

StateDir = Annotated[
    Path | None,
    Option(
        "--state-dir",
        envvar="TIDEGATE_STATE_DIR",
        metavar="DIR",
        help="The daemon's state. Default: /var/lib/tidegate if it exists, else ~/.local/state/tidegate.",
    ),
]
Nats = Annotated[
    str | None,
    Option(
        "--nats", envvar="TIDEGATE_NATS", metavar="URL", help="An outside NATS. Separate servers with commas."
    ),
]
ClusterName = Annotated[
    str | None,
    Option(
        "--cluster", envvar="TIDEGATE_CLUSTER", metavar="NAME", help="Which log, where NATS holds several."
    ),
]
Shadow = Annotated[bool, Option("--shadow", help="Read the log of `run --shadow`.")]

ClusterFile = Annotated[Path, Argument(metavar="FILE", help="Ray's cluster file.")]
RayAddress = Annotated[
    str, Option("--ray-address", envvar="TIDEGATE_RAY_ADDRESS", metavar="HOST:PORT", help="Ray's head.")
]
KeepDays = Annotated[
    int,
    Option(envvar="TIDEGATE_KEEP_DAYS", min=1, max=36_500, metavar="DAYS", help="How long history is kept."),
]
RAY_ADDRESS: Final = "127.0.0.1:6379"
KEEP_DAYS: Final = 30


def place(
    state_dir: Path | None, nats: str | None, cluster: str | None = None, shadow: bool = False
) -> Place:
    return Place((state_dir or default_state_dir()).expanduser().absolute(), nats or None, cluster, shadow)
