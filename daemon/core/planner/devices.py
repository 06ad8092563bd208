"""The devices of many nodes as arrays, for a resource of which items take fractions."""

from collections import Counter
from typing import Final

import numpy as np
from numpy.typing import NDArray

from tidegate.daemon.core.planner.rooms import Room
from tidegate.daemon.core.shapes import UNIT

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]

MAX_DEVICES: Final = 64
"""On one node. Any more are filled afterwards."""


def inverse_of(need: Floats) -> Floats:
    """Huge where nothing is needed."""
    return 1 / np.maximum(need, 2.5e-10)


class Devices:
    """`free[b, d]` is what device d of node b has left. Item i takes `pieces[i]` pieces of `piece[i]`."""

    def __init__(self, piece: Floats, pieces: Floats, free: Floats) -> None:
        self._piece, self._pieces, self.free = piece, pieces, free
        sizes = np.array(sorted(set(piece.tolist())))
        self._size_of, self._per_size = sizes.searchsorted(piece), 1 / sizes[:, None, None]
        self._per_item = inverse_of(pieces)[:, None]

    @staticmethod
    def of(name: str, amounts: list[int], rooms: list[Room]) -> "Devices":
        lists = [
            [*r.rests.get(name, Counter()).elements(), *[UNIT] * min(r.whole_devices(name), MAX_DEVICES)]
            for r in rooms
        ]
        width = min(max(map(len, lists)), MAX_DEVICES)
        free = np.array([([0] * width + each)[len(each) :] for each in lists], float)
        piece = np.array([min(amount, UNIT) or UNIT for amount in amounts], float)
        return Devices(piece, np.array(amounts, float) / piece, free)

    def part(self, items: Indexes, nodes: Indexes) -> "Devices":
        return Devices(self._piece[items], self._pieces[items], self.free[nodes])

    def hold(self) -> Floats:
        """How many of each item fit each node."""
        pieces = np.floor(np.add(self.free.T, 0.5, order="C") * self._per_size).sum(axis=1) + 0.5
        fits: Floats = np.floor(pieces[self._size_of] * self._per_item)
        return fits

    def put(self, items: Indexes, counts: Floats) -> None:
        """On each node, put so many of one item on the fullest devices that hold it."""
        self.free.sort(axis=1)
        piece, pieces = self._piece[items, None], (self._pieces[items] * counts)[:, None]
        holds = np.floor(self.free / piece)
        self.free -= np.minimum(np.maximum(pieces + holds - holds.cumsum(axis=1), 0), holds) * piece

    def put_all(self, loads: Floats) -> NDArray[np.bool_]:
        """Put each column of `loads` on its node, largest pieces first. Returns where that fails."""
        expected = self.free.sum(axis=1) - np.einsum("i,ib->b", self._piece * self._pieces, loads)
        waiting, nodes = (loads > 0) * (self._piece * (self._pieces > 0))[:, None], np.arange(len(expected))
        while waiting.any():
            items = waiting.argmax(axis=0)
            self.put(items, loads[items, nodes] * (waiting[items, nodes] > 0))
            waiting[items, nodes] = 0
        failed: NDArray[np.bool_] = self.free.sum(axis=1) != expected
        return failed
