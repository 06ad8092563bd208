"""How far the simulator is from real Ray: the same small workloads, live and simulated.

    python -m tests.benchmarks.model_error

The live side is `tidegate run` with the process provider, under a head with Ray's stock refresh periods.
The simulator is given the mean boot time that the live run had, and runs 10 seeds.
"""

import tempfile
from pathlib import Path
from random import Random
from statistics import fmean

from tests.live.scaled import scaled
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.daemon.config import read
from tidegate.daemon.simulation import CloudTraits, World
from tidegate.daemon.simulation.outcome import play
from tidegate.daemon.simulation.workload import Task

FILE = {"types": {"small": {"resources": {"CPU": 4}}}, "idle_s": 10, "worker_setup_commands": ["sleep 10"]}
DRIVER = """
import time
@ray.remote
def task(seconds):
    began = time.time()
    time.sleep(seconds)
    return began
zero, sent = time.time(), []
for arrival_s, duration_s, resources in {tasks}:
    time.sleep(max(0, zero + arrival_s - time.time()))
    sent.append((time.time(), task.options(num_cpus=resources["CPU"]).remote(duration_s)))
"""


def workloads():
    random = Random(0)
    return {
        "burst": [Task(0, random.uniform(10, 30), {"CPU": random.choice((1, 2))}) for _ in range(14)],
        "trickle": [Task(2 * index, random.uniform(8, 20), {"CPU": 2}) for index in range(18)],
        "waves": [Task(at_s, random.uniform(2, 5), {"CPU": 2}) for at_s in (0, 35) for _ in range(12)],
    }


def live(directory, tasks):
    """Node-seconds, mean wait and launches, and the mean boot time."""
    with scaled(directory, RayCluster(settings={}), **FILE) as cluster, cluster.ray.driver() as driver:
        driver.run(DRIVER.format(tasks=[tuple(task) for task in tasks]))
        waits = driver.eval("[ray.get(ref) - at for at, ref in sent]")
        wait_for(lambda: not cluster.workers(), interval_s=2)
        nodes = [node for node in cluster.daemon.view().gone.values() if node.instance]
    node_s = sum((node.history["gone"] - node.origin.at).total_seconds() for node in nodes)
    boot_s = fmean((node.joined_at - node.origin.at).total_seconds() for node in nodes if node.joined_at)
    return (node_s, fmean(waits), len(nodes)), boot_s


def simulated(cluster, tasks, boot_s, seed):
    world = World(cluster, seed=seed, cloud=CloudTraits(boot_s=boot_s, call_s=0))
    outcome = world.run(lambda: play(world, tasks))
    return sum(map(world.cloud.billed_s, world.cloud.machines)), outcome.mean_wait_s, outcome.nodes_launched


def main():
    rows = []
    for name, tasks in workloads().items():
        with tempfile.TemporaryDirectory() as directory:
            real, boot_s = live(Path(directory), tasks)
            cluster = read(Path(directory) / "cluster.yaml").cluster
        model = map(fmean, zip(*(simulated(cluster, tasks, boot_s, seed) for seed in range(10)), strict=True))
        cells = [f"{a:.1f} / {b:.1f} ({b / a - 1:+.0%})" for a, b in zip(real, model, strict=True)]
        rows.append(f"| {name} | {boot_s:.1f} | {' | '.join(cells)} |")
    print(
        "| Workload | Boot, s | Node-seconds, live / simulated | Mean wait, s | Launches |", *rows, sep="\n"
    )


if __name__ == "__main__":
    main()
