"""Turns a stock of filled rooms back into bundles, purchases and reasons."""

from collections.abc import Iterator, Sequence
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.planner.bins import merged
from tidegate.daemon.core.planner.items import Item
from tidegate.daemon.core.planner.problem import Plan, Purchase
from tidegate.daemon.core.planner.rivals import rivals_of, runners_up
from tidegate.daemon.core.planner.rooms import Load, Room
from tidegate.daemon.core.planner.stock import Stock
from tidegate.daemon.core.shapes import Shape
from tidegate.events import Bundles, Cause, Waiting

PER_MILLE: Final = 1000

Share = tuple[tuple[str, str, int], ...]
"""What one node holds: a group's id or "", a shape's key, and a count."""


class _Dealer:
    """Hands the items on each node to their owners."""

    def __init__(self) -> None:
        self._queues: dict[Item, list[tuple[str, int]]] = {}
        self._shapes: dict[str, Shape] = {}
        self._dealt: dict[Load, tuple[Bundles, ...]] = {}

    def deal(self, room: Room) -> Iterator[tuple[Share, int]]:
        """The room's nodes, with those together that hold the same."""
        load = merged([(room.load, 1)])
        for item in load:
            if item not in self._queues:
                self._queues[item] = item.owners[::-1]
                self._shapes.update((shape.key, shape) for shape, _ in item.parts)
        nodes = room.count
        while nodes:
            alike = max(1, min([nodes, *(self._queues[item][-1][1] // n for item, n in load.items())]))
            held: dict[tuple[str, str], int] = {}
            for item, count in load.items():
                queue = self._queues[item]
                while count:
                    owner, owed = queue.pop()
                    some = min(count, owed)
                    if owed > some * alike:
                        queue.append((owner, owed - some * alike))
                    for shape, each in item.parts:
                        held[owner, shape.key] = held.get((owner, shape.key), 0) + some * each
                    count -= some
            yield tuple((*key, count) for key, count in sorted(held.items())), alike
            nodes -= alike

    def placed(self, room: Room) -> tuple[Bundles, ...]:
        """What a machine holds. Items with one owner need no count kept, so equal loads are dealt once."""
        if not (held := self._dealt.get(room.load)):
            held = self.bundles(next(self.deal(room))[0])
            if all(len(item.owners) == 1 for item, _ in room.load):
                self._dealt[room.load] = held
        return held

    def bundles(self, share: Share) -> tuple[Bundles, ...]:
        return tuple(self._shapes[key].bundles(count, owner) for owner, key, count in share)


def answer(stock: Stock, blocked: Sequence[Waiting]) -> Plan:
    dealer, placed = _Dealer(), {}
    bought: dict[str, dict[tuple[Cause, Share], Room]] = {}
    for room in stock.rooms:
        if room.offer:
            alike = bought.setdefault(room.offer.name, {})
            for share, count in dealer.deal(room):
                cause = "placement_group" if room.cause == "demand" and share and share[-1][0] else room.cause
                before = alike.get((cause, share))
                alike[cause, share] = replace(room, count=count + (before.count if before else 0))
        elif room.load:
            placed[room.machine] = dealer.placed(room)
    ranked: list[tuple[list[int], int, Purchase]] = []
    for ware in stock.wares:
        if rooms := bought.get(ware.offer.name):
            others = runners_up(stock, ware, list(rooms.values()))
            for (cause, share), room in rooms.items():
                load = room.bought_for if room.cause == "request_resources" else room.load
                chosen = load and cause != "min_workers"
                purchase = Purchase(
                    node_type=ware.offer.name,
                    count=room.count,
                    reserved=dealer.bundles(share),
                    cause=cause,
                    rivals=rivals_of(stock, ware, load, room.count, others) if chosen else (),
                )
                ranked.append((_emptiness(room), len(ranked), purchase))
    return Plan(placed=placed, purchases=[purchase for _, _, purchase in sorted(ranked)], blocked=blocked)


def _emptiness(room: Room) -> list[int]:
    """What is free of each resource, in thousandths, least first."""
    assert room.offer
    return sorted(room.free[name] * PER_MILLE // size for name, size in room.offer.size.items())
