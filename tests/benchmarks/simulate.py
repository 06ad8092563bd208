"""How long `tidegate simulate` takes, in seconds of CPU: python -m tests.benchmarks.simulate"""

import time
from random import Random

from tests.benchmarks import workloads
from tidegate.daemon.cli.simulate import LISTING_S
from tidegate.daemon.simulation import CloudTraits, World
from tidegate.daemon.simulation.outcome import play


def measure(name, tasks):
    began_s = time.process_time()
    world = World(workloads.cluster("narrow"), cloud=CloudTraits(listing_s=LISTING_S))
    outcome = world.run(lambda: play(world, tasks))
    print(
        f"{name}: {len(tasks):,} tasks, {outcome.peak_nodes:,} nodes, {time.process_time() - began_s:.1f} s"
    )


def main():
    shapes = [{"CPU": cpus, "memory": 2 * cpus * workloads.GIB} for cpus in (2, 4, 4, 8)]
    for nodes in (10, 1000):
        measure("burst", workloads.at_once(Random(0), 0, 4 * nodes, [shapes[1]], 600, 0.2))
    measure("day", workloads.arriving(Random(0), 24, 100_000 / 86_400 / 0.85, shapes, 2000, 0.3))


if __name__ == "__main__":
    main()
