"""Where Ray puts things. It knows nothing of the autoscaler's reservations."""

from collections.abc import Sequence
from random import Random
from typing import Final

import numpy as np

from tidegate.daemon.core.shapes import Shape
from tidegate.daemon.simulation.nodes import RayNode, Work
from tidegate.events import Strategy

SPREAD_THRESHOLD: Final = 0.5
TOP_FRACTION: Final = 0.2
"""Like the one above, the default of Ray's hybrid policy."""
INDEXED: Final = ("CPU", "memory", "GPU")
_LOAD, _TIE, _HAS_GPU = range(len(INDEXED), len(INDEXED) + 3)


class Pool:
    """The nodes that take new work, with a table of their room so that large pools stay quick."""

    def __init__(self, random: Random) -> None:
        self.nodes: list[RayNode] = []
        self._random = random
        self._columns: dict[RayNode, int] = {}
        self._table = np.zeros((_HAS_GPU + 1, 64))

    def add(self, node: RayNode) -> None:
        column = self._columns[node] = len(self.nodes)
        self.nodes.append(node)
        if column == self._table.shape[1]:
            self._table = np.hstack([self._table, self._table])
        self._table[_TIE, column] = self._random.random() * 1e-6  # Ray breaks ties by its random node ids.
        self._table[_HAS_GPU, column] = bool(node.devices)
        self.update(node)

    def remove(self, node: RayNode) -> None:
        if (column := self._columns.pop(node, None)) is not None and (last := self.nodes.pop()) is not node:
            self.nodes[column], self._columns[last] = last, column
            self._table[:, column] = self._table[:, len(self.nodes)]

    def update(self, node: RayNode) -> None:
        if (column := self._columns.get(node)) is not None:
            free, size = node.free, node.size
            load = max([1 - free[name] / size[name] for name in ("CPU", "memory") if name in size], default=0)
            room = [free.get(name, 0) for name in INDEXED]
            self._table[:_TIE, column] = (*room, load if load >= SPREAD_THRESHOLD else 0)

    def choose(self, shape: Shape) -> RayNode | None:
        """Ray's hybrid policy: any of the least loaded fifth, and no GPU node while another will do."""
        table = self._table[:, : len(self.nodes)]
        roomy = table[0] >= shape.needs.get(INDEXED[0], 0)
        for row, name in enumerate(INDEXED[1:], 1):
            if name in shape.needs:
                roomy &= table[row] >= shape.needs[name]
        columns = roomy.nonzero()[0]
        if shape.selectors or not shape.needs.keys() <= {"CPU", "memory"}:
            columns = columns[[self.nodes[column].fits(shape) for column in columns.tolist()]]
        if not len(columns):
            return None
        if len(plain := columns[table[_HAS_GPU][columns] == 0]):
            columns = plain
        rank = self._random.randrange(min(len(columns), max(1, int(len(self.nodes) * TOP_FRACTION))))
        scores = table[_LOAD][columns] + table[_TIE][columns]
        return self.nodes[int(columns[scores.argpartition(rank)[rank]])]

    def place_gang(self, strategy: Strategy, bundles: Sequence[Work]) -> bool:
        """Put every bundle that has no node on one, or else none of them."""
        missing = [each for each in bundles if not each.node]
        missing.sort(key=lambda each: [-each.shape.needs.get(name, 0) for name in ("GPU", "CPU", "memory")])
        choices = [[node] for node in self.nodes] if strategy == "STRICT_PACK" else [self.nodes]
        return any(_try_gang(strategy, bundles, missing, nodes) for nodes in choices)


def _try_gang(strategy: Strategy, bundles: Sequence[Work], missing: list[Work], nodes: list[RayNode]) -> bool:
    used = {each.node for each in bundles}
    for bundle in missing:
        roomy = [node for node in nodes if node.fits(bundle.shape)]
        preferred = [node for node in roomy if (node in used) == strategy.endswith("PACK")]
        if not (options := preferred or ([] if strategy == "STRICT_SPREAD" else roomy)):
            for each in missing:
                if each.node:
                    each.node.release(each)
            return False
        needs = bundle.shape.needs
        node = min(options, key=lambda node: sum(amount / node.free[name] for name, amount in needs.items()))
        node.take(bundle)
        used.add(node)
    return True
