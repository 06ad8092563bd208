"""Putting the daemon under a manager that keeps it running, and taking it away again."""

import os
import sys
from pathlib import Path

from tidegate.daemon import config
from tidegate.daemon.runtime.install import background, nats_release
from tidegate.daemon.runtime.install.systemd import Systemd, best_manager
from tidegate.daemon.runtime.install.wishes import Manager, Wishes
from tidegate.daemon.runtime.place import SYSTEM_STATE_DIR, default_state_dir
from tidegate.events.errors import TidegateError

__all__ = ["Manager", "Wishes", "install", "uninstall"]


def install(wishes: Wishes, manager: Manager | None, root: Path | None) -> list[str]:
    """Start the daemon, or restart it, and say what was done. Under a `root`, only write the files."""
    if os.geteuid() == 0 and os.environ.get("SUDO_USER", "root") != "root":
        raise TidegateError(
            "run this without sudo, as the user who has the cluster's files; it calls sudo itself"
        )
    described = config.read(wishes.file)
    manager = manager or (Manager.SYSTEM if root else best_manager())
    state_dir = wishes.state_dir or (SYSTEM_STATE_DIR if manager is Manager.SYSTEM else default_state_dir())
    environment = wishes.environment(os.environ) | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
        "TIDEGATE_STATE_DIR": str(state_dir),
    }
    if wishes.nats_config or not wishes.nats:
        environment["TIDEGATE_NATS_SERVER"] = nats_release.find_or_fetch()
    warnings = [f"warning: {warning}" for warning in described.all_warnings]
    if manager is not Manager.NONE:
        hosts_raylets = described.cluster.provider == "process"
        return warnings + Systemd(manager, root).install(wishes, environment, hosts_raylets)
    if wishes.workers or wishes.nats_config or root:
        raise TidegateError("--workers, --nats-config and --root need systemd")
    return warnings + background.start(state_dir, environment)


def uninstall(manager: Manager | None, state_dir: Path | None, root: Path | None) -> list[str]:
    """Stop and remove whatever `install` set up. Nodes and the log stay."""
    said = []
    for each in [manager] if manager else list(Manager):
        if each is not Manager.NONE:
            said += Systemd(each, root).uninstall()
        elif not root and background.stop(state_dir or default_state_dir()):
            said.append("Stopped the daemon that ran in the background.")
    if not said:
        return ["tidegate is not installed here."]
    return [*said, "The log is kept. The cluster's workers keep running, and nothing scales them now."]
