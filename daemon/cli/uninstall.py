"""`tidegate uninstall`."""

from tidegate.daemon.cli.install import Root, Under, absolute
from tidegate.daemon.cli.options import StateDir
from tidegate.daemon.runtime.install import uninstall
from tidegate.events.words import plain


def main(state_dir: StateDir = None, manager: Under = None, root: Root = None) -> None:
    """Stop and remove the service. The cluster's nodes keep running, and the log is kept."""
    print(*map(plain, uninstall(manager, absolute(state_dir), absolute(root))), sep="\n")
