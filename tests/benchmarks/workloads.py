"""The clusters and workloads of the bill benchmark. One seed draws one workload of each kind."""

import math
from random import Random
from typing import NamedTuple

from tests.support.data import DATA
from tidegate.daemon.simulation.workload import Task, read_workload
from tidegate.events import Cluster, NodeType

GIB = 2**30
FAMILIES = {"c6i": (2, 0.0425), "m6i": (4, 0.048), "r6i": (8, 0.063)}  # GiB and dollars an hour, per CPU
SIZES = {"xlarge": 4, "2xlarge": 8, "4xlarge": 16, "8xlarge": 32, "16xlarge": 64}
G5 = {
    "2xlarge": (8, 1, 1.212),
    "8xlarge": (32, 1, 2.448),
    "12xlarge": (48, 4, 5.672),
    "48xlarge": (192, 8, 16.288),
}


class Case(NamedTuple):
    name: str
    tasks: list[Task]
    boot_s: int = 90
    clusters: tuple[str, ...] = ("wide", "narrow")


def cluster(name, upscaling_speed=1):
    """19 EC2 types at list prices, or one CPU and one GPU type of them."""

    def node_type(cpus, gib, price, gpus=0):
        resources = {"CPU": cpus, "memory": int(gib * GIB * 0.7)} | ({"GPU": gpus} if gpus else {})
        return NodeType(resources=resources, max_workers=5000, price_per_hour=round(price, 3))

    types = {
        f"{family}.{size}": node_type(cpus, cpus * gib, cpus * price)
        for family, (gib, price) in FAMILIES.items()
        for size, cpus in SIZES.items()
    } | {f"g5.{size}": node_type(cpus, cpus * 4, price, gpus) for size, (cpus, gpus, price) in G5.items()}
    if name == "narrow":
        types = {each: types[each] for each in ("m6i.4xlarge", "g5.2xlarge")}
    return Cluster(
        name=name, provider="aws", node_types=types, max_workers=5000, upscaling_speed=upscaling_speed
    )


def reference():
    """Five synthetic workloads and a day of a production trace, where their files are to be had."""
    names = ("burst", "tail", "waves", "tide", "short", "openb")
    return [
        Case(
            name,
            read_workload(path, {"CPU", "memory", "GPU"}),
            clusters=("wide", "narrow")[: 2 - (name == "openb")],
        )
        for name in names
        if (path := DATA / "workloads" / f"{name}.csv").exists()
    ]


def drawn(seed):
    """Shapes, sizes, run times and the boot time (30 to 300 s) all come from the seed."""
    cases = []
    for kind in (batch, straggle, sweep, stages, day, floods, mixed):
        random = Random(f"{kind.__name__} {seed}")
        boot_s = round(30 * 10 ** random.random())
        cases.append(Case(kind.__name__, sorted(kind(random), key=lambda task: task.arrival_s), boot_s))
    return cases


def shapes(random, count, gpu_chance=0.15):
    def shape():
        if random.random() < gpu_chance:
            return {
                "CPU": random.choice((2, 4)),
                "memory": random.choice((8, 16)) * GIB,
                "GPU": random.choice((0.5, 1)),
            }
        cpus = random.choice((1, 1, 2, 2, 3, 4, 6, 8))
        return {"CPU": cpus, "memory": min(40, cpus * random.choice((1, 2, 3, 5, 8))) * GIB}

    return [shape() for _ in range(count)]


def at_once(random, arrival_s, count, choices, median_s, sigma):
    return [
        Task(arrival_s, median_s * random.lognormvariate(0, sigma), random.choice(choices))
        for _ in range(count)
    ]


def arriving(random, hours, per_s, choices, median_s, swing):
    """Poisson arrivals whose rate rises and falls once, by the share `swing` of its peak."""
    tasks, now_s = [], 0
    while (now_s := now_s + random.expovariate(per_s)) < hours * 3600:
        if random.random() > swing * math.cos(math.pi * now_s / hours / 3600) ** 2:
            tasks += at_once(random, now_s, 1, choices, median_s, 0.8)
    return tasks


def batch(random):
    """A few shapes at once, of similar run times."""
    return at_once(random, 0, random.randint(150, 600), shapes(random, 4), random.uniform(180, 1200), 0.35)


def straggle(random):
    """The same, but a few run far longer than the rest."""
    return at_once(random, 0, random.randint(150, 600), shapes(random, 3), random.uniform(120, 600), 1.1)


def sweep(random):
    """One shape at once, all as long as each other, which leaves little to save."""
    return at_once(random, 0, random.randint(100, 400), shapes(random, 1, 0), random.uniform(300, 1800), 0.02)


def stages(random):
    """Waves that reuse three shapes with other run times, so that what was learned misleads."""
    choices, tasks, now_s = shapes(random, 3), [], 0
    for _ in range(8):
        median_s = 20 * 40 ** random.random()
        tasks += at_once(random, now_s, random.randint(40, 250), [random.choice(choices)], median_s, 0.5)
        now_s += random.uniform(300, 1500)
    return tasks


def day(random):
    """Single arrivals that rise and fall."""
    return arriving(random, 3, random.uniform(0.08, 0.2), shapes(random, 4), random.uniform(120, 700), 0.95)


def floods(random):
    """Floods of tasks that take seconds."""
    choices, median_s, gap_s = shapes(random, 1, 0), random.uniform(3, 30), random.uniform(400, 1200)
    count = 1500 // choices[0]["CPU"]
    return [
        task
        for index in range(5)
        for task in at_once(random, index * gap_s, random.randint(count // 3, count), choices, median_s, 0.5)
    ]


def mixed(random):
    """Steady long tasks, and now and then a flood of shorter ones."""
    tasks, choices = (
        arriving(random, 2, 0.04, shapes(random, 3), random.uniform(400, 1000), 0.3),
        shapes(random, 1, 0),
    )
    median_s = random.uniform(15, 90)
    for _ in range(4):
        tasks += at_once(random, random.uniform(0, 7200), random.randint(150, 500), choices, median_s, 0.6)
    return tasks
