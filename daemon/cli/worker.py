"""`tidegate worker`."""

from datetime import timedelta
from functools import partial
from pathlib import Path

import click

from tidegate.daemon.cli import options
from tidegate.daemon.runtime.place import Place


@click.command()
@options.cluster_file
@options.ray_address
@options.state_dir
@options.nats
@options.keep_days
def main(file: Path, ray_address: str, state_dir: Path | None, nats: str | None, keep_days: int) -> None:
    """Share the daemon's cloud work, as a further process."""
    from tidegate.daemon.runtime.service import serve
    from tidegate.daemon.runtime.worker import run_worker

    serve(partial(run_worker, file, Place.of(state_dir, nats), ray_address, timedelta(days=keep_days)))
