"""`tidegate run`."""

from datetime import timedelta
from functools import partial
from typing import Annotated

from typer import BadParameter, Option

from tidegate.daemon.cli import options
from tidegate.daemon.cli.options import ClusterFile, KeepDays, Nats, RayAddress, StateDir

Shadow = Annotated[
    bool, Option("--shadow", envvar="TIDEGATE_SHADOW", help="Record what would be done, and change nothing.")
]
Standby = Annotated[
    bool, Option("--standby", envvar="TIDEGATE_STANDBY", help="Take over when the daemon in charge fails.")
]
Replicas = Annotated[
    int | None,
    Option(
        envvar="TIDEGATE_REPLICAS", min=1, max=5, metavar="N", help="Copies of the log in a NATS cluster."
    ),
]
MetricsAddress = Annotated[
    str | None,
    Option(
        envvar="TIDEGATE_METRICS",
        metavar="HOST:PORT",
        help="For /metrics and /healthz, or `off`. Default: 127.0.0.1:44217, and off in shadow mode.",
    ),
]
KeepGb = Annotated[
    int, Option(envvar="TIDEGATE_KEEP_GB", min=1, metavar="GB", help="How much disk the history may take.")
]


def main(
    file: ClusterFile,
    ray_address: RayAddress = options.RAY_ADDRESS,
    state_dir: StateDir = None,
    nats: Nats = None,
    shadow: Shadow = False,
    standby: Standby = False,
    replicas: Replicas = None,
    metrics: MetricsAddress = None,
    keep_days: KeepDays = options.KEEP_DAYS,
    keep_gb: KeepGb = 20,
) -> None:
    """Scale a Ray cluster. Without --nats, run a nats-server for its log too."""
    if not nats and (standby or (replicas or 1) > 1):
        raise BadParameter(
            "it needs an outside NATS: add --nats URL", param_hint="--standby" if standby else "--replicas"
        )

    from tidegate.daemon.runtime.daemon import Settings, run_daemon
    from tidegate.daemon.runtime.keeper import Retention
    from tidegate.daemon.runtime.metrics import DEFAULT_ADDRESS
    from tidegate.daemon.runtime.service import serve

    metrics = metrics or ("off" if shadow else DEFAULT_ADDRESS)
    settings = Settings(
        file=file,
        place=options.place(state_dir, nats, shadow=shadow),
        ray_address=ray_address,
        retention=Retention(timedelta(days=keep_days), keep_gb * 10**9),
        standby=standby,
        replicas=replicas,
        metrics=None if metrics == "off" else metrics,
    )
    serve(partial(run_daemon, settings))
