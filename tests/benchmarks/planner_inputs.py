"""Seeded planning problems over real EC2 types and prices, and over samples of a production trace."""

import csv
import random
from collections import Counter
from functools import cache
from typing import NamedTuple

from tests.support.data import DATA
from tidegate.daemon.core.planner import Machine, Problem, offer_of
from tidegate.daemon.core.shapes import amounts_of
from tidegate.events import Bundles, NodeType

GIB, MIB = 2**30, 2**20
NO_LIMIT = 1_000_000


class Case(NamedTuple):
    name: str
    node_types: dict
    nodes: list
    """Each an id, a type's name and what it has free."""
    tasks: list

    def problem(self):
        offers = {name: offer_of(name, each, {}) for name, each in self.node_types.items()}
        machines = [
            Machine(id=name, size=offers[kind].size, free=amounts_of(free), labels=offers[kind].labels)
            for name, kind, free in self.nodes
        ]
        return Problem(offers=list(offers.values()), machines=machines, tasks=self.tasks, max_nodes=NO_LIMIT)


@cache
def ec2_types():
    """Those with whole GPUs or no accelerator, and up to 2 TiB."""
    types = {}
    with (DATA / "prices" / "aws_us-east-1.csv").open() as file:
        for row in csv.DictReader(file):
            gpus, gib = float(row["accelerator_count"]), float(row["memory_gib"])
            if gpus % 1 or gib > 2048 or row["accelerator"].startswith(("Inferentia", "Trainium")):
                continue
            resources = {"CPU": int(row["vcpus"]), "memory": int(gib * GIB)} | ({"GPU": gpus} if gpus else {})
            price = float(row["on_demand_per_hour"])
            types[row["instance_type"]] = NodeType(
                resources=resources, max_workers=NO_LIMIT, price_per_hour=price
            )
    return types


@cache
def trace_shapes():
    with (DATA / "traces" / "openb_pod_list_default.csv").open() as file:
        return [
            (
                ("CPU", int(row["cpu_milli"]) / 1000),
                ("memory", int(row["memory_mib"]) * MIB),
                ("GPU", int(row["gpu_milli"]) / 1000 if row["num_gpu"] == "1" else int(row["num_gpu"])),
            )
            for row in csv.DictReader(file)
        ]


def _pick_types(rng, count, gpu_share):
    with_gpu = round(count * gpu_share)
    plain = [name for name, each in ec2_types().items() if "GPU" not in each.resources]
    gpu = [name for name, each in ec2_types().items() if "GPU" in each.resources]
    names = rng.sample(plain, count - with_gpu) + rng.sample(gpu, with_gpu)
    return {name: ec2_types()[name] for name in names}


def _fits(shape, node_types):
    return any(all(t.resources.get(name, 0) >= amount for name, amount in shape) for t in node_types.values())


def _nodes(rng, node_types, count):
    """Four in five are full; the others have up to 60% of each resource free."""
    kinds, nodes = rng.sample(sorted(node_types), min(5, len(node_types))), []
    for index in range(count):
        kind, share = rng.choice(kinds), 0.6 * (rng.random() < 0.2)
        has = node_types[kind].resources
        nodes.append((f"n{index}", kind, {name: int(has[name] * share * rng.random()) for name in has}))
    return nodes


def _tasks(counts):
    return [Bundles(resources={k: v for k, v in shape if v}, count=n) for shape, n in counts.items()]


def mixed(seed, shapes, bundles, types, nodes=0, gpus=False):
    """Shapes of 0.25 to 16 CPUs with 0.5 to 12 GiB for each, some far commoner than others."""
    rng = random.Random(f"{seed} {shapes} {types} {gpus}")
    node_types, found = _pick_types(rng, types, 0.25 * gpus), {}
    for _ in range(100 * shapes):
        cpus = rng.choice([0.25, 0.5, 1, 1, 2, 2, 3, 4, 4, 6, 8, 12, 16])
        memory = round(cpus * 2 ** rng.uniform(-1, 3.6) * 8) * 128 * MIB
        gpu = rng.choice([0.25, 0.5, 1, 1, 2]) if gpus and rng.random() < 0.3 else 0
        shape = ("CPU", cpus), ("memory", memory), ("GPU", gpu)
        if len(found) < min(shapes, bundles) and _fits(shape, node_types):
            found[shape] = rng.lognormvariate(0, 1)
    counts = Counter(list(found)) + Counter(rng.choices(list(found), found.values(), k=bundles - len(found)))
    return Case("gpu mix" if gpus else "cpu mix", node_types, _nodes(rng, node_types, nodes), _tasks(counts))


def traced(seed, bundles, types, nodes=0):
    """Tasks drawn from the trace, of those that some type can hold."""
    rng = random.Random(f"{seed} trace {types}")
    node_types = _pick_types(rng, types, 0.25)
    fitting = {shape for shape in set(trace_shapes()) if _fits(shape, node_types)}
    counts = Counter(rng.choices([shape for shape in trace_shapes() if shape in fitting], k=bundles))
    return Case("trace", node_types, _nodes(rng, node_types, nodes), _tasks(counts))
