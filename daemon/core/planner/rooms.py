"""Free room on nodes, down to the single device."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from tidegate.daemon.core.planner.items import APART, IMPLICIT, Demand, Item, share_out
from tidegate.daemon.core.planner.labels import matches
from tidegate.daemon.core.planner.problem import Machine, Offer
from tidegate.daemon.core.shapes import UNIT, Amounts
from tidegate.events import Cause, Labels
from tidegate.events.values import DEVICES

Load = tuple[tuple[Item, int], ...]


class Room(Struct, frozen=True, eq=False, gc=False):
    """One machine, or `count` equal nodes that the plan buys."""

    size: Amounts
    free: Amounts
    labels: Labels
    rests: Mapping[str, Counter[int]] = {}
    """The part of `free` that lies on partly used devices: how many have how much left."""
    declined: Collection[str] = ()
    machine: str = ""
    offer: Offer | None = None
    count: int = 1
    load: Load = ()
    """What the plan has put on each."""
    cause: Cause = "demand"
    bought_for: Load = ()
    """Its first load, or its share of the floor."""

    def fits(self, item: Item, most: int) -> int:
        """How many of the item one node has room for, up to `most`."""
        free = self.free
        for name, amount, unlisted in item.wants:
            if (times := free.get(name, unlisted) // amount) < most:
                if times <= 0:
                    return 0
                most = times
        for name, amount in item.devices:
            rests: Mapping[int, int] = self.rests.get(name, {})
            whole = self.whole_devices(name)
            if amount < UNIT:
                most = min(most, whole * (UNIT // amount) + sum(r // amount * n for r, n in rests.items()))
            else:
                most = min(most, whole * UNIT // amount)
        for selectors in item.selectors:
            if not matches(selectors, self.labels):
                return 0
        if self.declined and any(shape.key in self.declined for shape, _ in item.parts):
            return 0
        return most

    def whole_devices(self, name: str) -> int:
        rests = self.rests.get(name)
        return (self.free.get(name, 0) - (sum(r * n for r, n in rests.items()) if rests else 0)) // UNIT

    def holding(self, load: Load) -> "Room":
        """This room, once it also holds a load that is known to fit."""
        free, fractions = dict(self.free), []
        for item, count in load:
            for name, amount, unlisted in item.wants:
                free[name] = free.get(name, unlisted) - amount * count
            if item.devices:
                fractions += [(name, amount, count) for name, amount in item.devices]
        rests = _share(self.rests, free, fractions) if fractions else self.rests
        return replace(self, free=free, rests=rests, load=self.load + load)

    def filled(self, demand: Iterable[tuple[Item, int]]) -> "Room":
        """This room with as many of each item in turn as it takes."""
        room = self
        for item, count in demand:
            if times := room.fits(item, count):
                room = room.holding(((item, times),))
        return room


def _share(
    before: Mapping[str, Counter[int]], free: Amounts, taken: list[tuple[str, int, int]]
) -> Mapping[str, Counter[int]]:
    """The partly used devices once `taken` is on them. It is already out of `free`."""
    rests = dict(before)
    for name, amount, count in sorted(taken, reverse=True):
        if amount < UNIT:
            rests[name] = Counter(rests.get(name))
            share_out(rests[name], amount, count)
    for name, some in list(rests.items()):
        if sum(rest * devices for rest, devices in some.items()) > free.get(name, 0):
            # They fit only in a cleverer arrangement than this one, so nothing more is promised.
            free[name] = 0
            del rests[name]
    return rests


def rooms_on(machines: Iterable[Machine], demand: Demand) -> Iterator[Room]:
    """What each machine has free, in as much detail as the demand calls for."""
    asked = {need for item in demand for shape, _ in item.parts for need in shape.needs.items()}
    fractions = {name: sorted(a for n, a in asked if n == name and a < UNIT) for name in DEVICES}
    devices = {name for name, _ in asked if name in DEVICES}
    implicit = any(unlisted for item in demand for _, _, unlisted in item.wants)
    for each in machines:
        if implicit or (devices and not devices.isdisjoint(each.free)):
            yield _in_detail(each, fractions)
        else:
            yield Room(each.size, each.free, each.labels, {}, each.declined, each.id)


def _in_detail(machine: Machine, fractions: Mapping[str, Sequence[int]]) -> Room:
    """`fractions` are those of each device that are being asked for."""
    free = dict(machine.free)
    implicit: Amounts = {}
    taken = []
    for shape, count in machine.reserved:
        for name, amount in shape.needs.items():
            if name in DEVICES:
                taken.append((name, amount, count))
            elif name.startswith(IMPLICIT):
                implicit[name] = implicit.get(name, 0) - amount * count
    rests = {}
    for name in (*machine.size, *(free.keys() - machine.size.keys())):
        if name in DEVICES:
            unused = free.get(name, 0) + sum(amount * count for n, amount, count in taken if n == name)
            if unused % UNIT:
                rests[name] = _guess_rests(machine.size.get(name, 0), unused, fractions[name])
        elif name.startswith(IMPLICIT):
            if name in machine.size:
                free.setdefault(name, 0)
                implicit.pop(name, None)
            else:
                implicit[name] = min(implicit.get(name, 0), free[name])
    free.update((name, UNIT + less) for name, less in implicit.items())
    free.update((APART + gang, 0) for gang in machine.gangs)
    shared = _share(rests, free, taken) if taken else rests
    return Room(machine.size, free, machine.labels, shared, machine.declined, machine.id)


def _guess_rests(size: int, unused: int, fractions: Sequence[int]) -> Counter[int]:
    """Ray reports only a sum. A multiple of a fraction in demand is likely more of the same."""
    for fraction in fractions:
        count, odd = divmod(size - unused, fraction)
        rests = Counter[int]()
        if count > 0 and not odd and share_out(rests, fraction, count) * UNIT <= size:
            return rests
    return Counter({unused % UNIT: 1})


def take(left: Demand, load: Load, most: int) -> int:
    """Take the load out of the demand as often as it is there, up to `most`, and say how often."""
    for item, count in load:
        most = min(most, left.get(item, 0) // count)
    for item, count in load if most else ():
        left[item] -= count * most
        if not left[item]:
            del left[item]
    return most
