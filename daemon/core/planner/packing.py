"""Chooses how to pack a demand into bins: by its size, exactly or by the best of some heuristics."""

from collections.abc import Sequence
from math import prod
from operator import ge
from typing import Final

from tidegate.daemon.core.planner import exact, greedy, one_shape
from tidegate.daemon.core.planner.bins import Bin, Budget, Lot, unserved, weigh
from tidegate.daemon.core.planner.items import Demand
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.shapes import UNIT, Amounts, add

TINY: Final = 64
"""A demand with at most so many subsets is searched exactly."""


def pack(demand: Demand, bins: Sequence[Bin], budget: Budget, sieve: Sieve) -> list[Lot]:
    """The lightest packing found: as many bundles as the limits allow, then the least cost."""
    if len(demand) == 1 and all(bin.weight for bin in bins):
        [(item, count)] = demand.items()
        lots = one_shape.cover(item, count, bins, budget)
        if min(budget.after(lots).caps) >= 0:
            return lots
        if len(budget.caps) == 1 and all(bin.group == 1 for bin in bins):
            lots = one_shape.largest_first(item, count, bins, budget)
            if unserved(demand, lots):
                return lots
    worthwhile, found = _worthwhile(demand, bins, budget, sieve), []
    if worthwhile and prod(count + 1 for count in demand.values()) <= TINY:
        search = exact.Search(demand, budget)
        proven, found = search.run(worthwhile, sieve), search.best
        if proven:
            return found
    lots, left, rest = list[Lot](), demand, budget
    while worthwhile:
        from tidegate.daemon.core.planner.dive import Dive  # It loads NumPy and HiGHS.

        if not (more := Dive(left, worthwhile, rest, sieve).run()):
            break
        lots, left, rest = lots + more, unserved(left, more), rest.after(more)
        worthwhile = _worthwhile(left, worthwhile, rest, sieve)
    rays = greedy.pack(demand, bins, budget, sieve, weigh(demand, lots, budget))
    return min(lots, found, rays, key=lambda each: weigh(demand, each, budget))


def _worthwhile(demand: Demand, bins: Sequence[Bin], budget: Budget, sieve: Sieve) -> list[Bin]:
    """Without the types for which a lighter one, of which there are enough, can always stand in."""
    total: Amounts = {}
    for item, count in demand.items():
        add(total, item.needs, count)
        add(total, {name: -amount % UNIT for name, amount in item.devices}, count)
    wanted, bundles = sieve.bits(demand), sum(demand.values())
    kept: list[Bin] = []
    ample: list[tuple[Bin, list[int]]] = []
    for bin in sorted(bins, key=lambda bin: bin.weight):
        if not (takes := bin.takes & wanted) or not budget.allows(bin):
            continue
        if bin.weight:
            size = [min(bin.room.free.get(name, 0), amount) for name, amount in total.items()]
            if bin.group == 1 and any(
                all(map(ge, its_size, size))
                and not takes & ~other.takes
                and all(map(ge, bin.uses, other.uses))
                for other, its_size in reversed(ample)
            ):
                continue
            if bin.group == 1 and bin.limit - budget.used.get(bin, 0) >= min(bundles, budget.caps[0]):
                ample.append((bin, size))
        kept.append(bin)
    return kept
