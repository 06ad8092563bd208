"""The simulator at size: python -m tests.benchmarks.simulate [speed | week]"""

import sys
import time
from random import Random

from msgspec.structs import replace

from tests.benchmarks import workloads
from tidegate.daemon.cli.simulate import LISTING_S
from tidegate.daemon.simulation import CloudTraits, World
from tidegate.daemon.simulation.outcome import play
from tidegate.events.codec import encode

DAY_S = 86_400
SHAPES = [{"CPU": cpus, "memory": 2 * cpus * workloads.GIB} for cpus in (2, 4, 4, 8)]


def large_world():
    narrow = workloads.cluster("narrow")
    types = {name: replace(each, max_workers=20_000) for name, each in narrow.node_types.items()}
    cluster = replace(narrow, node_types=types, max_workers=20_000)
    return World(cluster, cloud=CloudTraits(listing_s=LISTING_S))


def measure(name, tasks):
    began_s, world = time.process_time(), large_world()
    outcome = world.run(lambda: play(world, tasks))
    print(
        f"{name}: {len(tasks):,} tasks, {outcome.peak_nodes:,} nodes, {time.process_time() - began_s:.1f} s"
    )


def speed():
    """Seconds of CPU."""
    for nodes in (10, 1000, 10_000):
        measure("burst", workloads.at_once(Random(0), 0, 4 * nodes, [SHAPES[1]], 600, 0.2))
    measure("day", workloads.arriving(Random(0), 24, 100_000 / DAY_S / 0.85, SHAPES, 2000, 0.3))


def week():
    """Each day's work rises from nothing to about 1,000 nodes and falls again. Sizes are taken at noon."""
    world = large_world()

    async def script():
        for day in range(7):
            noon_s = (day + 0.5) * DAY_S
            for task in workloads.arriving(Random(day), 24, 1.1, SHAPES, 2400, 1):
                await world.sleep(day * DAY_S + task.arrival_s - world.now)
                world.ray.submit(task.resources, duration_s=task.duration_s)
                if world.now >= noon_s:
                    view, noon_s = world.view, float("inf")
                    print(
                        f"day {day + 1}: {len(view.nodes):,} nodes, {len(view.gone):,} remembered of "
                        f"{len(world.cloud.machines) - len(world.cloud.live):,} gone, "
                        f"view {len(encode(view)) / 1e6:.2f} MB",
                        flush=True,
                    )

    world.run(script)
    events = world.log.events
    print(f"log: {len(events):,} events, {sum(len(encode(each)) for each in events) / 1e6:.0f} MB")


if __name__ == "__main__":
    for part in [{"speed": speed, "week": week}[name] for name in sys.argv[1:] or ("speed", "week")]:
        part()
