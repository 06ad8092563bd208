"""The packing problem: bins that cost something or nothing, and the limits on taking them."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from msgspec import Struct

from tidegate.daemon.core.planner.items import Demand
from tidegate.daemon.core.planner.rooms import Load, Room

PLACE: Final = 1 << 80
"""A weight is one integer with four places, so that adding and comparing weights breaks ties in order."""
COST: Final = PLACE**3
UNSERVED: Final = PLACE**4
"""The weight of one bundle without a node."""


def weight_of(cost: int, priority_rank: int, name_rank: int) -> int:
    """Cost, then money spent on types of lower priority, then the number of nodes, then names."""
    return ((cost * PLACE + priority_rank * max(cost, 1)) * PLACE + 1) * PLACE + name_rank


class Bin(Struct, frozen=True, eq=False, gc=False):
    """A node type or, with no weight, equal rooms that are already there."""

    room: Room
    limit: int
    takes: int
    """The items that fit and may go there, as a sieve's bits."""
    weight: int = 0
    uses: tuple[int, ...] = ()
    """What one takes of each of the budget's caps."""
    group: int = 1


class Lot(NamedTuple):
    """So many of a bin, each with the same load."""

    bin: Bin
    load: Load
    copies: int


class Budget(Struct):
    """What is left of the limits. A group's first node is charged for all of it."""

    caps: tuple[int, ...]
    """On the sum over all types. The first is on the number of nodes."""
    used: dict[Bin, int] = {}
    weight: int = 0

    def allows(self, bin: Bin) -> int:
        """How many more of the bin may be taken."""
        used = self.used.get(bin, 0)
        paid = -used % bin.group
        most = bin.limit - used - paid
        for cap, each in zip(self.caps, bin.uses, strict=False):
            if cap < most * each:
                most = cap // each
        return paid + most - most % bin.group

    def spend(self, bin: Bin, copies: int) -> None:
        """A negative number gives bins back."""
        used = self.used.get(bin, 0)
        self.used[bin] = used + copies
        if bin.weight:
            nodes = copies + -(used + copies) % bin.group - -used % bin.group
            self.weight += nodes * bin.weight
            self.caps = tuple([cap - nodes * each for cap, each in zip(self.caps, bin.uses, strict=True)])

    def after(self, lots: Iterable[Lot]) -> "Budget":
        budget = Budget(self.caps, dict(self.used), self.weight)
        for lot in lots:
            budget.spend(lot.bin, lot.copies)
        return budget


def merged(loads: Iterable[tuple[Load, int]]) -> Demand:
    """All that is in the loads, each taken so many times."""
    total: Demand = {}
    for load, copies in loads:
        for item, count in load:
            total[item] = total.get(item, 0) + count * copies
    return total


def unserved(demand: Demand, lots: Iterable[Lot]) -> Demand:
    left = dict(demand)
    for lot in lots:
        for item, count in lot.load:
            left[item] -= count * lot.copies
    return {item: count for item, count in left.items() if count > 0}


def weigh(demand: Demand, lots: list[Lot], budget: Budget) -> int:
    return budget.after(lots).weight + UNSERVED * sum(unserved(demand, lots).values())
