"""Rounding errs most on the smallest nodes and the last ones. This packs those again, plainly."""

from collections.abc import Iterator, Sequence
from typing import Final

from tidegate.daemon.core.planner.bins import Bin, Budget, Lot, merged
from tidegate.daemon.core.planner.items import Demand
from tidegate.daemon.core.planner.rooms import Load, take
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.shapes import Amounts, add

MAX_STEPS: Final = 2_500
"""Of trying an item on a node."""
MAX_CANDIDATES: Final = 4
MAX_FREED: Final = 4
"""In nodes of the dearest type in use."""


class Mender:
    def __init__(self, demand: Demand, bins: Sequence[Bin], budget: Budget, sieve: Sieve) -> None:
        self._demand, self._budget, self._sieve = demand, budget, sieve
        self._bins = sorted((bin for bin in bins if bin.weight), key=lambda bin: bin.weight)
        self._steps = MAX_STEPS

    def mend(self, lots: list[Lot]) -> list[Lot]:
        """The same bundles on nodes that weigh no more, with the lightest last."""
        rooms = [lot for lot in lots if not lot.bin.weight]
        paid = sorted((lot for lot in lots if lot.bin.weight), key=lambda lot: -lot.bin.weight)
        best, least = paid, self._budget.after(lots).weight
        for kept, freed in _splits(paid):
            budget = self._budget.after([*rooms, *kept])
            held = merged((lot.load, lot.copies) for lot in freed)
            left = {item: held[item] for item in self._demand if item in held}
            for bin in self._candidates(left, least - budget.weight):
                if self._steps < 0:
                    return rooms + best
                found = self._first_fit(dict(left), bin, budget.after(()), least)
                if found and (weight := budget.after(found).weight) < least:
                    best, least = kept + found, weight
        return rooms + best

    def _candidates(self, left: Demand, to_beat: int) -> list[Bin]:
        """The types on which the demand's volume alone would weigh least, if that is little enough."""
        wanted, total = self._sieve.bits(left), _total(tuple(left.items()))
        found: list[tuple[int, int, Bin]] = []
        self._steps -= len(left) + len(self._bins) // 2
        for bin in self._bins:
            if bin.weight < to_beat and not wanted & ~bin.takes:
                free = bin.room.free
                weight = max(
                    (bin.weight * need // free[n] for n, need in total.items() if n in free), default=0
                )
                if weight < to_beat:
                    found.append((max(weight, bin.weight), len(found), bin))
        return [bin for _, _, bin in sorted(found)[:MAX_CANDIDATES]]

    def _first_fit(self, left: Demand, bin: Bin, budget: Budget, to_beat: int) -> list[Lot] | None:
        """Fill one node of the type after another, and give each load the lightest type that holds it."""
        lots = []
        while left and budget.weight < to_beat:
            self._steps -= len(left) * 2
            load = bin.room.filled(left.items()).load
            if (lightest := self._lightest(load, bin, budget)) is None:
                return None
            lots.append(Lot(lightest, load, take(left, load, budget.allows(lightest))))
            budget.spend(lightest, lots[-1].copies)
        return None if left else lots

    def _lightest(self, load: Load, known: Bin, budget: Budget) -> Bin | None:
        wanted, total = self._sieve.bits(item for item, _ in load), _total(load).items()
        self._steps -= len(self._bins) // 4
        for bin in self._bins:
            roomy = not wanted & ~bin.takes and all(bin.room.free.get(n, need) >= need for n, need in total)
            if roomy and budget.allows(bin) and (bin is known or bin.room.filled(load).load == load):
                return bin
        return None


def _total(load: Load) -> Amounts:
    total: Amounts = {}
    for item, count in load:
        add(total, item.needs, count)
    return total


def _splits(lots: list[Lot]) -> Iterator[tuple[list[Lot], list[Lot]]]:
    """Ever longer tails: each of the types from the lightest up, with none, one or two nodes of the next."""
    kept, freed, weight = list(lots), [], 0
    while kept and weight <= MAX_FREED * lots[0].bin.weight:
        bin, turn = kept[-1].bin, 0
        while kept and kept[-1].bin is bin:
            last, turn = kept.pop(), turn + 1
            copies = 1 if turn <= 2 else last.copies
            kept += [last._replace(copies=last.copies - copies)] if last.copies > copies else []
            freed.append(last._replace(copies=copies))
            weight += bin.weight * copies
            if turn <= 2 or not kept or kept[-1].bin is not bin:
                yield list(kept), freed
    if kept:
        yield [], lots
