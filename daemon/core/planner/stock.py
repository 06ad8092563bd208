"""The nodes that a plan has so far, and what it may still buy."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from tidegate.daemon.core.planner.bins import Bin, Budget, weight_of
from tidegate.daemon.core.planner.problem import Offer, Problem
from tidegate.daemon.core.planner.rooms import Room
from tidegate.events.values import DEVICES


class Ware(Struct, frozen=True, eq=False):
    """An offer, with an empty node of it."""

    offer: Offer
    room: Room
    weight: int


class Stock(Struct, frozen=True):
    """Never changed in place, so an attempt that fails is simply dropped."""

    rooms: Sequence[Room] = ()
    wares: Sequence[Ware] = ()
    nodes: int = 0
    price: int | None = None
    bought: Mapping[str, int] = {}
    rounds: int = 0
    """How many separate choices of nodes were made."""
    devices: int | None = None
    """A cap on the accelerator devices of the next choice."""

    def left(self, offer: Offer) -> int:
        """How many more the type's own limit allows."""
        most = max(0, offer.at_most - self.bought.get(offer.name, 0))
        return most - most % offer.group_size

    def can_buy(self, offer: Offer) -> bool:
        return (
            offer.group_size <= self.nodes
            and not offer.unavailable
            and self.left(offer) > 0
            and (self.price is None or offer.price * offer.group_size <= self.price)
        )

    def budget(self) -> Budget:
        return Budget(tuple(cap for cap in (self.nodes, self.price, self.devices) if cap is not None))

    def bin(self, ware: Ware, takes: int) -> Bin:
        offer = ware.offer
        uses: tuple[int, ...] = (1,) if self.price is None else (1, offer.price)
        if self.devices is not None:
            uses += (_devices(offer),)
        return Bin(ware.room, self.left(offer), takes, ware.weight, uses, offer.group_size)

    def devices_bought(self) -> int:
        return sum(_devices(ware.offer) * self.bought.get(ware.offer.name, 0) for ware in self.wares)

    def weight(self) -> int:
        return sum(ware.weight * self.bought.get(ware.offer.name, 0) for ware in self.wares)

    def buying(self, rooms: Sequence[Room]) -> "Stock":
        """With these new nodes, and with empty ones that make their groups whole."""
        if not rooms:
            return self
        counts: dict[str, int] = {}
        for room in rooms:
            assert room.offer
            counts[room.offer.name] = counts.get(room.offer.name, 0) + room.count
        new, bought, nodes, price = list(rooms), dict(self.bought), self.nodes, self.price
        for ware in self.wares:
            if count := counts.get(name := ware.offer.name):
                if spare := -count % ware.offer.group_size:
                    new.append(replace(ware.room, count=spare, cause=rooms[0].cause))
                bought[name] = bought.get(name, 0) + count + spare
                nodes -= count + spare
                price = None if price is None else price - (count + spare) * ware.offer.price
        return Stock([*self.rooms, *new], self.wares, nodes, price, bought, self.rounds + 1)


def _devices(offer: Offer) -> int:
    return sum(amount for name, amount in offer.size.items() if name in DEVICES) if offer.accelerator else 0


def stock_of(problem: Problem, rooms: Sequence[Room], surcharge: int = 0) -> Stock:
    """A surcharge on every node's cost leads to fewer and larger nodes."""
    offers = sorted(problem.offers, key=lambda offer: offer.name)
    priorities = sorted({offer.priority for offer in offers}, reverse=True)
    ranks = {priority: rank for rank, priority in enumerate(priorities)}
    wares = [
        Ware(
            o,
            Room(o.size, o.size, o.labels, offer=o),
            weight_of(o.cost + surcharge, ranks[o.priority], index),
        )
        for index, o in enumerate(offers)
    ]
    price = None if problem.max_price is None else max(0, problem.max_price)
    return Stock(rooms, wares, max(0, problem.max_nodes), price)
