"""`tidegate uninstall`."""

from pathlib import Path

import click

from tidegate.daemon.cli import options
from tidegate.daemon.cli.install import absolute, manager_option, root_option
from tidegate.daemon.runtime.install import Manager, uninstall
from tidegate.events.words import plain


@click.command()
@options.state_dir
@manager_option
@root_option
def main(state_dir: Path | None, manager: Manager | None, root: Path | None) -> None:
    """Stop and remove the service. The cluster's nodes keep running, and the log is kept."""
    print(*map(plain, uninstall(manager, absolute(state_dir), absolute(root))), sep="\n")
