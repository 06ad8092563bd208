"""`request_resources`: a floor under the nodes' total size, whatever runs on them.

The floor reserves nothing, so every plan must find anew that it is met. Buying and holding both end
by asking `_fit`, which answers alike for any order of nodes: what one accepts, the other does too.
"""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.planner.items import Demand, demand_of, parts_of
from tidegate.daemon.core.planner.problem import Machine
from tidegate.daemon.core.planner.rooms import Room
from tidegate.daemon.core.planner.serving import serve
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.planner.stock import Stock
from tidegate.events import Bundles

MAX_CHECKS: Final = 8


def floor_holders(requested: Sequence[Bundles], machines: Sequence[Machine]) -> set[str]:
    """The ids of the machines that the floor needs, preferring those that come first."""
    demand = demand_of(parts_of(requested))
    if not demand:
        return set()
    rooms = _emptied(machines)
    filled, _ = Sieve(demand).first_fit(rooms, demand)
    if len(demand) == 1:
        return _used(filled)
    best, short = _fit(rooms, demand)

    def choices() -> Iterator[Sequence[Room]]:
        yield filled
        yield _fit_fewest(rooms, demand, short)
        yield best

    for held in map(_used, choices()):
        if _fit([room for room in rooms if room.machine in held], demand)[1] == short:
            return held
    return {room.machine for room in rooms if any(room.fits(item, 1) for item in demand)}


def _fit_fewest(rooms: list[Room], demand: Demand, short: Demand) -> Sequence[Room]:
    """The fit on a shortest run of the first rooms that leaves no more than `short`."""
    low, high = 0, len(rooms)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if _fit(rooms[:middle], demand)[1] == short else (middle + 1, high)
    return _fit(rooms[:high], demand)[0]


def raise_floor(stock: Stock, machines: Sequence[Machine], demand: Demand) -> tuple[Stock, Demand]:
    """Buy what the floor lacks. Returns the stock, and what could not be had."""
    left: Demand = {}
    for _ in range(MAX_CHECKS if demand else 0):
        rooms = _emptied(machines) + [
            Room(room.size, room.size, room.labels, machine=f"\0{index}", count=room.count)
            for index, room in enumerate(stock.rooms)
            if room.offer
        ]
        filled, left = _fit(rooms, demand)
        if left and any(stock.can_buy(ware.offer) for ware in stock.wares):
            after, rest = serve(replace(stock, rooms=_in_order(rooms, demand)), demand)
            if after.bought == stock.bought:
                after, rest = serve(replace(stock, rooms=filled), left)
            if after.bought != stock.bought:
                empty = {ware.offer.name: ware.room for ware in stock.wares}
                new = [
                    replace(empty[r.offer.name], count=r.count, cause="request_resources", bought_for=r.load)
                    for r in after.rooms
                    if r.offer
                ]
                stock, left = replace(after, rooms=[*stock.rooms, *new]), rest
                continue
        return replace(stock, rooms=_credit(stock.rooms, filled)), left
    return stock, left


def _credit(rooms: Sequence[Room], filled: Sequence[Room]) -> list[Room]:
    """Mark the new nodes that the floor needs, so that they are not paced."""
    needed: dict[str, int] = {}
    for room in filled:
        if room.load:
            needed[room.machine] = needed.get(room.machine, 0) + room.count
    result = []
    for index, room in enumerate(rooms):
        count = needed.get(f"\0{index}", 0) if room.cause == "demand" else 0
        if count:
            result.append(replace(room, count=count, cause="request_resources"))
        if count < room.count:
            result.append(replace(room, count=room.count - count) if count else room)
    return result


def _emptied(machines: Sequence[Machine]) -> list[Room]:
    return [Room(machine.size, machine.size, machine.labels, machine=machine.id) for machine in machines]


def _fit(rooms: list[Room], demand: Demand) -> tuple[Sequence[Room], Demand]:
    stock, left = serve(Stock(_in_order(rooms, demand)), demand)
    return stock.rooms, left


def _in_order(rooms: list[Room], demand: Demand) -> list[Room]:
    """Sorted by all that the demand can tell them apart by. For one item, order does not matter."""
    if len(demand) == 1:
        return rooms
    sieve, names = Sieve(demand), sorted({name for item in demand for name in item.needs})
    return sorted(rooms, key=lambda room: (sieve.fitting(room), [room.free.get(name, 0) for name in names]))


def _used(rooms: Sequence[Room]) -> set[str]:
    return {room.machine for room in rooms if room.load}
