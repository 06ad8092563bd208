"""Serves a demand from the room in a stock, then from the node types that each item prefers."""

from math import gcd
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.planner.bins import Bin, Lot, unserved
from tidegate.daemon.core.planner.items import Demand, is_scattered
from tidegate.daemon.core.planner.packing import pack
from tidegate.daemon.core.planner.rooms import Room, take
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.planner.stock import Stock
from tidegate.daemon.core.planner.waves import Preferences, Takes, Wave
from tidegate.daemon.core.shapes import UNIT
from tidegate.events.values import DEVICES

MAX_ITEMS: Final = 240
ITEMS_PER_TURN: Final = 100
"""More than MAX_ITEMS are packed in turns, which keeps the time in proportion to their number."""
MINOR: Final = 8
"""A scattered demand is not packed twice for plain nodes that cost so many times less than its others."""
BACKLOG: Final = 100
"""When more than this and most of the demand must wait anyway, the first fit on the room will do."""


def serve(stock: Stock, demand: Demand) -> tuple[Stock, Demand]:
    """Returns the stock that holds the demand, and what could not be had."""
    sieve = Sieve(demand)
    rooms, left = sieve.first_fit(stock.rooms, demand)
    if not left:
        return replace(stock, rooms=rooms), left
    if len(demand) == 1 or left == demand:
        stock, demand = replace(stock, rooms=rooms), left
    left, preferences, start = dict(demand), Preferences(stock, sieve), stock
    earlier: tuple[Stock, Wave, Demand] | None = None
    while (wave := preferences.next_wave(stock, sieve.bits(left))).items:
        before, asked = stock, {item: left.pop(item) for item in sieve.among(wave.items)}
        stock, rest = _serve_in_turns(stock, asked, wave.takes, sieve)
        if earlier and not (rest or wave.accelerators):
            both, at_stake = earlier[2] | asked, stock.weight() - before.weight()
            minor = is_scattered(len(both), sum(both.values())) and at_stake * MINOR < before.weight()
            if at_stake and not minor:
                stock = _share_accelerators(earlier[0], stock, (earlier[1], wave), both, sieve)
        bought_all = wave.accelerators and not rest and stock.bought != before.bought
        earlier = (before, wave, asked) if bought_all else None
        left |= rest
    if stock.bought == start.bought:
        return stock, left
    rooms, left = sieve.first_fit(stock.rooms, left)
    return replace(stock, rooms=rooms), left


def _share_accelerators(
    start: Stock, apart: Stock, waves: tuple[Wave, Wave], demand: Demand, sieve: Sieve
) -> Stock:
    """Choose the accelerator nodes again, counting what their spare room saves, but no more devices.

    `apart` is `start` once it has served the wave that needs them, and after it the other wave.
    """
    first, second = waves
    if len(demand) > MAX_ITEMS:
        return apart
    widened = {ware: bits | sieve.fitting(ware.room, second.items) for ware, bits in first.takes.items()}
    capped = replace(start, devices=apart.devices_bought() - start.devices_bought())
    stock, left = _serve_together(capped, demand, second.takes | widened, sieve)
    stock = replace(stock, devices=None)
    if left:
        stock, left = _serve_together(stock, left, second.takes | first.takes, sieve)
    new = [room for room in stock.rooms if room.offer and room.offer.accelerator and room.bought_for]
    needless = any(
        room.bought_for[0][0] in demand
        and not any(sieve.bit[item] & first.items for item, _ in room.load if item in demand)
        for room in new
    )
    return apart if left or needless or stock.weight() >= apart.weight() else stock


def _serve_in_turns(stock: Stock, demand: Demand, takes: Takes, sieve: Sieve) -> tuple[Stock, Demand]:
    if len(demand) <= MAX_ITEMS:
        return _serve_together(stock, demand, takes, sieve)
    rooms, demand = sieve.first_fit(stock.rooms, demand)
    stock = replace(stock, rooms=rooms)
    if not takes:
        return stock, demand
    turns, items, left = -(-len(demand) // ITEMS_PER_TURN), list(demand.items()), Demand()
    for turn in range(turns):
        rooms, rest = sieve.first_fit(stock.rooms, dict(items[turn::turns]))
        stock, rest = _serve_together(replace(stock, rooms=rooms), rest, takes, sieve)
        left |= rest
    return stock, left


def _serve_together(stock: Stock, demand: Demand, takes: Takes, sieve: Sieve) -> tuple[Stock, Demand]:
    rooms, left = sieve.first_fit(stock.rooms, demand)
    if not left:
        return replace(stock, rooms=rooms), left
    wanted = sieve.bits(demand)
    bins = [
        stock.bin(w, bits & wanted) for w, bits in takes.items() if bits & wanted and stock.can_buy(w.offer)
    ]
    short = sieve.bits(left)
    swamped = not bins and sum(left.values()) > max(BACKLOG, sum(demand.values()) // 2)
    if len(demand) == 1 or left == demand or swamped or not any(sieve.fitting(r, short) for r in stock.rooms):
        lots = pack(left, bins, stock.budget(), sieve) if bins else []
    else:
        # Which items get the room decides what must be bought, so both are chosen together.
        classes = _classes(stock, demand, sieve)
        lots = pack(demand, [*bins, *classes], stock.budget(), sieve)
        rooms = _occupy(stock, classes, lots)
        rooms, left = sieve.first_fit(rooms, unserved(demand, (lot for lot in lots if not lot.bin.weight)))
    bought = _buy([lot for lot in lots if lot.bin.weight], left)
    after, short = replace(stock, rooms=rooms).buying(bought), sieve.bits(left)
    if (
        bought
        and stock.devices is None
        and any(bits & short and after.can_buy(w.offer) for w, bits in takes.items())
    ):
        return _serve_together(after, left, takes, sieve)  # What was saved late has freed a limit.
    return after, left


def _classes(stock: Stock, demand: Demand, sieve: Sieve) -> dict[Bin, list[Room]]:
    """The rooms that are of use, with those that are alike to this demand together."""
    wanted = sieve.bits(demand)
    steps: dict[tuple[str, int], int] = {}
    for item in demand:
        for name, amount, unlisted in item.wants:
            steps[name, unlisted] = gcd(steps.get((name, unlisted), UNIT if name in DEVICES else 0), amount)
    alike: dict[tuple[object, ...], list[Room]] = {}
    for room in stock.rooms:
        if takes := sieve.fitting(room, wanted):
            rests = [(name, *sorted(some.items())) for name, some in room.rests.items()]
            free = [room.free.get(*name) // step for name, step in steps.items()]
            alike.setdefault((takes, *free, *rests), []).append(room)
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
