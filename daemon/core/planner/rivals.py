"""Why a node type won: what its runners-up would have cost, or what ruled them out."""

from collections.abc import Sequence
from typing import Final

from tidegate.daemon.core.planner.bins import COST, PLACE, merged
from tidegate.daemon.core.planner.labels import matches
from tidegate.daemon.core.planner.rooms import Load, Room, take
from tidegate.daemon.core.planner.stock import Stock, Ware
from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.core.shapes import UNIT, Amounts
from tidegate.events import Rival, words
from tidegate.events.values import RivalReason

MAX_RIVALS: Final = 4


def runners_up(stock: Stock, winner: Ware, rooms: Sequence[Room]) -> list[Ware]:
    """The types that come closest for all that the winner's nodes were bought for."""
    others = [ware for ware in stock.wares if ware is not winner]
    if len(others) <= MAX_RIVALS:
        return others
    total: Amounts = {}
    largest: Amounts = {}
    for room in rooms:
        for item, count in room.bought_for:
            for name, amount, unlisted in item.wants:
                if not unlisted:
                    total[name] = total.get(name, 0) + amount * count * room.count
                    largest[name] = max(amount, largest.get(name, 0))
    wanted = [(name, amount, largest[name]) for name, amount in total.items()]

    def distance(ware: Ware) -> tuple[bool, int]:
        nodes, size = 1, ware.offer.size
        for name, amount, least in wanted:
            if (has := size.get(name, 0)) < least:
                return True, abs(ware.offer.cost - winner.offer.cost)
            if amount > has * nodes:
                nodes = -(-amount // has)
        return False, nodes * ware.offer.cost

    return sorted(others, key=distance)[:MAX_RIVALS]


def rivals_of(
    stock: Stock, winner: Ware, load: Load, count: int, others: Sequence[Ware]
) -> tuple[Rival, ...]:
    """How each of the others does with the bundles of `count` nodes, cheapest first."""
    found = [rival for ware in others if (rival := _judge(stock, winner, load, count, ware))]
    return tuple(sorted(found, key=lambda rival: (rival.price_per_hour is None, rival.price_per_hour or 0)))


def _judge(stock: Stock, winner: Ware, load: Load, count: int, ware: Ware) -> Rival | None:
    offer = ware.offer
    for item, _ in load:
        if not ware.room.fits(item, 1):
            if not offer.at_most:
                return None  # As a head's type: it was never in the running.
            if not all(matches(selectors, offer.labels) for selectors in item.selectors):
                return Rival(node_type=offer.name, reason="labels")
            lacks = (
                words.amount(n, a / UNIT) for n, a, unlisted in item.wants if offer.size.get(n, unlisted) < a
            )
            return Rival(
                node_type=offer.name, reason="too_small", detail=f"a bundle needs {', '.join(lacks)}"
            )
    nodes = _nodes_for(ware.room, load, count)
    nodes += -nodes % offer.group_size
    freed = count + -count % winner.offer.group_size
    theirs, ours, price = nodes * ware.weight, freed * winner.weight, nodes * offer.price

    def rival(reason: RivalReason, detail: str = "") -> Rival:
        return Rival(node_type=offer.name, reason=reason, price_per_hour=price / MICRO, detail=detail)

    if offer.unavailable:
        return rival("unavailable", offer.unavailable)
    if offer.accelerator and not winner.offer.accelerator:
        return rival("accelerator")
    if theirs // COST > ours // COST:
        return rival("dearer" if price > freed * winner.offer.price else "empties_slower")
    if nodes > stock.left(offer) or nodes > stock.nodes + freed:
        return rival("max_workers")
    if theirs > ours:
        if theirs // PLACE**2 > ours // PLACE**2:
            return rival("lower_priority")
        return rival("more_nodes" if nodes > freed else "name")
    if any(len(selectors) > 1 for item, _ in load for selectors in item.selectors):
        return rival("labels", "it satisfies only a fallback")
    return None


def _nodes_for(empty: Room, load: Load, count: int) -> int:
    left, nodes = merged([(load, count)]), 0
    while left:
        nodes += take(left, empty.filled(left.items()).load, sum(left.values()))
    return nodes
