"""`tidegate install`."""

from pathlib import Path

import click

from tidegate.daemon.cli import options
from tidegate.daemon.runtime.install import Manager, Wishes, install
from tidegate.events.words import plain

manager_option = click.option(
    "--manager",
    type=click.Choice([each.value for each in Manager]),
    callback=lambda _context, _option, value: value and Manager(value),
    help="systemd, the user's own systemd, or neither. Default: whichever there is.",
)
root_option = click.option(
    "--root", type=options.PATH, metavar="DIR", help="Change only files, under this directory."
)


def absolute(path: Path | None) -> Path | None:
    return path and path.expanduser().absolute()


@click.command()
@click.argument("file", type=options.PATH, default="~/ray_bootstrap_config.yaml")
@options.ray_address
@options.state_dir
@options.nats
@click.option(
    "--nats-config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also run a server of the NATS at --nats here.",
)
@click.option(
    "--workers",
    type=click.IntRange(0, 64),
    default=0,
    metavar="N",
    help="Cloud workers beside the daemon's own.",
)
@options.shadow
@options.standby
@manager_option
@root_option
def main(
    file: Path,
    ray_address: str,
    state_dir: Path | None,
    nats: str | None,
    nats_config: Path | None,
    workers: int,
    shadow: bool,
    standby: bool,
    manager: Manager | None,
    root: Path | None,
) -> None:
    """Run the daemon as a service on this machine.

    FILE is the cluster file, by default the one that `ray up` leaves. It is safe to repeat: that restarts
    the daemon, and no node.
    """
    if not nats and (standby or nats_config):
        raise click.UsageError(f"{'--standby' if standby else '--nats-config'} needs --nats URL")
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
