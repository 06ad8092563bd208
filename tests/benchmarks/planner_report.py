"""A cluster of 5,000 busy nodes with 100,000 pending bundles of 30 shapes, driven through the real core."""

import random

from msgspec.structs import replace

from tests.benchmarks.planner_inputs import mixed
from tests.benchmarks.ray_scheduler import RayNode, v2_request
from tests.core.bench import Bench
from tidegate.events import Cluster, Raylet, Usage
from tidegate.events.limits import MAX_NODES

NODES = 5_000


class Reports:
    """`limited`: whether `max_workers` is reached."""

    def __init__(self, seed, limited):
        self._rng, self._case = random.Random(seed), mixed(seed, 30, 100_000, 19)
        self._types = {
            name: replace(each, min_workers=NODES // 5 * (index < 5))
            for index, (name, each) in enumerate(self._case.node_types.items())
        }
        self._most = NODES if limited else MAX_NODES
        self._bench = Bench(Cluster(name="c", provider="aws", node_types=self._types, max_workers=self._most))
        self._nodes = {f"r{index}": node for index, node in enumerate(self._bench.view.nodes.values())}
        joined = tuple(
            Raylet(id=name, instance=node.instance.id, total=self._size(name) | {f"node:{name}": 1})
            for name, node in self._nodes.items()
        )
        self._usage = tuple(map(self._busy, self._nodes))
        self._bench.report(joined=joined, usage=self._usage)
        self._bench.wait_until(60_000)
        self._bench._creates = False  # Only the decision is timed, and not the cloud's answer to it.

    def _size(self, raylet):
        return self._types[self._nodes[raylet].node_type].resources

    def _busy(self, raylet):
        """With so long a queue, Ray leaves no CPU free. The memory in use varies."""
        size = self._size(raylet)
        return Usage(raylet=raylet, used={"CPU": size["CPU"], "memory": self._rng.randrange(size["memory"])})

    def burst(self):
        return self._bench.report(pending=tuple(self._case.tasks))

    def next(self, changed):
        """A call that reports new usage on so many nodes and a new count of every shape, a second later."""
        self._bench.now_ms += 1_000
        usage = tuple(map(self._busy, self._rng.sample(sorted(self._nodes), changed)))
        pending = tuple(replace(each, count=each.count + self._rng.randrange(9)) for each in self._case.tasks)
        return lambda: self._bench.report(usage=usage, pending=pending)

    def for_ray(self):
        nodes = [
            RayNode(
                each.raylet,
                self._nodes[each.raylet].node_type,
                {name: amount - each.used[name] for name, amount in self._size(each.raylet).items()},
            )
            for each in self._usage
        ]
        return v2_request(self._types, nodes, self._case.tasks, self._most)
