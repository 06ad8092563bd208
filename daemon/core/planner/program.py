"""The linear program: how many nodes with each load, if nodes could be bought in part.

At first it may also pour items into a type's pooled resources, for a fee. That stands for the loads
not yet found, and gives each item a fair value long before there are enough of them.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple

import highspy
import numpy as np

from tidegate.daemon.core.planner.bins import COST, PLACE, Bin, Budget
from tidegate.daemon.core.planner.devices import Floats, Indexes
from tidegate.daemon.core.planner.knapsack import Table, worth

OPTIONS: Final[dict[str, bool | int | str]] = {
    "output_flag": False,
    "presolve": "off",
    "solver": "simplex",
    "simplex_scale_strategy": 0,
    "simplex_iteration_limit": 20_000,
}
DUAL: Final = 1
PRIMAL: Final = 4
MAX_COST_RATIO: Final = 1e5
LEAST_COST: Final = 0.01
"""Of a node that is free of charge, against the cheapest other: enough not to be wasted."""
PENALTY: Final = 50
"""A bundle without a node costs as much as this many of the dearest nodes."""
TIE: Final = 1e-5
POOLS_PER_ITEM: Final = 8
"""An item may be poured into existing room, and into so many of the types where it costs least."""
FEE: Final = 0.03
FEE_PER_SHARE: Final = 0.3
"""The larger an item is against a node, the more room is lost beside it."""
WORTH_KEEPING: Final = 0.85
"""Of its bin's toll, for a load that was cut down."""
LEAST_LOADS: Final = 200
LOADS_PER_ITEM: Final = 4
"""How many loads are kept when others are forgotten."""
EPSILON: Final = 1e-6


class Solution(NamedTuple):
    copies: Floats
    """Of each load."""
    pooled: Floats
    in_use: Floats
    """Of each bin: for its pool, and in all."""
    values: Floats
    """What one more of each item would cost."""
    tolls: Floats
    """What each bin costs, with what it takes from the limits that bind."""
    credit: float
    """What all of those limits are worth, such as the room that is free."""
    cost: float


class Program:
    """Rows: the items, each bin's limit, the budget's caps, and each resource of each bin's pool.

    Columns: an item left out, a bin bought for its pool, an item poured into a pool, and the loads.
    """

    last: Solution
    slack: Floats
    """What is left of each limit. `limits` has what a node of each bin takes of them."""

    def __init__(self, table: Table, bins: Sequence[Bin], caps: int) -> None:
        self._bins, self._items = bins, table.most.shape[1]
        self.loads = np.zeros((0, self._items), np.int32)
        self.bin_of: Indexes = np.zeros(0, np.intp)
        uses = np.array([bin.uses or (0,) * caps for bin in bins], float)
        self._units = np.maximum(uses.max(axis=0), 1)
        self.limits = np.column_stack([np.eye(len(bins)), uses / self._units])
        self.costs, self.groups = _costs(bins), np.array([bin.group for bin in bins])
        self.sizes = _sizes(table, self.costs)
        self.penalty = PENALTY * max(1, self.costs.max())
        self._solver = highspy.Highs()  # type: ignore[no-untyped-call]
        for name, value in OPTIONS.items():
            self._solver.setOptionValue(name, value)
        rows, none = self._items + caps + len(bins) * (1 + len(table.need)), np.zeros(0, np.int32)
        self._solver.addRows(rows, np.full(rows, -np.inf), np.zeros(rows), 0, none, none, np.zeros(0))
        self._add_columns(np.full(self._items, self.penalty), np.eye(self._items))
        self._fees = self._add_pools(table)
        self._poured = np.arange(len(self._fees), dtype=np.int32) + self._items + len(bins)
        self._first_load = self._items + len(bins) + len(self._fees)

    def _add_pools(self, table: Table) -> Floats:
        count, resources = len(self._bins), len(table.need)
        supply = -np.repeat(np.eye(count), resources, axis=1)
        self._add_columns(self.costs, np.column_stack([np.zeros((count, self._items)), self.limits, supply]))
        largest, most = table.largest_share[:count], table.most[:count]
        poolable = (most > 0) & (largest * (most + 1) > 1)
        alone = np.where(poolable, sum(table.shares[:, :count]) * self.costs[:, None], np.inf)
        ranks = alone.argsort(axis=0, kind="stable").argsort(axis=0)
        bins, items = np.nonzero(poolable & (ranks < POOLS_PER_ITEM + np.count_nonzero(self.costs == 0)))
        first_row = self._items + self.limits.shape[1]
        rows = np.column_stack([items, first_row + bins[:, None] * resources + np.arange(resources)])
        fees: Floats = self.sizes[items] * (FEE + FEE_PER_SHARE * largest[bins, items])
        entries = np.column_stack([np.ones(len(items)), table.shares[:, bins, items].T])
        self._add_sparse(fees, np.arange(len(items)) * (resources + 1), rows.ravel(), entries.ravel())
        return fees

    def _add_columns(self, costs: Floats, columns: Floats) -> None:
        at, rows = np.nonzero(columns)
        self._add_sparse(costs, np.searchsorted(at, np.arange(len(costs))), rows, columns[at, rows])

    def _add_sparse(self, costs: Floats, starts: Indexes, rows: Indexes, entries: Floats) -> None:
        count, indexes = len(costs), (starts.astype(np.int32), rows.astype(np.int32))
        self._solver.addCols(
            count, costs, np.zeros(count), np.full(count, np.inf), len(rows), *indexes, entries
        )

    def add(self, bins: Indexes, loads: Floats) -> int:
        """Add the different ones among the loads, and say how many there were."""
        useful = np.flatnonzero(loads.any(axis=1)).tolist()
        if new := list({(bins[row], loads[row].tobytes()): row for row in useful}.values()):
            bins, loads = bins[new], loads[new]
            self._add_columns(self.costs[bins], np.column_stack([loads, self.limits[bins]]))
            self.loads = np.vstack([self.loads, loads], dtype=np.int32, casting="unsafe")
            self.bin_of = np.concatenate([self.bin_of, bins])
        return len(new)

    def _forget(self) -> None:
        """Delete the loads that are furthest from being used, once there are many."""
        if len(self.loads) < 1.5 * (keep := LEAST_LOADS + LOADS_PER_ITEM * self._items):
            return
        losses = np.array(self._solver.getSolution().col_dual[self._first_load :])
        losses /= np.maximum(self.last.tolls[self.bin_of], EPSILON)
        losses[~self.loads.any(axis=1)] = np.inf
        basic = self._solver.getBasicVariables()[1] - self._first_load  # type: ignore[attr-defined]
        losses[basic[basic >= 0]] = -np.inf
        gone = np.sort(losses.argsort(kind="stable")[keep:])
        self._solver.deleteCols(len(gone), (gone + self._first_load).astype(np.int32))
        self.loads, self.bin_of = np.delete(self.loads, gone, 0), np.delete(self.bin_of, gone)
        self.last = self.last._replace(copies=np.delete(self.last.copies, gone))

    def raise_fees(self, factor: float) -> None:
        self._fees = self._fees * factor
        self._solver.changeColsCost(len(self._poured), self._poured, self._fees)

    def close_pools(self) -> None:
        self._forbid(np.arange(len(self._bins)) + self._items)

    def _forbid(self, columns: Indexes) -> None:
        """Unlike deleting them, this keeps the basis, from which the next solution is near."""
        zeros = np.zeros(len(columns))
        self._solver.changeColsBounds(len(columns), columns.astype(np.int32), zeros, zeros)

    def restrict(self, left: Floats, budget: Budget) -> None:
        """Set the demand and the limits, and cut the loads down to what is left."""
        limits = [*map(budget.allows, self._bins), *(np.array(budget.caps, float) / self._units)]
        self.slack = np.array(limits, float)
        lower = np.concatenate([left, np.full(len(limits), -np.inf)])
        upper = np.concatenate([np.full(len(left), np.inf), limits])
        rows = np.arange(len(lower), dtype=np.int32)
        self._solver.changeRowsBounds(len(rows), rows, lower, upper)  # type: ignore[attr-defined]
        self._solver.setOptionValue("simplex_strategy", DUAL)
        stale = np.flatnonzero((self.loads > left).any(axis=1))
        if len(stale):
            bins, cut = self.bin_of[stale], np.minimum(self.loads[stale], left)
            self._forbid(stale + self._first_load)
            self.loads[stale] = 0
            kept = worth(cut, self.last.values) >= WORTH_KEEPING * self.last.tolls[bins]
            self.add(bins[kept], cut[kept])

    def solve(self) -> Solution:
        self._solver.run()
        self._solver.setOptionValue("simplex_strategy", PRIMAL)
        found, items = self._solver.getSolution(), self._items
        amounts, duals = np.array(found.col_value), np.array(found.row_dual)
        shadows = -duals[items : items + len(self.slack)]
        copies, pooled = amounts[self._first_load :], amounts[items : items + len(self._bins)]
        self.last = Solution(
            copies,
            pooled,
            in_use=pooled + np.bincount(self.bin_of, copies, len(pooled)),
            values=np.maximum(duals[:items], 0),
            tolls=self.costs + worth(self.limits, shadows),
            credit=float(worth(self.slack, shadows)),
            cost=self._solver.getObjectiveValue(),
        )
        self._forget()
        return self.last

    def hopeful_values(self) -> Floats:
        """The last values, but with none quite nothing, so that spare room is filled."""
        return self.last.values + self.sizes * 1e-3


def _costs(bins: Sequence[Bin]) -> Floats:
    """The bins' weights as floats, from about 1 up, with ties still broken by priority and node count."""
    costs = np.array([bin.weight // COST for bin in bins], float)
    ranks = np.array([bin.weight % COST // PLACE**2 for bin in bins], float) / np.maximum(costs, 1)
    least = max(costs[costs > 0].min(initial=costs.max()), costs.max() / MAX_COST_RATIO, 1)
    paid = np.array([bool(bin.weight) for bin in bins])
    result: Floats = (
        np.maximum(costs / least + TIE, LEAST_COST) * paid * (1 + 10 * TIE * ranks / max(1, ranks.max()))
    )
    return result


def _sizes(table: Table, costs: Floats) -> Floats:
    """A rough value for each item: its share of the bin where that costs least."""
    most, prices = table.most[: len(costs)], np.where(costs > 0, costs, costs.max() + 1)
    shares = 0.9 * table.largest_share[: len(costs)] + 0.1 / np.maximum(most, 1)
    sizes: Floats = np.where(most > 0, shares * prices[:, None], prices.max()).min(axis=0)
    return sizes
