"""Packs the last few nodes, where rounding a linear program errs most, by a beam search."""

from collections.abc import Iterator
from math import frexp
from typing import Final, NamedTuple

import numpy as np

from tidegate.daemon.core.planner.devices import Floats, Indexes
from tidegate.daemon.core.planner.knapsack import Table, worth
from tidegate.daemon.core.planner.program import Program

WIDTH: Final = 16
"""How many partial packings go on to the next level."""
TYPES: Final = 4
TRIES: Final = 2
"""Each is extended on so many of its most promising bins, so many times on each."""
FIRST_TRIES: Final = 120
MAX_LEVELS: Final = 30
HASTE: Final = 0.005
"""What is left counts for this much more with each level, so that the search comes to an end."""
TRUST: Final = 0.95
"""The values include fees, so what is left may cost as little as this part of them."""
BITE: Final = 0.5
"""A load is repeated while that takes no more than this part of what is left."""
TINY: Final = 1e-9


class _Packings(NamedTuple):
    """One partial packing in each row."""

    left: Floats
    slack: Floats
    """Of the program's limits."""
    cost: Floats
    toll: Floats
    parent: Indexes
    """Its row on the level before, to which it adds `copies` of `load` on `bin`."""
    bin: Indexes
    load: Floats
    copies: Floats

    def only(self, rows: Indexes) -> "_Packings":
        return _Packings._make(each[rows] for each in self)


class Beam:
    """Starts from the program's last solution."""

    def __init__(self, table: Table, program: Program) -> None:
        self._table, self._program, self._tolls = table, program, program.last.tolls
        bins, values = len(program.costs), program.hopeful_values()
        grid = 2.0 ** (frexp(values.max())[1] - 32)  # On it, sums are exact in any order.
        self._values = np.ceil(values / grid) * grid
        self._fits = np.minimum(table.most[:bins], 1)
        self._values_on = np.where(
            self._fits, table.largest_share[:bins] * program.costs[:, None], values * 2
        )
        self._per_room = 1 / np.maximum(table.room[:, None, :bins], TINY)
        self._best_worth = np.full(bins, np.inf)  # Of a load on each bin, once the first level has seen it.

    def run(self, left: Floats) -> Iterator[tuple[int, Floats, int]]:
        """Each bin, load and number of copies of the lightest packing found."""
        program, zero, none = self._program, np.zeros(1), np.zeros(1, np.intp)
        levels = [_Packings(left[None], program.slack[None], zero, zero, none, none, zero, zero)]
        best, least = (levels[0], 0, 0), np.inf
        while len(levels) <= MAX_LEVELS and (found := self._extended(levels[-1], len(levels) == 1)):
            unused = found.slack[:, : len(program.groups)] % program.groups  # A group is paid for whole.
            weights = found.cost + worth(unused, program.costs) + program.penalty * found.left.sum(axis=1)
            if weights[row := int(weights.argmin())] < least:
                best, least = (found, row, len(levels)), weights[row]
            value = self._worth(found.left)
            _, rows = np.unique(found.toll + 1j * value, return_index=True)  # Equal in both is the same.
            bound = np.maximum(found.cost, found.toll + value * TRUST - program.last.credit)
            if not len(rows := rows[(value[rows] > 0) & (bound[rows] < least)]):
                break
            ranks = found.toll + value * (1 + HASTE * len(levels))
            levels.append(found.only(rows[ranks[rows].argsort(kind="stable")[:WIDTH]]))
        last, row, depth = best
        for level in reversed(levels[:depth]):
            yield last.bin[row], last.load[row], int(last.copies[row])
            last, row = level, last.parent[row]

    def _worth(self, loads: Floats) -> Floats:
        worths: Floats = np.einsum("si,i->s", loads, self._values)
        return worths

    def _outlook(self, some: _Packings) -> tuple[Floats, Floats, Floats]:
        """For each packing and bin: how many are allowed, the worth of what fits, and its cost there."""
        bins, uses = len(self._tolls), self._program.limits
        by_caps = (some.slack[:, None, bins:] + TINY) / np.maximum(uses[:, bins:], TINY**2)
        allowed = np.minimum(some.slack[:, :bins], np.floor(by_caps.min(axis=2)))
        fitting = np.einsum("si,bi->sb", some.left * self._values, self._fits)
        needs = np.einsum("ri,si->rs", self._table.need, some.left)
        nodes = (needs[:, :, None] * self._per_room).max(axis=0, initial=TINY * 2)
        enough = (allowed >= nodes) & (fitting >= self._worth(some.left)[:, None])
        return allowed, fitting, np.where(enough, self._tolls * (nodes + np.ceil(nodes - TINY)) / 2, np.inf)

    def _extended(self, some: _Packings, first: bool) -> _Packings | None:
        """The packings with one more load each, in many ways. The first level tries every bin."""
        program, (allowed, fitting, alone) = self._program, self._outlook(some)
        promise = np.minimum(self._best_worth, fitting) / np.maximum(self._tolls, TINY) * (allowed > 0)
        likely = (-promise).argsort(axis=1, kind="stable")[:, : None if first else TYPES]
        tries = max(1, (FIRST_TRIES if first else WIDTH * TYPES * TRIES) // likely.size)
        for_the_rest = alone.argsort(axis=1, kind="stable")
        choices = np.column_stack([for_the_rest[:, 0], np.tile(likely, tries)])
        parent, column = np.nonzero(np.take_along_axis(promise, choices, 1))
        if not len(parent):
            return None
        bins, left, rows = choices[parent, column], some.left[parent], np.arange(len(parent))
        # Every third load takes what would be dear on a type that the rest may well go to.
        other = self._values_on[for_the_rest[parent, rows // 3 % min(3, len(self._tolls))]]
        values = self._values + other * (rows % 3 == 2)[:, None]
        loads = self._table.fill(bins, self._table.beginnings(bins, left, values), left, values)
        worths = self._worth(loads)
        if first:
            self._best_worth[bins] = 0
            np.maximum.at(self._best_worth, bins, worths)
        times = np.minimum(((left + 0.5) / np.maximum(loads, TINY)).min(axis=1), allowed[parent, bins])
        bite = BITE * self._worth(left) / np.maximum(worths, TINY)
        copies = np.maximum(1, np.floor(np.minimum(times, bite)))
        return _Packings(
            left - loads * copies[:, None],
            some.slack[parent] - program.limits[bins] * copies[:, None],
            some.cost[parent] + program.costs[bins] * copies,
            some.toll[parent] + self._tolls[bins] * copies,
            *(parent, bins, loads, copies),
        )
