"""`tidegate run`."""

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
@options.shadow
@options.standby
@options.setting(
    "--replicas", type=click.IntRange(1, 5), metavar="N", help="Copies of the log in a NATS cluster."
)
@options.setting(
    "--metrics",
    metavar="HOST:PORT",
    help="For /metrics and /healthz, or `off`. Default: 127.0.0.1:44217, and off in shadow mode.",
)
@options.keep_days
@options.setting(
    "--keep-gb", type=click.IntRange(1), default=20, metavar="GB", help="How much disk the history may take."
)
def main(
    file: Path,
    ray_address: str,
    state_dir: Path | None,
    nats: str | None,
    shadow: bool,
    standby: bool,
    replicas: int | None,
    metrics: str | None,
    keep_days: int,
    keep_gb: int,
) -> None:
    """Scale a Ray cluster.

    FILE is Ray's cluster file. Without --nats, the daemon runs a nats-server of its own for the log.
    """
    if not nats and (standby or (replicas or 1) > 1):
        raise click.UsageError(
            f"{'--standby' if standby else '--replicas'} needs an outside NATS: add --nats URL"
        )

    from tidegate.daemon.runtime.daemon import Settings, run_daemon
    from tidegate.daemon.runtime.keeper import Retention
    from tidegate.daemon.runtime.metrics import DEFAULT_ADDRESS, host_and_port
    from tidegate.daemon.runtime.service import serve

    metrics = metrics or ("off" if shadow else DEFAULT_ADDRESS)
    try:
        metrics_at = None if metrics == "off" else host_and_port(metrics)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--metrics") from None
    settings = Settings(
        file=file,
        place=Place.of(state_dir, nats, shadow=shadow),
        ray_address=ray_address,
        retention=Retention(timedelta(days=keep_days), keep_gb * 10**9),
        standby=standby,
        replicas=replicas,
        metrics=metrics_at,
    )
    serve(partial(run_daemon, settings))
