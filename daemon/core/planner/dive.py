"""Packs many items: finds good loads by column generation, and commits to them a few at a time."""

from collections.abc import Sequence
from math import fsum
from typing import Final

import numpy as np

from tidegate.daemon.core.planner.beam import Beam
from tidegate.daemon.core.planner.bins import Bin, Budget, Lot
from tidegate.daemon.core.planner.devices import Floats, Indexes
from tidegate.daemon.core.planner.items import FEW_ITEMS, Demand, is_scattered
from tidegate.daemon.core.planner.knapsack import Table, worth
from tidegate.daemon.core.planner.program import EPSILON, Program, Solution
from tidegate.daemon.core.planner.sieve import Sieve

LEAST_ROUNDS: Final = 2
MOST_ROUNDS: Final = 24
BUNDLES_PER_ROUND: Final = 100
"""Rounds of looking for better loads before the first commitment: a larger plan is worth more."""
PATIENCE: Final = 3
"""The rounds end early once so many have together saved less than LEAST_GAIN of the cheapest node."""
LEAST_GAIN: Final = 0.01
NEW_LOADS: Final = 24
VARIED_LOADS: Final = 96

COMMITTED_SHARE: Final = 0.7
"""Of the solution's dear nodes, in each step."""
LEAST_USE: Final = 0.3
"""Of a load, for it to be rounded up along with another."""
RESERVE: Final = 2.5
"""In nodes of the dearest type: what each step leaves open, to make up for rounding."""
FEE_GROWTH: Final = 1.15
POOLED_STEPS: Final = 15
"""The pools get dearer with each step, and close after so many."""
BEAM_NODES: Final = 4
BEAM_LOADS: Final = 12
"""The beam search takes over from so many nodes of the dearest type, and so many different loads."""

SKIMMED_LOADS: Final = 112
SKIMMED_BEST: Final = 0.3
"""Of the loads that are tried, by worth: the part that may be taken."""
SKIMMED_SHARE: Final = 0.15
"""Of the demand's value, in each step."""

MAX_ROOMS: Final = 20
MAX_ROOMS_BY_ITEMS: Final = 500
"""So many kinds of existing room have rows in the program, fewer among many items. Others just fill up."""
ROOMS_AT_ONCE: Final = 128


class Dive:
    def __init__(self, demand: Demand, bins: Sequence[Bin], budget: Budget, sieve: Sieve) -> None:
        self._items, self._budget = list(demand), budget.after(())
        rooms = [bin for bin in bins if not bin.weight]
        rooms.sort(key=lambda bin: (bin.takes.bit_count(), bin.limit), reverse=True)
        self._bins = [bin for bin in bins if bin.weight] + rooms
        self._planned = len(bins) - len(rooms[min(MAX_ROOMS, MAX_ROOMS_BY_ITEMS // len(demand)) :])
        self._table = Table(self._items, [sieve.bit[item] for item in demand], self._bins)
        self._left = np.array(list(demand.values()), float)
        self._program = Program(self._table, self._bins[: self._planned], len(budget.caps))
        self._lots: list[Lot] = []
        self._turn = 0

    def run(self) -> list[Lot]:
        """It may leave a rest, for which a new dive is quicker."""
        bundles = int(self._left.sum())
        rounds, steps = min(LEAST_ROUNDS + bundles // BUNDLES_PER_ROUND, MOST_ROUNDS), 0
        scattered = is_scattered(len(self._items), bundles)
        self._solve()
        if self._planned < len(self._bins):
            self._improve(0 if scattered else rounds // 2)
            self._fill_rooms()
        if scattered and self._skim():
            return self._lots
        self._add_single_items()
        later = 1 + (rounds == MOST_ROUNDS)
        while self._left.any() and not self._near_the_end(self._solve()):
            if not self._commit(self._improve(rounds)) and steps > POOLED_STEPS:
                break
            self._program.raise_fees(FEE_GROWTH)
            if steps == POOLED_STEPS:
                self._program.close_pools()
            rounds, steps = later, steps + 1
        if self._left.any():
            for index, load, copies in Beam(self._table, self._program).run(self._left):
                self._take(index, load, copies)
        return self._lots

    def _solve(self) -> Solution:
        self._program.restrict(self._left, self._budget)
        return self._program.solve()

    def _near_the_end(self, solution: Solution) -> bool:
        costs, (copies, pooled, in_use, *_) = self._program.costs, solution
        dearest = costs[in_use > EPSILON].max(initial=EPSILON)
        nodes = np.where(costs > 0, in_use * costs / dearest, np.ceil(in_use - EPSILON))
        loads = np.concatenate([np.minimum(copies, 2), np.minimum(pooled, np.count_nonzero(self._left) * 2)])
        return fsum(nodes.tolist()) <= BEAM_NODES and fsum(loads.tolist()) <= BEAM_LOADS

    def _fill_rooms(self) -> None:
        """Fill the rooms that the program has no rows for, tightest first."""
        waiting = list(range(len(self._bins) - 1, self._planned - 1, -1))
        while waiting and self._left.any():
            bins, waiting = np.array(waiting[:ROOMS_AT_ONCE]), waiting[ROOMS_AT_ONCE:]
            values = self._program.hopeful_values()
            loads = self._table.fill(bins, np.zeros((len(bins), len(values))), self._left, values)
            filled = np.flatnonzero(loads.any(axis=1)).tolist()
            for row in filled:
                self._take(bins[row], loads[row], self._bins[bins[row]].limit)
            waiting = [bin for bin in bins[filled].tolist() if self._budget.allows(self._bins[bin])] + waiting
            self._solve()

    def _skim(self) -> bool:
        """While no load would be used often, take the best by the pools' values. True if any was."""
        table, solution, before = self._table, self._program.last, len(self._lots)
        quota = float(worth(self._left, solution.values)) * SKIMMED_SHARE
        while np.count_nonzero(self._left) > FEW_ITEMS:
            if not len(used := np.flatnonzero(solution.pooled > 1 - EPSILON)) or self._near_the_end(solution):
                break
            bins, values = np.resize(used, SKIMMED_LOADS), self._program.hopeful_values()
            halves = np.floor(self._left / 2 + table.noise(len(bins)))  # So that few loads clash.
            loads = table.fill(bins, table.beginnings(bins, halves, values), halves, values)
            worths = worth(loads, values)
            order = np.argsort(-worths / np.maximum(solution.tolls[bins], EPSILON), kind="stable")
            reach = worths[order].cumsum()
            good, taken = order[: reach.searchsorted(reach[-1] * SKIMMED_BEST) + 1], 0.0
            while len(good) and taken < quota and worths[best := good[0]]:
                copies = int((quota - taken) / worths[best] / 3) + 1
                taken += worths[best] * self._take(bins[best], loads[best], copies)
                good = good[1:][(loads[good[1:]] <= self._left).all(axis=1)]
            if not taken:
                break
            solution = self._solve()
        return len(self._lots) > before

    def _add_single_items(self) -> None:
        """Each item alone on the bin where that is cheapest."""
        most, costs = np.minimum(self._table.most[: self._planned], self._left), self._program.costs
        bins = (most / np.where(costs > 0, costs, 1e12)[:, None]).argmax(axis=0)
        self._program.add(bins, np.diag(most[bins, np.arange(len(bins))]))

    def _improve(self, rounds: int) -> Solution:
        costs = [self._program.last.cost]
        for _ in range(rounds):
            # Proposals vary, so a second try may find what the first did not.
            if not (self._add_better_loads() or (rounds > 1 and self._add_better_loads())):
                break
            costs.append(self._program.solve().cost)
            if len(costs) > PATIENCE and costs[-PATIENCE - 1] - costs[-1] < LEAST_GAIN:
                break
        return self._program.last

    def _add_better_loads(self) -> int:
        """Try new loads, and variations on those that are in use."""
        program, table, solution = self._program, self._table, self._program.last
        self._turn += 1
        new, values = self._promising(solution), program.hopeful_values()
        in_use = np.flatnonzero(solution.copies > EPSILON)
        old = np.resize(np.roll(in_use, self._turn * VARIED_LOADS), min(VARIED_LOADS, 6 * len(in_use)))
        bins = np.concatenate([new, program.bin_of[old]])
        starts = np.vstack([table.beginnings(new, self._left, values), table.thinned(program.loads[old])])
        loads = table.fill(bins, starts, self._left, values)
        better = worth(loads, solution.values) > solution.tolls[bins] * (1 + EPSILON) + EPSILON
        return program.add(bins[better], loads[better])

    def _promising(self, solution: Solution) -> Indexes:
        """Bins for new loads: those in use, those on which some item is worth most, and others in turn."""
        most = np.minimum(self._table.most[: self._planned], self._left)
        usable = most.any(axis=1) & (self._program.slack[: self._planned] > 0)
        used = solution.in_use > EPSILON
        others = np.flatnonzero(usable & ~used)
        promise = np.minimum(
            worth(most[others], solution.values),
            (solution.values * (most[others] > 0) / (self._table.largest_share[others] + 1e-9)).max(axis=1),
        ) / np.maximum(solution.tolls[others], EPSILON)
        likely = others[np.argsort(-promise, kind="stable")[: NEW_LOADS // 3]]
        in_turn = np.roll(others, self._turn * (NEW_LOADS // 3))[: NEW_LOADS // 3]
        bins = np.concatenate([np.flatnonzero(usable & used), likely, in_turn])
        return np.resize(bins, max(NEW_LOADS, len(bins))) if len(bins) else bins

    def _commit(self, solution: Solution) -> bool:
        """Take the loads that the solution uses whole but for a reserve, then round some dear ones up."""
        program, copies = self._program, solution.copies
        order = np.argsort(-copies, kind="stable")[: np.count_nonzero(copies > EPSILON)]
        dearest, costs = program.costs[solution.in_use >= 0.5].max(initial=0), program.costs[program.bin_of]
        cheap = (costs > 0) & (costs < dearest / 2)
        dear = order[~cheap[order]].tolist() or order.tolist()
        taken, reserve = 0, RESERVE * dearest - fsum((copies[order] + EPSILON) % 1 * costs[order])
        for column in sorted(order[::-1].tolist(), key=lambda column: not cheap[column]):
            kept_open = min(copies[column], max(0, reserve) / costs[column]) if costs[column] else 0
            reserve -= kept_open * costs[column]
            if whole := int(copies[column] - kept_open + EPSILON):
                taken += self._take(program.bin_of[column], program.loads[column], whole)
        wanted = max(1, int(fsum(copies[dear]) * COMMITTED_SHARE))
        for column in dear:
            if taken < wanted and (not taken or (copies[column] + EPSILON) % 1 > LEAST_USE):
                taken += self._take(program.bin_of[column], program.loads[column], 1)
        return taken > 0

    def _take(self, index: int, load: Floats, most: int) -> int:
        """Commit to the load as often as the demand and the limits allow, up to `most`."""
        bin, held = self._bins[index], load.nonzero()[0]
        there = int((self._left[held] // load[held]).min()) if len(held) else 0
        if copies := min(most, there, self._budget.allows(bin)):
            self._left -= load * copies
            self._budget.spend(bin, copies)
            self._lots.append(Lot(bin, tuple((self._items[i], int(load[i])) for i in held.tolist()), copies))
        return copies
