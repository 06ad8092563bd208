"""Packs many items: finds good loads by column generation, and commits to them a few at a time."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from tidegate.daemon.core.planner.bins import Bin, Budget, Lot
from tidegate.daemon.core.planner.items import Demand
from tidegate.daemon.core.planner.knapsack import Floats, Indexes, Table, worth
from tidegate.daemon.core.planner.program import Program, Solution
from tidegate.daemon.core.planner.proposals import Proposer
from tidegate.daemon.core.planner.sieve import Sieve

LEAST_ROUNDS: Final = 3
MOST_ROUNDS: Final = 24
BUNDLES_PER_ROUND: Final = 200
"""Rounds of looking for better loads before the first commitment: a larger plan is worth more."""
PATIENCE: Final = 3
"""The rounds end early once so many have together saved less than LEAST_GAIN of the cheapest node."""
LEAST_GAIN: Final = 0.01
NEW_LOADS: Final = 24
VARIED_LOADS: Final = 96

COMMITTED_SHARE: Final = 0.4
"""Of the solution's nodes, in each step."""
LEAST_USE: Final = 0.3
"""Of a load, for it to be rounded up along with another."""
RESERVE: Final = 1.5
"""In nodes of the dearest type: what stays open on the cheaper ones while that is rounded."""
FEE_GROWTH: Final = 1.15
POOLED_STEPS: Final = 15
FEW_BUNDLES: Final = 20
"""The pools close after so many steps, or when so few bundles are left."""

SKIMMED_UP_TO: Final = 1_000
"""Bundles."""
FEW_ITEMS: Final = 14
FEW_ITEMS_WITH_ROOMS: Final = 32
FEW_NODES: Final = 3
"""Skimming ends when so few items are left, or so few nodes' worth."""
SKIMMED_LOADS: Final = 112
CARRIED_LOADS: Final = 24
SKIMMED_SHARE: Final = 0.2
"""Of the demand's value, in each step."""
SKIMMED_SPREAD: Final = 0.05
"""How much less for its cost than the best a load may hold, and be taken with it."""

MAX_ROOMS: Final = 48
"""So many kinds of existing room have rows in the program, fewer among many items. Others just fill up."""
ROOMS_AT_ONCE: Final = 256
EPSILON: Final = 1e-6


class Dive:
    def __init__(self, demand: Demand, bins: Sequence[Bin], budget: Budget, sieve: Sieve) -> None:
        self._items, self._budget = list(demand), budget.after(())
        rooms = [bin for bin in bins if not bin.weight]
        rooms.sort(key=lambda bin: (bin.takes.bit_count(), bin.limit), reverse=True)
        self._bins = [bin for bin in bins if bin.weight] + rooms
        self._planned = len(bins) - max(
            0, len(rooms) - (MAX_ROOMS if len(demand) <= FEW_ITEMS else MAX_ROOMS // 3)
        )
        self._table = Table(self._items, [sieve.bit[item].bit_length() - 1 for item in demand], self._bins)
        self._left = np.array(list(demand.values()), float)
        self._program = Program(self._table, self._bins[: self._planned], len(budget.caps))
        self._proposer = Proposer(self._table, self._left, self._program.sizes)
        self._lots: list[Lot] = []
        self._turn, self._hoped = 0, 0.0
        self.unfinished = False
        """Whether `run` stopped with so few items left that a new dive is quicker."""

    def run(self) -> list[Lot]:
        program, bundles = self._program, int(self._left.sum())
        program.restrict(self._left, self._budget)
        if self._planned < len(self._bins):
            self._fill_rooms(np.minimum(program.solve().values, program.sizes * 2))
        if bundles <= SKIMMED_UP_TO:
            self._skim()
        if self._lots and np.count_nonzero(self._left) <= len(self._items) // 2:
            self.unfinished = True
            return self._lots
        self._add_single_items()
        rounds, steps = min(LEAST_ROUNDS + bundles // BUNDLES_PER_ROUND, MOST_ROUNDS), 0
        later = 1 + (rounds == MOST_ROUNDS)
        while self._left.any():
            if steps >= POOLED_STEPS or self._left.sum() < FEW_BUNDLES:
                program.close_pools()
            solution = self._improve(rounds)
            in_use = solution.pooled + np.bincount(program.bin_of, solution.copies, self._planned)
            if len(
                slivers := np.flatnonzero(
                    (solution.pooled > EPSILON) & (in_use < 1 - EPSILON) & (program.costs > 0)
                )
            ):
                program.close_pools(slivers)
                solution = self._improve(1)
            if not steps:
                self._hoped = self._cost() + sum((in_use * program.costs).tolist())
            if self._commit(solution):
                program.restrict(self._left, self._budget)
                program.raise_fees(FEE_GROWTH)
            elif (solution.pooled > EPSILON).any():
                program.raise_fees(2)
            else:
                break
            rounds, steps = later, steps + 1
        return self._lots

    def _cost(self) -> float:
        used = self._budget.used
        return float(
            sum(cost * used.get(bin, 0) for bin, cost in zip(self._bins, self._program.costs, strict=False))
        )

    def rounding_loss(self) -> float:
        """After `run`: the share of the cost that the linear program had hoped to do without."""
        return 1 - self._hoped / cost if (cost := self._cost()) else 0

    def _fill_rooms(self, values: Floats) -> None:
        """Fill the rooms that the program has no rows for, tightest first."""
        waiting = list(range(len(self._bins) - 1, self._planned - 1, -1))
        while waiting and self._left.any():
            batch, waiting = np.array(waiting[:ROOMS_AT_ONCE]), waiting[ROOMS_AT_ONCE:]
            loads = self._proposer.completed(batch, np.zeros((len(batch), len(values))), values)
            again = []
            for row in np.flatnonzero(loads.any(axis=1)).tolist():
                bin = self._bins[batch[row]]
                self._take(batch[row], loads[row], bin.limit)
                if self._budget.allows(bin):
                    again.append(batch[row])
            waiting = again + waiting
        self._program.restrict(self._left, self._budget)

    def _skim(self) -> None:
        """With many items and few of each, no load is used often: take the best by the pools' values."""
        bins, loads, quota = np.zeros(0, np.intp), np.zeros((0, len(self._items))), 0.0
        few = FEW_ITEMS if self._bins[-1].weight else FEW_ITEMS_WITH_ROOMS
        while np.count_nonzero(self._left) > few:
            _, pooled, values, tolls = self._program.solve()
            used = np.flatnonzero(pooled > 1 - EPSILON)
            if not len(used) or sum((pooled * tolls).tolist()) < FEW_NODES * tolls[pooled > EPSILON].max():
                return
            new = np.resize(used, SKIMMED_LOADS)
            bins = np.concatenate([bins, new])
            starts = np.vstack([np.minimum(loads, self._left), self._proposer.beginnings(new, values)])
            loads = self._proposer.completed(bins, starts, values)
            worths = worth(loads, values)
            merits = worths / np.maximum(tolls[bins], EPSILON)
            quota = quota or float(worth(self._left[None], values)[0]) * SKIMMED_SHARE
            order, taken = np.argsort(-merits, kind="stable"), 0.0
            good = order[(merits[order] >= merits.max() - SKIMMED_SPREAD) & (worths[order] > 0)]
            while len(good) and taken < quota:
                best, copies = good[0], int((quota - taken) / worths[good[0]] / 3) + 1
                taken += worths[best] * self._take(bins[best], loads[best], copies)
                good = good[1:][(loads[good[1:]] <= self._left).all(axis=1)]
            self._program.restrict(self._left, self._budget)
            if not taken:
                return
            carried = [
                row for row in order[:CARRIED_LOADS].tolist() if self._budget.allows(self._bins[bins[row]])
            ]
            bins, loads = bins[carried], loads[carried]

    def _add_single_items(self) -> None:
        """Each item alone on the bin where that is cheapest."""
        most, costs = np.minimum(self._table.most[: self._planned], self._left), self._program.costs
        bins = (most / np.where(costs > 0, costs, 1e12)[:, None]).argmax(axis=0)
        self._program.add(bins, np.diag(most[bins, np.arange(len(bins))]))

    def _improve(self, rounds: int) -> Solution:
        solution, objectives = self._program.solve(), [self._program.objective()]
        for _ in range(rounds):
            # Proposals vary, so a second try may find what the first did not.
            if not (self._add_better_loads(solution) or self._add_better_loads(solution)):
                break
            solution = self._program.solve()
            objectives.append(self._program.objective())
            if len(objectives) > PATIENCE and objectives[-PATIENCE - 1] - objectives[-1] < LEAST_GAIN:
                break
        return solution

    def _add_better_loads(self, solution: Solution) -> int:
        program, proposer, values = self._program, self._proposer, solution.values
        self._turn += 1
        in_use = np.flatnonzero(solution.copies > EPSILON)
        new = self._promising(solution, program.bin_of[in_use])
        old = np.resize(np.roll(in_use, self._turn * VARIED_LOADS), min(VARIED_LOADS, 6 * len(in_use)))
        bins = np.concatenate([new, program.bin_of[old]])
        starts = np.vstack([proposer.beginnings(new, values), proposer.thinned(program.loads[old])])
        loads = proposer.completed(bins, starts, values)
        better = worth(loads, values) > solution.tolls[bins] * (1 + EPSILON) + EPSILON
        return program.add(bins[better], loads[better])

    def _promising(self, solution: Solution, in_use: Indexes) -> Indexes:
        """Bins for new loads: those in use, those on which some item is worth most, and others in turn."""
        most = np.minimum(self._table.most[: self._planned], self._left)
        usable = most.any(axis=1) & np.array(
            [self._budget.allows(b) > 0 for b in self._bins[: self._planned]]
        )
        used = solution.pooled > EPSILON
        used[in_use] = True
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
        """Take the loads that the solution uses whole, then some of those that it uses most of.

        Dear nodes come first. Enough of the cheap ones stay open to make up for how those are rounded.
        """
        program, copies = self._program, solution.copies
        order = np.argsort(-copies, kind="stable")[: np.count_nonzero(copies > EPSILON)]
        in_use = np.bincount(program.bin_of[order], copies[order], self._planned)
        dearest = program.costs[in_use + solution.pooled >= 0.5].max(initial=0)
        costs = program.costs[program.bin_of]
        cheap = (costs > 0) & (costs < dearest / 2)
        if cheap[order].all():
            cheap[:] = False
        taken, reserve = 0, RESERVE * dearest
        for column in order[::-1].tolist():
            whole = int(copies[column] + EPSILON)
            if cheap[column] and reserve > 0:
                open_ = min(copies[column], reserve / costs[column])
                whole, reserve = int(copies[column] - open_), reserve - open_ * costs[column]
            if whole:
                taken += self._take(program.bin_of[column], program.loads[column], whole)
        dear = order[~cheap[order]].tolist()
        wanted = max(1, int(sum(copies[dear].tolist()) * COMMITTED_SHARE))
        for column in dear:
            if taken < wanted and (not taken or (copies[column] + EPSILON) % 1 > LEAST_USE):
                taken += self._take(program.bin_of[column], program.loads[column], 1)
        return taken > 0

    def _take(self, index: int, load: Floats, most: int) -> int:
        """Commit to the load as often as the demand and the limits allow, up to `most`."""
        bin, held = self._bins[index], np.flatnonzero(load)
        copies = (
            min(most, self._budget.allows(bin), int((self._left[held] // load[held]).min()))
            if len(held)
            else 0
        )
        if copies:
            self._left -= load * copies
            self._budget.spend(bin, copies)
            self._lots.append(Lot(bin, tuple((self._items[i], int(load[i])) for i in held.tolist()), copies))
        return copies
