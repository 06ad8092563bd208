"""`tidegate worker`."""

from datetime import timedelta
from functools import partial

from tidegate.daemon.cli import options
from tidegate.daemon.cli.options import ClusterFile, KeepDays, Nats, RayAddress, StateDir


def main(
    file: ClusterFile,
    ray_address: RayAddress = options.RAY_ADDRESS,
    state_dir: StateDir = None,
    nats: Nats = None,
    keep_days: KeepDays = options.KEEP_DAYS,
) -> None:
    """Share the daemon's launches, set-ups and terminations, as a further process."""
    from tidegate.daemon.runtime.service import serve
    from tidegate.daemon.runtime.worker import run_worker

    serve(partial(run_worker, file, options.place(state_dir, nats), ray_address, timedelta(days=keep_days)))
