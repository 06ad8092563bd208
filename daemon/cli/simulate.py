"""`tidegate simulate`."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Final

import click
from msgspec.structs import asdict, replace

from tidegate.daemon.cli import options
from tidegate.daemon.cli.output import plain, print_json, print_table, print_warnings
from tidegate.events import Cluster, sentences, words

if TYPE_CHECKING:
    from tidegate.daemon.simulation.outcome import Outcome

LISTING_S: Final = 600
"""This cloud springs no surprises, so listing it more often would only take time."""


@click.command()
@options.cluster_file
@click.argument("workload", type=options.PATH, metavar="WORKLOAD.csv")
@click.option(
    "--boot-seconds",
    type=click.FloatRange(0, 86_400),
    default=90,
    show_default=True,
    metavar="SECONDS",
    help="From launch until a node joins.",
)
@click.option("--seed", default=0, metavar="N", help="Varies boot times, placement and Ray's miscounts.")
@click.option(
    "--log", type=options.PATH, metavar="FILE", help="Write the log here, for explain and timeline."
)
@options.as_json
def main(file: Path, workload: Path, boot_seconds: float, seed: int, log: Path | None, as_json: bool) -> None:
    """Show what a workload would cost and how long it would wait.

    FILE is Ray's cluster file. WORKLOAD.csv has a row for each task, and the columns arrival_s, duration_s
    and one for each resource.
    """
    from rich.console import Console
    from rich.progress import Progress

    from tidegate.daemon.config import load
    from tidegate.daemon.simulation import CloudTraits, World
    from tidegate.daemon.simulation.outcome import play
    from tidegate.daemon.simulation.workload import read_workload
    from tidegate.events.export import save

    if math.isnan(boot_seconds):
        raise click.BadParameter("it must be a number", param_hint="--boot-seconds")
    config, cloud_prices = load(file)
    cluster = _priced(config.cluster, cloud_prices)
    tasks = read_workload(workload, {name for each in cluster.node_types.values() for name in each.resources})
    print_warnings(config.warnings)
    world = World(cluster, seed=seed, cloud=CloudTraits(boot_s=boot_seconds, listing_s=LISTING_S))
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Simulating", total=len(tasks))
        outcome = world.run(lambda: play(world, tasks, lambda done: progress.update(bar, completed=done)))
    if as_json:
        print_json(outcome)
    else:
        _show(outcome, cluster)
    if log:
        save(log, world.log.events, len(world.log.events))


def _priced(cluster: Cluster, cloud_prices: Mapping[str, float]) -> Cluster:
    """With the real cloud's price for each type that the file gives none."""
    types = {
        name: replace(each, price_per_hour=cloud_prices.get(name)) if each.price_per_hour is None else each
        for name, each in cluster.node_types.items()
    }
    return replace(cluster, node_types=types)


def _show(outcome: "Outcome", cluster: Cluster) -> None:
    print(
        f"{words.counted(outcome.tasks_finished, 'task')} ran in {words.duration(outcome.simulated_s)} "
        f"of simulated time, for {words.dollars(outcome.bill)}.\n"
        f"Wait: {words.duration(outcome.mean_wait_s)} on average, {words.duration(outcome.p95_wait_s)} "
        "at the 95th percentile.\n"
        f"From submission to finish: {words.duration(outcome.mean_time_s)} on average.\n"
        f"{words.counted(outcome.nodes_launched, 'node')} launched, at most {outcome.peak_nodes:,} at once."
    )
    if outcome.bill:
        parts = asdict(outcome.spend).items()
        rows = [[name, words.dollars(part), f"{part / outcome.bill:.0%}"] for name, part in parts]
        print_table(["Spent on", "Dollars>", "Share>"], rows)
    if outcome.launched:
        print_table(["Node type", "Launched>"], [[name, f"{n:,}"] for name, n in outcome.launched.items()])
    if guessed := [name for name in outcome.launched if cluster.node_types[name].price_per_hour is None]:
        print(plain(f"Prices are estimates from resources for {sentences.listing(guessed)}."))
    for bundles in outcome.never_ran:
        print(plain(f"Never ran: {words.bundles(bundles)}. `tidegate plan` tells why."))
