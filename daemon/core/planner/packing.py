"""Chooses how to pack a demand into bins: by its size, exactly or by linear programming."""

from collections.abc import Iterator, Sequence
from math import prod
from operator import ge
from typing import Final

from tidegate.daemon.core.planner import exact, one_shape
from tidegate.daemon.core.planner.bins import Bin, Budget, Lot, merged, unserved, weigh
from tidegate.daemon.core.planner.items import Demand
from tidegate.daemon.core.planner.mending import Mender
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.shapes import UNIT, Amounts, add

TINY: Final = 64
"""A demand with at most so many subsets is searched without help."""
SMALL: Final = 2_000
"""With so many, it is searched to improve on the linear program."""
TAIL: Final = 300
"""Of a larger demand, only a part with so many is."""
SEARCH_STEPS: Final = 15_000
TAIL_STEPS: Final = 3_000
MAX_LOSS: Final = 0.015
MAX_LOSS_PER_ITEM: Final = 0.001
"""Where rounding loses a larger share of the cost, other roundings are worth their time."""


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
    if not (bins := _worthwhile(demand, bins, budget, sieve)):
        return []
    if _within(demand, TINY):
        lots, proven = _search(demand, [], bins, budget, sieve, SEARCH_STEPS)
        if proven:
            return lots
    lots, loss = _dive(demand, bins, budget, sieve)
    if loss > MAX_LOSS + MAX_LOSS_PER_ITEM * len(demand):
        others = _rounded_otherwise(demand, lots, bins, budget, sieve)
        lots = min([lots, *others], key=lambda each: weigh(demand, each, budget))
    if _within(demand, SMALL):
        return _search(demand, lots, bins, budget, sieve, SEARCH_STEPS)[0]
    return _mend_tail(demand, lots, bins, budget, sieve)


def _dive(demand: Demand, bins: Sequence[Bin], budget: Budget, sieve: Sieve) -> tuple[list[Lot], float]:
    """A packing, and what share of its cost is owed to rounding."""
    from tidegate.daemon.core.planner.dive import Dive  # It loads NumPy and HiGHS.

    dive = Dive(demand, bins, budget, sieve)
    lots = last = dive.run()
    while dive.unfinished and (left := unserved(demand, lots)):
        if not (rest := _worthwhile(left, bins, budget.after(lots), sieve)):
            break
        dive = Dive(left, rest, budget.after(lots), sieve)
        lots = lots + (last := dive.run())
    share = (budget.after(last).weight - budget.weight) / max(1, budget.after(lots).weight)
    lots = _completed(demand, lots, bins, budget, sieve)
    return Mender(demand, bins, budget, sieve).mend(lots), dive.rounding_loss() * share


def _rounded_otherwise(
    demand: Demand, lots: list[Lot], bins: Sequence[Bin], budget: Budget, sieve: Sieve
) -> Iterator[list[Lot]]:
    """Packings that start from as many nodes of the dearest type as `lots` has, and from one fewer."""
    dearest = max((lot.bin for lot in lots), key=lambda bin: bin.weight)
    count = sum(lot.copies for lot in lots if lot.bin is dearest)
    others = [bin for bin in bins if bin is not dearest]
    for copies in (count - 1, count) if others and dearest.weight else ():
        if (given := budget.after([Lot(dearest, (), copies)])).weight < budget.after(lots).weight:
            room = Bin(dearest.room, copies, dearest.takes)
            found, _ = _dive(demand, [*others, room], given, sieve)
            yield [lot._replace(bin=dearest) if lot.bin is room else lot for lot in found]


def _completed(
    demand: Demand, lots: list[Lot], bins: Sequence[Bin], budget: Budget, sieve: Sieve
) -> list[Lot]:
    """With nodes for whatever was left out though the limits allow them."""
    lots, budget = list(lots), budget.after(lots)
    for item, count in unserved(demand, lots).items():
        fitting = [bin for bin in bins if bin.weight and bin.takes & sieve.bit[item]]
        while count and (more := one_shape.cover(item, count, fitting, budget)):
            for bin, load, copies in more:
                if copies := min(copies, budget.allows(bin)):
                    lots.append(Lot(bin, load, copies))
                    budget.spend(bin, copies)
                    count -= load[0][1] * copies
    return lots


def _within(demand: Demand, subsets: int) -> bool:
    return sum(demand.values()) <= exact.MAX_BUNDLES and prod(n + 1 for n in demand.values()) <= subsets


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


def _search(
    demand: Demand, known: list[Lot], bins: Sequence[Bin], budget: Budget, sieve: Sieve, steps: int
) -> tuple[list[Lot], bool]:
    """A packing no heavier than `known`, and whether it is the lightest."""
    to_beat = weigh(demand, known, budget)
    search = exact.Search(demand, budget, to_beat, steps)
    proven = search.run(
        [
            (bin, tuple(count if bin.takes & sieve.bit[item] else 0 for item, count in demand.items()))
            for bin in bins
            if bin.group > 1 or budget.weight + bin.weight < to_beat
        ]
    )
    return known if search.best is None else search.best, proven


def _mend_tail(
    demand: Demand, lots: list[Lot], bins: Sequence[Bin], budget: Budget, sieve: Sieve
) -> list[Lot]:
    """Rounding errs most on the nodes that it chose last, so those are packed again, exactly."""
    kept, freed = list(lots), []
    tail = unserved(demand, lots)
    while kept:
        last = kept[-1]
        more = merged([(tuple(tail.items()), 1), (last.load, 1)])
        if not _within(more, TAIL):
            break
        tail = more
        freed.append(last._replace(copies=1))
        kept[-1:] = [last._replace(copies=last.copies - 1)] if last.copies > 1 else []
    if not freed:
        return lots
    tail, budget = {item: tail[item] for item in demand if item in tail}, budget.after(kept)
    bins = _worthwhile(tail, bins, budget, sieve)
    return kept + _search(tail, freed[::-1], bins, budget, sieve, TAIL_STEPS)[0]
