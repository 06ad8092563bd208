"""`tidegate install`."""

from pathlib import Path
from typing import Annotated, Final

from typer import Argument, BadParameter, Option

from tidegate.daemon.cli import options
from tidegate.daemon.cli.options import Nats, RayAddress, StateDir
from tidegate.daemon.cli.run import Shadow, Standby
from tidegate.daemon.runtime.install import Manager, Wishes, install
from tidegate.events.words import plain

BOOTSTRAP_FILE: Final = Path("~/ray_bootstrap_config.yaml")

File = Annotated[Path, Argument(metavar="[FILE]", help="The cluster file. `ray up` leaves the default one.")]
Workers = Annotated[int, Option(min=0, max=64, metavar="N", help="Cloud workers beside the daemon's own.")]
NatsConfig = Annotated[
    Path | None,
    Option(metavar="FILE", exists=True, dir_okay=False, help="Also run a server of the NATS at --nats here."),
]
Under = Annotated[
    Manager | None,
    Option("--manager", help="systemd, the user's own systemd, or neither. Default: whichever there is."),
]
Root = Annotated[Path | None, Option(metavar="DIR", help="Change only files, under this directory.")]


def absolute(path: Path | None) -> Path | None:
    return path and path.expanduser().absolute()


def main(
    file: File = BOOTSTRAP_FILE,
    ray_address: RayAddress = options.RAY_ADDRESS,
    state_dir: StateDir = None,
    nats: Nats = None,
    nats_config: NatsConfig = None,
    workers: Workers = 0,
    shadow: Shadow = False,
    standby: Standby = False,
    manager: Under = None,
    root: Root = None,
) -> None:
    """Run the daemon as a service on this machine. Safe to repeat: it restarts the daemon, and no node."""
    if not nats and (standby or nats_config):
        raise BadParameter("add --nats URL", param_hint="--standby" if standby else "--nats-config")
    wishes = Wishes(
        file=file.expanduser().absolute(),
        ray_address=ray_address,
        state_dir=absolute(state_dir),
        nats=nats,
        nats_config=absolute(nats_config),
        workers=workers,
        shadow=shadow,
        standby=standby,
    )
    print(*map(plain, install(wishes, manager, absolute(root))), sep="\n")
