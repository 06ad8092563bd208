"""The linear program over loads: how many nodes of each, if nodes could be bought in part."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import highspy
import numpy as np

from tidegate.daemon.core.planner.bins import COST, PLACE, Bin, Budget
from tidegate.daemon.core.planner.knapsack import Floats, Indexes

OPTIONS: Final = {
    "output_flag": False,
    "presolve": "off",
    "solver": "simplex",
    "simplex_strategy": 4,  # Primal, since new columns leave the last solution feasible.
    "simplex_scale_strategy": 0,
    "simplex_iteration_limit": 20_000,
}
MAX_COST_RATIO: Final = 1e5
PENALTY: Final = 50
"""A bundle without a node costs as much as this many of the dearest nodes."""
TIE: Final = 1e-5


class Solution(NamedTuple):
    copies: Floats
    """Of each load."""
    values: Floats
    """What one more of each item would cost."""
    tolls: Floats
    """What each bin costs, with what it takes from the limits that bind."""


class Program:
    """One row for each item, one for each bin's limit, and one each for the caps on nodes and price."""

    def __init__(self, items: int, bins: Sequence[Bin]) -> None:
        self._bins = bins
        self.loads: Floats = np.zeros((0, items))
        self.bin_of: Indexes = np.zeros(0, np.intp)
        self._known: set[tuple[int, bytes]] = set()
        self._paid = np.array([bool(bin.weight) for bin in bins], float)
        self._dearest = max(1, *(bin.price for bin in bins))
        self._prices = np.array([bin.price / self._dearest for bin in bins])
        self.costs = _costs(bins)
        self._solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in OPTIONS.items():
            self._solver.setOptionValue(name, value)
        rows, none = items + len(bins) + 2, np.zeros(0, np.int32)
        self._solver.addRows(rows, np.zeros(rows), np.zeros(rows), 0, none, none, np.zeros(0))
        self._add_columns(np.full(items, PENALTY * max(1, self.costs.max())), np.eye(items))

    def add(self, bins: Indexes, loads: Floats) -> int:
        """Add those of the loads that are new, and say how many were."""
        new = []
        for row, index in enumerate(bins.tolist()):
            if (key := (index, loads[row].tobytes())) not in self._known:
                self._known.add(key)
                new.append(row)
        if new:
            bins, loads = bins[new], loads[new]
            own = bins[:, None] == np.arange(len(self._bins))
            self._add_columns(
                self.costs[bins], np.column_stack([loads, own, self._paid[bins], self._prices[bins]])
            )
            self.loads, self.bin_of = np.vstack([self.loads, loads]), np.concatenate([self.bin_of, bins])
        return len(new)

    def _add_columns(self, costs: Floats, columns: Floats) -> None:
        count, (at, rows) = len(costs), np.nonzero(columns)
        starts = np.searchsorted(at, np.arange(count)).astype(np.int32)
        bounds = np.zeros(count), np.full(count, np.inf)
        self._solver.addCols(count, costs, *bounds, len(at), starts, rows.astype(np.int32), columns[at, rows])

    def restrict(self, left: Floats, budget: Budget) -> None:
        """Set the demand and the limits, and cut the loads down to what is left."""
        allowed = np.array([budget.allows(bin) for bin in self._bins], float)
        price = np.inf if budget.price is None else max(0, budget.price) / self._dearest
        lower = np.concatenate([left, np.full(len(allowed) + 2, -np.inf)])
        upper = np.concatenate([np.full(len(left), np.inf), allowed, [max(0, budget.nodes), price]])
        self._solver.changeRowsBounds(len(lower), np.arange(len(lower), dtype=np.int32), lower, upper)
        stale = (self.loads > left).any(axis=1)
        if stale.any():
            bins, cut = self.bin_of[stale], np.minimum(self.loads[stale], left)
            self._solver.deleteCols(len(bins), (np.flatnonzero(stale) + len(left)).astype(np.int32))
            self.loads, self.bin_of = self.loads[~stale], self.bin_of[~stale]
            useful = cut.any(axis=1)
            self.add(bins[useful], cut[useful])

    def solve(self) -> Solution:
        self._solver.run()
        found, items = self._solver.getSolution(), self.loads.shape[1]
        duals = np.array(found.row_dual)
        tolls = self.costs - duals[items:-2] - duals[-2] * self._paid - duals[-1] * self._prices
        return Solution(np.array(found.col_value)[items:], np.maximum(duals[:items], 0), tolls)


def _costs(bins: Sequence[Bin]) -> Floats:
    """The bins' weights as floats, from about 1 up, with ties still broken by priority and node count."""
    costs = np.array([bin.weight // COST for bin in bins], float)
    ranks = np.array([bin.weight % COST // PLACE**2 for bin in bins], float) / np.maximum(costs, 1)
    least = max(costs[costs > 0].min(initial=costs.max()), costs.max() / MAX_COST_RATIO, 1)
    paid = np.array([bool(bin.weight) for bin in bins])
    return (costs / least + TIE * paid) * (1 + 10 * TIE * ranks / max(1, ranks.max()))
