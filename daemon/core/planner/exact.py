"""The best packing of a few bundles, by branch and bound over all the ways to fill a bin."""

from collections.abc import Sequence
from operator import mul, sub
from typing import Final

from tidegate.daemon.core.planner.bins import UNSERVED, Bin, Budget, Lot, weigh
from tidegate.daemon.core.planner.items import Demand
from tidegate.daemon.core.planner.rooms import Room
from tidegate.daemon.core.planner.sieve import Sieve

MAX_STEPS: Final = 15_000
FILL_STEPS: Final = 5
"""What trying one fill counts for, against trying one branch."""

Counts = tuple[int, ...]


class _Spent(Exception):
    """The search has used all its steps."""


class Search:
    """After `run`, `best` is the lightest packing found."""

    def __init__(self, demand: Demand, budget: Budget) -> None:
        self.best: list[Lot] = []
        self._items, self._counts = list(demand), tuple(demand.values())
        self._budget, self._to_beat, self._steps = budget.after(()), weigh(demand, [], budget), MAX_STEPS
        self._path: list[tuple[Bin, Counts]] = []
        self._seen: dict[tuple[object, ...], int] = {}

    def run(self, bins: Sequence[Bin], sieve: Sieve) -> bool:
        """True if `best` is proven the lightest."""
        try:
            self._prepare(bins, sieve)
            self._branch(self._counts, self._budget.weight, sum(self._spare.values()))
        except _Spent:
            return False
        return True

    def _step(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise _Spent

    def _prepare(self, bins: Sequence[Bin], sieve: Sieve) -> None:
        bundles, budget = sum(self._counts), self._budget
        self._scarce = [bin for bin in bins if bin.limit - budget.used.get(bin, 0) < bundles or bin.group > 1]
        self._count_nodes = budget.caps[0] < bundles * max((bin.group for bin in bins), default=1)
        fills: list[tuple[Bin, Counts]] = []
        settled: set[Counts] = set()
        for bin in sorted(bins, key=lambda bin: bin.weight):
            most = tuple(
                n * bool(bin.takes & sieve.bit[i]) for i, n in zip(self._items, self._counts, strict=True)
            )
            found = [fill for fill in self._fills(bin.room, most, ()) if fill not in settled]
            fills += [(bin, fill) for fill in found]
            if bin not in self._scarce and len(budget.caps) == 1:
                settled.update(found)
        self._appraise(fills)
        fills.sort(key=lambda each: each[0].weight // self._worth(each[1]))
        self._with_item = [[each for each in fills if each[1][i]] for i in range(len(self._items))]

    def _fills(self, room: Room, most: Counts, chosen: Counts) -> list[Counts]:
        """The loads that start with `chosen` and to which nothing can be added."""
        self._step(FILL_STEPS)
        index = len(chosen)
        if index == len(most):
            room_left = any(
                n < m and room.fits(i, 1) for i, n, m in zip(self._items, chosen, most, strict=True)
            )
            return [] if room_left else [chosen]
        item, found = self._items[index], []
        for count in range(room.fits(item, most[index]), -1, -1):
            more = self._fills(room.holding(((item, count),)) if count else room, most, (*chosen, count))
            found += more
            if index + 1 == len(most) or (more and more[0][index + 1 :] == most[index + 1 :]):
                break
        return found

    def _appraise(self, fills: list[tuple[Bin, Counts]]) -> None:
        """Give each item a worth, such that no bin that is paid for holds more than it weighs."""
        paid = [(bin.weight, fill) for bin, fill in fills if bin.weight]
        alone = [
            min((w // fill[i] for w, fill in paid if fill[i]), default=1) for i in range(len(self._items))
        ]
        self._step(len(paid))
        excess = max((sum(map(mul, fill, alone)) * 1024 // weight + 1 for weight, fill in paid), default=1)
        self._values = [max(1, value * 1024 // excess) for value in alone]
        self._holds: dict[Bin, int] = {}
        for bin, fill in fills:
            if not bin.weight or bin.group > 1:
                self._holds[bin] = max(self._holds.get(bin, 0), self._worth(fill))
        self._spare = {
            bin: worth * (bin.group if bin.weight else self._budget.allows(bin))
            for bin, worth in self._holds.items()
        }

    def _worth(self, counts: Counts) -> int:
        return int(sum(map(mul, counts, self._values)))

    def _branch(self, left: Counts, weight: int, spare: int) -> None:
        """`spare` is the most worth that can still be held for nothing."""
        budget = self._budget
        if weight + max(0, self._worth(left) - spare) >= self._to_beat:
            return
        if not any(left):
            self._to_beat = weight
            self.best = [
                Lot(bin, tuple((i, n) for i, n in zip(self._items, fill, strict=True) if n), 1)
                for bin, fill in self._path
            ]
            return
        used = [budget.used.get(bin, 0) for bin in self._scarce]
        state = left, budget.caps[0 if self._count_nodes else 1 :], *used
        if self._seen.get(state, weight + 1) <= weight:
            return
        self._seen[state] = weight
        first = next(index for index, count in enumerate(left) if count)
        for bin, whole in self._with_item[first]:
            self._step(1)
            if (bin.group == 1 and weight + bin.weight >= self._to_beat) or not budget.allows(bin):
                continue
            self._step(3)
            fill, before = tuple(map(min, whole, left)), budget.weight
            budget.spend(bin, 1)
            self._path.append((bin, fill))
            spent = 0 if bin.weight else self._holds[bin]
            self._branch(tuple(map(sub, left, fill)), weight + budget.weight - before, spare - spent)
            self._path.pop()
            budget.spend(bin, -1)
        self._branch((*left[:first], 0, *left[first + 1 :]), weight + UNSERVED * left[first], spare)
