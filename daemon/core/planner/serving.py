"""Serves a demand from the room in a stock, then from the node types that each item prefers."""

from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.planner.bins import Bin, Lot, unserved
from tidegate.daemon.core.planner.items import Demand, Item
from tidegate.daemon.core.planner.labels import satisfies
from tidegate.daemon.core.planner.packing import pack
from tidegate.daemon.core.planner.rooms import Room, take
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.planner.stock import Stock, Ware
from tidegate.events import Labels

MAX_ITEMS: Final = 160
"""More are packed in several turns, which keeps the time in proportion to their number."""

Takes = dict[Ware, int]
"""The items that may go on each type, as a sieve's bits."""
Rank = tuple[bool, int]
"""Whether a type counts as an accelerator node, and which of an item's selectors it first satisfies."""


def serve(stock: Stock, demand: Demand) -> tuple[Stock, Demand]:
    """Returns the stock that holds the demand, and what could not be had."""
    sieve = Sieve(demand)
    rooms, left = sieve.first_fit(stock.rooms, demand)
    if not left:
        return replace(stock, rooms=rooms), left
    if len(demand) == 1 or len(left) == len(demand) and left == demand:
        stock, demand = replace(stock, rooms=rooms), left
    left, ranks = dict(demand), _ranks(stock, sieve)
    stranded = sieve.bits(left)
    for takes in ranks.values():
        for bits in takes.values():
            stranded &= ~bits
    # What no type can be bought for has the first claim on room.
    wave: tuple[int, Takes] = (stranded, {}) if stranded else _next_wave(stock, ranks, sieve.bits(left))
    while wave[0]:
        items = list(sieve.among(wave[0]))
        for turn in _turns(items):
            stock, rest = _serve_wave(stock, {item: left.pop(item) for item in turn}, wave[1], sieve)
            left |= rest
        wave = _next_wave(stock, ranks, sieve.bits(left))
    if not stock.rounds:
        return stock, left
    rooms, left = sieve.first_fit(stock.rooms, left)
    return replace(stock, rooms=rooms), left


def _turns(items: list[Item]) -> Iterator[list[Item]]:
    turns = -(-len(items) // MAX_ITEMS)
    return (items[turn::turns] for turn in range(turns))


def _ranks(stock: Stock, sieve: Sieve) -> dict[Rank, Takes]:
    """The types for sale, in the order in which items turn to them: accelerators last, fallbacks in turn."""
    on_devices = sieve.bits(item for item in sieve.items if item.devices)
    choosy = sieve.bits(item for item in sieve.items if any(len(each) > 1 for each in item.selectors))
    ranks: dict[Rank, Takes] = {}
    for ware in stock.wares:
        if not stock.can_buy(ware.offer):
            continue
        fitting = sieve.fitting(ware.room)
        by_choice = {0: fitting & ~choosy}
        for item in sieve.among(fitting & choosy):
            choice = _choice(item, ware.offer.labels)
            by_choice[choice] = by_choice.get(choice, 0) | sieve.bit[item]
        last = -1 if ware.offer.accelerator else on_devices
        for choice, bits in by_choice.items():
            for accelerator, some in ((False, bits & ~last), (True, bits & last)):
                if some:
                    ranks.setdefault((accelerator, choice), {})[ware] = some
    return dict(sorted(ranks.items()))


def _choice(item: Item, labels: Labels) -> int:
    return max(
        next(index for index, selector in enumerate(selectors) if satisfies(selector, labels))
        for selectors in item.selectors
    )


def _next_wave(stock: Stock, ranks: dict[Rank, Takes], waiting: int) -> tuple[int, Takes]:
    """The items to serve next, and the best types that are left to them, which are struck from `ranks`.

    Those that have only accelerator nodes left go first, so that the others can fill the spare room.
    """
    turning: dict[Rank, int] = {}
    for rank, takes in ranks.items() if waiting else ():
        reach = 0
        for ware, bits in takes.items():
            if bits & waiting and stock.can_buy(ware.offer):
                reach |= bits & waiting
        if reach:
            turning[rank] = reach
            waiting ^= reach
    accelerators = any(accelerator for accelerator, _ in turning)
    wave, offered = 0, Takes()
    for rank, reach in turning.items():
        if rank[0] == accelerators:
            wave |= reach
            for ware, bits in ranks[rank].items():
                offered[ware] = offered.get(ware, 0) | bits & reach
                ranks[rank][ware] = bits & ~reach
    return wave, offered


def _serve_wave(stock: Stock, demand: Demand, takes: Takes, sieve: Sieve) -> tuple[Stock, Demand]:
    rooms, left = sieve.first_fit(stock.rooms, demand)
    if not left:
        return replace(stock, rooms=rooms), left
    wanted = sieve.bits(demand)
    bins = [
        stock.bin(w, bits & wanted) for w, bits in takes.items() if bits & wanted and stock.can_buy(w.offer)
    ]
    if len(demand) == 1 or left == demand:
        lots = pack(left, bins, stock.budget(), sieve) if bins else []
    else:
        # Which items get the room decides what must be bought, so both are chosen together.
        classes = _classes(stock, demand, sieve)
        lots = pack(demand, [*bins, *classes], stock.budget(), sieve)
        rooms = _occupy(stock, classes, lots)
        rooms, left = sieve.first_fit(rooms, unserved(demand, (lot for lot in lots if not lot.bin.weight)))
    bought = _buy([lot for lot in lots if lot.bin.weight], left)
    return replace(stock, rooms=rooms).buying(bought), left


def _classes(stock: Stock, demand: Demand, sieve: Sieve) -> dict[Bin, list[Room]]:
    """The rooms that are of use, with those that are alike to this demand together."""
    wanted = sieve.bits(demand)
    names = list({name: unlisted for item in demand for name, _, unlisted in item.wants}.items())
    alike: dict[tuple[object, ...], list[Room]] = {}
    for room in stock.rooms:
        if takes := sieve.fitting(room, wanted):
            rests = [(name, *sorted(some.items())) for name, some in room.rests.items()]
            alike.setdefault((takes, *[room.free.get(*name) for name in names], *rests), []).append(room)
    return {
        Bin(rooms[0], sum(room.count for room in rooms), sieve.fitting(rooms[0], wanted)): rooms
        for rooms in alike.values()
    }


def _occupy(stock: Stock, classes: dict[Bin, list[Room]], lots: list[Lot]) -> list[Room]:
    """The stock's rooms, with the lots that were packed into their classes."""
    queues = {bin: rooms[::-1] for bin, rooms in classes.items()}
    parts: dict[Room, list[Room]] = {}
    vacant: dict[Room, int] = {}
    for bin, load, copies in lots:
        while copies and not bin.weight:
            room = queues[bin][-1]
            count = min(copies, vacant.setdefault(room, room.count))
            parts.setdefault(room, []).append(replace(room.holding(load), count=count))
            copies -= count
            vacant[room] -= count
            if not vacant[room]:
                queues[bin].pop()
    for room, count in vacant.items():
        if count:
            parts[room].append(replace(room, count=count))
    return [part for room in stock.rooms for part in parts.get(room, (room,))]


def _buy(lots: list[Lot], left: Demand) -> list[Room]:
    """New nodes for the lots, as far as their loads are still in `left`, from which they are taken."""
    rooms = []
    for bin, whole, copies in lots:
        while copies and (load := tuple((item, min(n, left[item])) for item, n in whole if item in left)):
            count = take(left, load, copies)
            rooms.append(replace(bin.room.holding(load), count=count, bought_for=load))
            copies -= count
    return rooms
