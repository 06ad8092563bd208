"""Plays a workload in a world, and tells what it cost and how long it waited."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Final

from msgspec import Struct

from tidegate.daemon.simulation.cloud import ModelCloud
from tidegate.daemon.simulation.nodes import Work
from tidegate.daemon.simulation.workload import Task
from tidegate.daemon.simulation.world import World
from tidegate.events import Bundles

LOOK_S: Final = 5
PATIENCE_S: Final = 3600
"""How long, beyond a boot, tasks may wait in a cluster that runs nothing before they are given up."""


class Spend(Struct):
    """Dollars, by what a node was doing."""

    busy: float = 0
    """The share of a working node that was in use, by its scarcest resource."""
    fragmented: float = 0
    """The rest of a working node."""
    booting: float = 0
    idle: float = 0


class Outcome(Struct):
    """The bill covers workers, each from its launch to its end. Times cover the tasks that ran."""

    bill: float
    mean_wait_s: float
    p95_wait_s: float
    nodes_launched: int
    mean_time_s: float
    """From submission to finish."""
    spend: Spend
    launched: dict[str, int]
    peak_nodes: int
    tasks_finished: int
    never_ran: list[Bundles]
    simulated_s: float


async def play(world: World, tasks: Sequence[Task], progress: Callable[[int], object] = id) -> Outcome:
    """Run the tasks, then wait until the cluster has shrunk. `progress` hears how many have finished."""
    ray, work = world.ray, list[Work]()
    for task in tasks:
        if task.arrival_s > world.now:
            await world.sleep(task.arrival_s - world.now)
            progress(len(work) - ray.unfinished)
        work += ray.submit(task.resources, duration_s=task.duration_s).work
    active_s, unfinished = world.now, ray.unfinished
    while ray.unfinished and world.now < active_s + world.cloud.traits.boot_s + PATIENCE_S:
        await world.sleep(LOOK_S)
        progress(len(work) - ray.unfinished)
        if ray.unfinished < unfinished or any(node.work for node in ray.nodes.values()):
            active_s, unfinished = world.now, ray.unfinished
    ray.end([each for each in work if each.finished_s is None])
    timeout_s = max(each.idle_timeout_s or 0 for each in world.cloud.cluster.node_types.values())
    deadline_s = world.now + timeout_s + world.cloud.traits.boot_s + PATIENCE_S
    while _will_shrink(world.cloud) and world.now < deadline_s:
        await world.sleep(LOOK_S)
    return _outcome(world, work)


def _will_shrink(cloud: ModelCloud) -> bool:
    types = cloud.cluster.node_types
    alive = Counter(machine.node_type for machine in cloud.live)
    return any(
        n > types[name].min_workers and types[name].idle_timeout_s is not None for name, n in alive.items()
    )


def _outcome(world: World, work: list[Work]) -> Outcome:
    ran = [each for each in work if each.started_s is not None]
    waits = sorted((each.started_s or 0) - each.submitted_s for each in ran) or [0]
    stranded = [each.shape for each in work if each.started_s is None]
    shapes = {shape.key: shape for shape in stranded}
    return Outcome(
        bill=world.cloud.bill(),
        mean_wait_s=fmean(waits),
        p95_wait_s=waits[len(waits) * 95 // 100],
        nodes_launched=len(world.cloud.machines),
        mean_time_s=fmean([(each.finished_s or 0) - each.submitted_s for each in ran] or [0]),
        spend=_spend(world.cloud),
        launched=dict(world.cloud.launched().most_common()),
        peak_nodes=world.cloud.peak[""],
        tasks_finished=len(ran),
        never_ran=[shapes[key].bundles(n) for key, n in Counter(shape.key for shape in stranded).items()],
        simulated_s=world.now,
    )


def _spend(cloud: ModelCloud) -> Spend:
    spend = Spend()
    for machine in cloud.machines:
        node, billed_s, rate = machine.raylet, cloud.billed_s(machine), machine.price_per_hour / 3600
        booting_s = node.joined_s - machine.launched_s if node else billed_s
        spend.booting += rate * booting_s
        if node:
            spend.busy += rate * node.loaded_s
            spend.fragmented += rate * (node.occupied_s - node.loaded_s)
            spend.idle += rate * (billed_s - booting_s - node.occupied_s)
    return spend
