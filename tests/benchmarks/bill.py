"""The bill and the waits of tidegate and of Ray's v2 autoscaler, in the same simulator.

    python -m tests.benchmarks.bill [--seeds N ...] [--plot docs/cost.png] [--keep DIR]

It takes about half an hour of CPU. With `--keep`, finished runs are stored there and not repeated.
"""

import argparse
import asyncio
from collections import Counter
from contextlib import ExitStack
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple
from unittest.mock import patch

import highspy
import msgspec

from tests.benchmarks import workloads
from tests.benchmarks.ray_autoscaler import RayAutoscaler
from tidegate.daemon.simulation import CloudTraits, World
from tidegate.daemon.simulation.outcome import Outcome, play

SPEEDS = (1, 1000)
CLUSTERS = ("wide", "narrow")
STOCKOUT_S = 1800
PENDING_IDLE_S = 10
LEVERS = {  # Each with the function that it is, and what stands in for that while it is off.
    "small nodes": ("sizing.with_handicaps", lambda draft, offers: offers),
    "surplus capacity": ("warmth.last_needed_ms", lambda state, nodes: None),
    "draining queues": ("turnover.worth_buying", lambda view, queue: queue.unserved),
    "GPU nodes last": ("purchases._goes_last", lambda offer: False),
}


class Run(NamedTuple):
    case: str
    cluster: str
    speed: int = 1
    ray: bool = False
    levers: int = len(LEVERS)
    stockout: bool = False
    ray_cancels: bool = False


def simulate(run, case, keep):
    path = keep and keep / "-".join(map(str, run))
    if path and path.exists():
        return msgspec.json.decode(path.read_bytes(), type=Outcome)
    cluster = workloads.cluster(run.cluster, run.speed)
    world = World(cluster, cloud=CloudTraits(boot_s=case.boot_s, listing_s=600))

    async def script():
        if run.stockout:
            cheapest = min(cluster.node_types, key=lambda name: cluster.node_types[name].price_per_hour)
            world.cloud.stock[cheapest, ""] = 0
            asyncio.get_running_loop().call_later(
                case.tasks[0].arrival_s + STOCKOUT_S, world.cloud.stock.clear
            )
        if run.ray:
            world.spawn(RayAutoscaler(world, run.speed, PENDING_IDLE_S if run.ray_cancels else None).run())
        return await play(world, case.tasks)

    with ExitStack() as stack:
        for name, off in list(LEVERS.values())[run.levers :]:
            stack.enter_context(patch(f"tidegate.daemon.core.{name}", off))
        outcome = world.run(script, daemon=not run.ray)
    assert not world.ray.killed and outcome.tasks_finished == len(case.tasks), run
    if path:
        path.write_bytes(msgspec.json.encode(outcome))
    return outcome


def floor(case, cluster):
    """What the task-seconds cost with free boots and perfect packing: a linear program."""
    hours = Counter()
    for task in case.tasks:
        hours[tuple(task.resources.items())] += task.duration_s / 3600
    solver, parts = highspy.Highs(), {shape: [] for shape in hours}
    solver.silent()
    for kind in workloads.cluster(cluster).node_types.values():
        size, node_hours = kind.resources, solver.addVariable(obj=kind.price_per_hour)
        here = {s: solver.addVariable() for s in hours if all(size.get(name, 0) >= need for name, need in s)}
        for shape, part in here.items():
            parts[shape].append(part)
        for name in size:
            solver.addConstr(
                node_hours >= sum(dict(s).get(name, 0) / size[name] * x for s, x in here.items())
            )
    for shape, total in hours.items():
        solver.addConstr(sum(parts[shape]) >= total)
    solver.run()
    return solver.getObjectiveValue()


def ratios(results, run):
    ours, rays = results[run._replace(ray_cancels=False)], results[run._replace(ray=True, levers=len(LEVERS))]
    return ours.bill / rays.bill, ours.mean_time_s / rays.mean_time_s


def print_table(results, pairs, cases):
    print(
        "| Cluster | Workload | Boot | Floor | Ray | Ours | Waits, Ray / ours | Bill | Time | Bill | Time |"
    )
    for run in pairs:
        ours, rays, case = results[run], results[run._replace(ray=True)], cases[run.case]
        dollars = (f"${each:.0f}" for each in (floor(case, run.cluster), rays.bill, ours.bill))
        shares = (f"{each:.2f}" for speed in SPEEDS for each in ratios(results, run._replace(speed=speed)))
        waits = f"{rays.mean_wait_s:.0f} / {ours.mean_wait_s:.0f} s"
        print("|", " | ".join([run.cluster, run.case, f"{case.boot_s} s", *dollars, waits, *shares]), "|")


def print_means(results, pairs, drawn):
    def means(runs, **change):
        return map(
            geometric_mean, zip(*(ratios(results, run._replace(**change)) for run in runs), strict=True)
        )

    for cluster in CLUSTERS:
        runs = [run for run in pairs if run.cluster == cluster]
        groups = {
            "reference": [r for r in runs if r.case not in drawn],
            "drawn": [r for r in runs if r.case in drawn],
        }
        for name, group in (groups | {"all": runs}).items():
            for speed in SPEEDS if group else ():
                print(
                    "{}, {}, speed {}: bill {:.3f}, time {:.3f}".format(
                        cluster, name, speed, *means(group, speed=speed)
                    )
                )
        for count, name in enumerate(["price alone", *LEVERS]):
            print("{}, up to {}: bill {:.3f}, time {:.3f}".format(cluster, name, *means(runs, levers=count)))
        print("{}, if Ray cancels: bill {:.3f}, time {:.3f}".format(cluster, *means(runs, ray_cancels=True)))
        totals = sum((Counter(msgspec.structs.asdict(results[run].spend)) for run in runs), Counter())
        print(cluster, "spend:", {name: f"{part / totals.total():.0%}" for name, part in totals.items()})
    for run, ours in results.items():
        if run.stockout and not run.ray:
            rays = results[run._replace(ray=True)]
            print(
                f"stockout {run.cluster} {run.case}: waits {rays.mean_wait_s:.0f} / {ours.mean_wait_s:.0f} s "
                f"({ours.mean_wait_s / rays.mean_wait_s:.2f}), bill {ours.bill / rays.bill:.2f}"
            )


def plot(results, pairs, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 7), layout="constrained")
    for row, cluster in zip(figure.subplots(2, 2), CLUSTERS, strict=True):
        runs = [run for run in pairs if run.cluster == cluster]
        for offset, ray in ((-0.2, True), (0.2, False)):
            places, outcomes = (
                [i + offset for i in range(len(runs))],
                [results[r._replace(ray=ray)] for r in runs],
            )
            shares = [
                each.bill / results[r._replace(ray=True)].bill for each, r in zip(outcomes, runs, strict=True)
            ]
            style = (
                {"label": "Ray v2", "color": "#a9b0b8"} if ray else {"label": "tidegate", "color": "#17698f"}
            )
            row[0].bar(places, shares, 0.4, **style)
            row[1].bar(places, [each.mean_wait_s for each in outcomes], 0.4, **style)
        for axes, title in zip(row, ("bill, as a share of Ray's", "mean wait, seconds"), strict=True):
            axes.set_title(f"{cluster}: {title} (simulated)", loc="left")
            axes.set_xticks(range(len(runs)), [run.case for run in runs], rotation=50, ha="right")
            axes.spines[["top", "right"]].set_visible(False)
    figure.axes[1].legend(frameon=False)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[104, 105], help="1 and 101 to 103 were used for tuning"
    )
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    drawn = {f"{case.name}-{seed}": case for seed in options.seeds for case in workloads.drawn(seed)}
    cases = {case.name: case for case in workloads.reference()} | drawn
    pairs = [Run(name, each) for each in CLUSTERS for name, case in cases.items() if each in case.clusters]
    runs = [run._replace(speed=speed) for run in pairs for speed in SPEEDS]
    # Ray's scheduler takes too long over the thousands of tasks that `short` would leave waiting.
    runs += [run._replace(stockout=True) for run in pairs if run.case not in (*drawn, "short")]
    runs = [run._replace(ray=True) for run in runs] + runs
    runs += [run._replace(ray=True, ray_cancels=True) for run in pairs]
    runs += [run._replace(levers=count) for run in pairs for count in range(len(LEVERS))]
    with Pool() as pool:
        jobs = [(run, cases[run.case]) for run in runs]
        results = dict(zip(runs, pool.starmap(partial(simulate, keep=options.keep), jobs, 1), strict=True))
    print_table(results, pairs, cases)
    print_means(results, pairs, drawn)
    if options.plot:
        plot(results, pairs, options.plot)


if __name__ == "__main__":
    main()
