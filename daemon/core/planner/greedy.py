"""Ray's own way to pack. It is blind to prices, but among few types it can be lucky, so it competes."""

from collections.abc import Sequence
from math import fsum
from typing import Final

from tidegate.daemon.core.planner.bins import Bin, Budget, Lot
from tidegate.daemon.core.planner.items import Demand, Item
from tidegate.daemon.core.planner.rooms import Load, Room, take
from tidegate.daemon.core.planner.sieve import Sieve

MAX_TRIES: Final = 5_000
"""Of an item on a bin."""
LEAST_STEPS: Final = 8
"""It does not start unless the tries allow for so many choices of a bin."""


def pack(demand: Demand, bins: Sequence[Bin], budget: Budget, sieve: Sieve, to_beat: int) -> list[Lot]:
    """Fill every bin first-fit, take the fullest, and repeat. It stops short where it cannot win."""
    if len(demand) * len(bins) * LEAST_STEPS > MAX_TRIES:
        return []
    left = {item: demand[item] for item in sorted(demand, key=_size, reverse=True)}
    budget, tries, lots = budget.after(()), 0, list[Lot]()
    names = sorted({name for item in demand for name, _, unlisted in item.wants if not unlisted})
    for paid in (False, True):
        fills: dict[Bin, tuple[tuple[float, ...], Load]] = {}
        usable = [bin for bin in bins if bool(bin.weight) == paid]
        while left and budget.weight < to_beat and tries < MAX_TRIES:
            for bin in usable:
                if bin not in fills or any(left.get(item, 0) < count for item, count in fills[bin][1]):
                    full = bin.room.filled(each for each in left.items() if bin.takes & sieve.bit[each[0]])
                    load, tries = full.load[len(bin.room.load) :], tries + len(left)
                    fills[bin] = (*_fullness(full, load, names), -bin.weight), load
            if not (usable := [bin for bin in usable if fills[bin][1] and budget.allows(bin)]):
                break
            best = max(usable, key=lambda bin: fills[bin][0])
            lots.append(Lot(best, fills[best][1], take(left, fills[best][1], budget.allows(best))))
            budget.spend(best, lots[-1].copies)
    return lots


def _size(item: Item) -> tuple[object, ...]:
    return len(item.selectors), len(item.needs), sum(item.needs.values()), sorted(item.needs.items())


def _fullness(room: Room, load: Load, names: list[str]) -> tuple[float, ...]:
    """Ray's score: the resources used, then the least and the sum of each one's size times its use cubed."""
    sizes = [(size, size - room.free.get(name, 0)) for name in names if (size := room.size.get(name))]
    scores = [used**3 / size**2 for size, used in sizes] or [0]
    return len({name for item, _ in load for name in item.needs}), min(scores), fsum(scores) / len(scores)
