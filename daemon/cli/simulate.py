"""`tidegate simulate`."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Final

import typer

from tidegate.daemon.cli.output import AsJson, console, print_json, table
from tidegate.events import words

if TYPE_CHECKING:
    from tidegate.daemon.simulation.outcome import Outcome

LISTING_S: Final = 600
"""This cloud springs no surprises, so listing it more often would only take time."""


def main(
    file: Annotated[Path, typer.Argument(help="The cluster file.")],
    workload: Annotated[
        Path, typer.Argument(help="A CSV file: arrival_s, duration_s, a column per resource.")
    ],
    boot_seconds: Annotated[
        float, typer.Option(min=0, max=86_400, help="From launch until a node joins.")
    ] = 90,
    seed: Annotated[int, typer.Option(help="Varies boot times, placement and Ray's miscounts.")] = 0,
    log: Annotated[Path | None, typer.Option(help="Write the log here, for explain and timeline.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a workload would cost and how long it would wait."""
    from rich.console import Console
    from rich.progress import Progress

    from tidegate.daemon.config import load
    from tidegate.daemon.simulation import CloudTraits, World
    from tidegate.daemon.simulation.outcome import play
    from tidegate.daemon.simulation.workload import read_workload
    from tidegate.events.export import save

    if math.isnan(boot_seconds):
        raise typer.BadParameter("it must be a number", param_hint="--boot-seconds")
    cluster = load(file).cluster
    tasks = read_workload(workload, {name for each in cluster.node_types.values() for name in each.resources})
    world = World(cluster, seed=seed, cloud=CloudTraits(boot_s=boot_seconds, listing_s=LISTING_S))
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        bar = progress.add_task("Simulating", total=len(tasks))
        outcome = world.run(lambda: play(world, tasks, lambda done: progress.update(bar, completed=done)))
    if as_json:
        print_json(outcome)
    else:
        _show(outcome)
    if log:
        save(log, world.log.events, len(world.log.events))


def _show(outcome: "Outcome") -> None:
    from msgspec.structs import asdict

    console.print(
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
        console.print(table(["Spent on", "Dollars>", "Share>"], rows))
    if outcome.launched:
        console.print(
            table(["Node type", "Launched>"], [[name, f"{n:,}"] for name, n in outcome.launched.items()])
        )
    for bundles in outcome.never_ran:
        console.print(words.plain(f"Never ran: {words.bundles(bundles)}. `tidegate plan` tells why."))
