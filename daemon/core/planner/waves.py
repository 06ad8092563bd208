"""The order in which items turn to node types: accelerators last, and fallback selectors in turn."""

from typing import Final, NamedTuple

from tidegate.daemon.core.planner.items import Item
from tidegate.daemon.core.planner.labels import satisfies
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.planner.stock import Stock, Ware
from tidegate.events import Labels

MAX_JOINED: Final = 8
"""Among so few items, those that cannot be bought for need no wave of their own."""

Takes = dict[Ware, int]
"""The items that may go on each type, as a sieve's bits."""
Rank = tuple[bool, int]
"""Whether a type counts as an accelerator node, and which of an item's selectors it first satisfies."""


class Wave(NamedTuple):
    """Items that are bought for together."""

    items: int
    takes: Takes
    accelerators: bool = False


class Preferences:
    """The types that each item has not yet turned to."""

    def __init__(self, stock: Stock, sieve: Sieve) -> None:
        on_devices = sieve.bits(item for item in sieve.items if item.devices)
        choosy = sieve.bits(item for item in sieve.items if any(len(each) > 1 for each in item.selectors))
        ranks: dict[Rank, Takes] = {}
        self._stranded = -1
        for ware in stock.wares:
            if not stock.can_buy(ware.offer):
                continue
            fitting = sieve.fitting(ware.room)
            self._stranded &= ~fitting
            by_choice = {0: fitting & ~choosy}
            for item in sieve.among(fitting & choosy):
                choice = _choice(item, ware.offer.labels)
                by_choice[choice] = by_choice.get(choice, 0) | sieve.bit[item]
            last = -1 if ware.offer.accelerator else on_devices
            for choice, bits in by_choice.items():
                for accelerator, some in ((False, bits & ~last), (True, bits & last)):
                    if some:
                        ranks.setdefault((accelerator, choice), {})[ware] = some
        self._ranks = dict(sorted(ranks.items()))

    def next_wave(self, stock: Stock, waiting: int) -> Wave:
        """The items to serve next, with the best types that are left to them.

        What no type can be bought for has the first claim on room. Then comes what has only
        accelerator nodes left, so that the rest can fill their spare room.
        """
        stranded, self._stranded = self._stranded & waiting, 0
        with_accelerators = len({accelerator for accelerator, _ in self._ranks}) > 1
        if not waiting or (stranded and (with_accelerators or waiting.bit_count() > MAX_JOINED)):
            return Wave(stranded, {})
        turning: dict[Rank, int] = {}
        for rank, takes in self._ranks.items():
            reach = 0
            for ware, bits in takes.items():
                if bits & waiting & ~reach and stock.can_buy(ware.offer):
                    reach |= bits & waiting
            if reach:
                turning[rank] = reach
                waiting ^= reach
        accelerators = any(accelerator for accelerator, _ in turning)
        items, offered = stranded, Takes()
        for rank, reach in turning.items():
            if rank[0] == accelerators:
                items |= reach
                for ware, bits in self._ranks[rank].items():
                    offered[ware] = offered.get(ware, 0) | bits & reach
                    self._ranks[rank][ware] = bits & ~reach
        return Wave(items, {ware: bits for ware, bits in offered.items() if bits}, accelerators)


def _choice(item: Item, labels: Labels) -> int:
    return max(
        next(index for index, selector in enumerate(selectors) if satisfies(selector, labels))
        for selectors in item.selectors
    )
