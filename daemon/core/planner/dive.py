"""Packs many items: finds good loads by column generation, then commits to them a few at a time."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from tidegate.daemon.core.planner.bins import Bin, Budget, Lot
from tidegate.daemon.core.planner.items import Demand
from tidegate.daemon.core.planner.knapsack import Floats, Indexes, Table
from tidegate.daemon.core.planner.program import Program, Solution
from tidegate.daemon.core.planner.sieve import Sieve

import os

P = lambda n, d: type(d)(os.environ.get(n, d))
TRIES: Final = P("TRIES", 48)
WARM = P("WARM", 8)
NOISE = P("NOISE", 0.1)
SMOOTH = P("SMOOTH", 0.5)
SHARE = P("SHARE", 0.25)
BETWEEN = P("BETWEEN", 1)
MAX_ROOMS: Final = 48
BATCH: Final = 256
EPSILON: Final = 1e-6


class Dive:
    def __init__(self, demand: Demand, bins: Sequence[Bin], budget: Budget, sieve: Sieve) -> None:
        self._items, self._budget = list(demand), budget.after(())
        rooms = [bin for bin in bins if not bin.weight]
        rooms.sort(key=lambda bin: (bin.takes.bit_count(), bin.limit), reverse=True)
        self._bins = [bin for bin in bins if bin.weight] + rooms
        self._planned = len(bins) - max(0, len(rooms) - MAX_ROOMS)
        self._table = Table(self._items, [sieve.bit[item].bit_length() - 1 for item in demand], self._bins)
        self._left = np.array(list(demand.values()), float)
        self._program = Program(len(demand), self._bins[: self._planned])
        self._lots: list[Lot] = []
        self._round = 0
        self._merit = np.full(self._planned, np.inf)
        self._sizes = self._size_values()
        self._values = self._sizes

    def run(self) -> list[Lot]:
        program = self._program
        program.restrict(self._left, self._budget)
        self._seed()
        large = self._left.sum() >= 1000
        solution = self._improve(WARM * (3 if large else 1))
        if self._planned < len(self._bins):
            self._fill_rooms()
            program.restrict(self._left, self._budget)
            solution = self._improve(WARM)
        while self._left.any() and self._commit(solution) and self._left.any():
            program.restrict(self._left, self._budget)
            solution = self._improve(BETWEEN + large)
        return self._lots

    def _size_values(self) -> Floats:
        """A first guess at each item's value: its mean share of the bin where that costs least."""
        table = self._table
        shares = np.zeros(table.most.shape)
        for need, room in zip(table.need, table.room, strict=True):
            shares += need / np.maximum(room, 1)[:, None] / len(table.need)
        shares = shares * 0.9 + 0.1 / np.maximum(table.most, 1)
        costs = np.full(len(self._bins), self._program.costs.max() + 1)
        costs[: self._planned] = np.where(self._program.costs > 0, self._program.costs, costs[0])
        return np.where(table.most > 0, shares * costs[:, None], costs[-1] + 1e6).min(axis=0)

    def _seed(self) -> None:
        """Start with each item alone on the bin where that is cheapest."""
        most = np.minimum(self._table.most[: self._planned], self._left)
        costs = np.where(self._program.costs > 0, self._program.costs, 1e12)
        bins = (most / costs[:, None]).argmax(axis=0)
        loads = np.diag(most[bins, np.arange(len(bins))])
        useful = loads.any(axis=1)
        self._program.add(bins[useful], loads[useful])
        self._price(None)

    def _improve(self, rounds: int) -> Solution:
        solution = self._program.solve()
        for _ in range(rounds):
            self._values = self._values * SMOOTH + solution.values * (1 - SMOOTH)
            if not self._price(solution):
                self._values = solution.values
                if not self._price(solution):
                    break
            solution = self._program.solve()
        return solution

    def _price(self, solution: Solution | None) -> int:
        if not self._left.any():
            return 0
        self._round += 1
        usable = np.array([self._budget.allows(bin) > 0 for bin in self._bins[: self._planned]])
        usable &= (self._table.most[: self._planned] * self._left).any(axis=1)
        order = np.argsort(-self._merit, kind="stable")
        order = order[usable[order]]
        if not len(order):
            return 0
        tolls = np.maximum(self._program.costs if solution is None else solution.tolls, EPSILON)
        if len(order) <= TRIES // 2 or solution is None:
            bins = np.resize(order, max(TRIES, len(order)))
        else:
            best, rest = order[: TRIES // 4], order[TRIES // 4 :]
            others = np.roll(np.sort(rest), -self._round * (TRIES // 2))[: TRIES // 2]
            bins = np.concatenate([best, others, best])
        loads = self._fill(bins)
        self._merit[bins] = 0
        np.maximum.at(self._merit, bins, _worth(loads, self._values) / tolls[bins])
        good = loads.any(axis=1)
        if solution is not None:
            good &= _worth(loads, solution.values) > tolls[bins] * (1 + EPSILON)
        return self._program.add(bins[good], loads[good])

    def _fill(self, bins: Indexes, noise: float = NOISE) -> Floats:
        rows, items = np.arange(len(bins)), np.arange(len(self._items))
        # Differences between rows that look random, and are not.
        mixed = (rows[:, None] * 7919 + items * 104_729 + self._round * 1_299_709) % 65_521
        jitter = mixed * mixed % 1009 / 1009 * (noise * (rows % 4))[:, None]
        values = (self._values + self._sizes * 1e-3) * (1 + jitter)
        return self._table.fill(bins, values, self._left, np.array([0.9, 0.5, 0.75])[rows % 3])

    def _fill_rooms(self) -> None:
        """Fill the rooms that the program has no rows for, tightest first."""
        waiting = list(range(len(self._bins) - 1, self._planned - 1, -1))
        while waiting and self._left.any():
            batch, waiting = waiting[:BATCH], waiting[BATCH:]
            loads = self._fill(np.array(batch), 0.02)
            again = [
                index
                for index, load in zip(batch, loads, strict=True)
                if load.any()
                and (
                    not self._take(index, load, self._bins[index].limit)
                    or self._budget.allows(self._bins[index])
                )
            ]
            waiting = again + waiting

    def _commit(self, solution: Solution) -> bool:
        """Take the loads that the solution uses whole or, if there are none, those that it uses most."""
        program, copies = self._program, solution.copies
        order = [c for c in np.argsort(-copies, kind="stable").tolist() if copies[c] > EPSILON]
        taken = sum(
            self._take(program.bin_of[c], program.loads[c], int(copies[c] + EPSILON))
            for c in order
            if copies[c] > 1 - EPSILON
        )
        wanted = max(1, int(sum(copies[order].tolist()) * SHARE))
        for column in order:
            if taken >= wanted:
                break
            if not taken or copies[column] % 1 > 0.3:
                taken += self._take(program.bin_of[column], program.loads[column], 1)
        return taken > 0

    def _take(self, index: int, load: Floats, most: int) -> int:
        bin, held = self._bins[index], np.flatnonzero(load)
        copies = min(most, self._budget.allows(bin), int((self._left[held] // load[held]).min()))
        if copies:
            self._left -= load * copies
            self._budget.spend(bin, copies)
            self._lots.append(Lot(bin, tuple((self._items[i], int(load[i])) for i in held.tolist()), copies))
        return copies


def _worth(loads: Floats, values: Floats) -> Floats:
    """Summed strictly from left to right."""
    return (loads * values).cumsum(axis=1)[:, -1]
