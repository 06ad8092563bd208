"""Which items fit a room, found without trying each. A set of items is the bits of an integer."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.planner.items import Demand, Item
from tidegate.daemon.core.planner.labels import parse
from tidegate.daemon.core.planner.problem import Machine
from tidegate.daemon.core.planner.rooms import Room, take
from tidegate.daemon.core.shapes import Amounts
from tidegate.events import Labels

MAX_SCALES: Final = 4


class Sieve:
    """The commonest resources are looked up by amount; rare ones and labels, by name."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.items = list(items)
        self.bit = {item: 1 << index for index, item in enumerate(self.items)}
        uses = Counter(name for item in self.items for name, _, unlisted in item.wants if not unlisted)
        common = [name for name, _ in uses.most_common(MAX_SCALES)]
        self._scales = [self._scale(name) for name in common]
        self._anywhere = self._doubtful = self._on_devices = 0
        self._by_resource: dict[str, int] = {}
        self._by_label: dict[str, dict[str, int]] = {}
        for item, bit in self.bit.items():
            rare = [name for name, _, unlisted in item.wants if not unlisted and name not in common]
            if rare:
                rarest = min(rare, key=uses.__getitem__)
                self._by_resource[rarest] = self._by_resource.get(rarest, 0) | bit
            elif anchors := _anchors(item):
                for name, value in anchors:
                    values = self._by_label.setdefault(name, {})
                    values[value] = values.get(value, 0) | bit
            else:
                self._anywhere |= bit
            if item.selectors or any(name not in common for name in item.needs):
                self._doubtful |= bit
            if item.devices:
                self._on_devices |= bit

    def _scale(self, name: str) -> tuple[str, list[int], list[int]]:
        """The amounts that are needed, and before each the items that need less."""
        by_amount = {0: 0}
        for item, bit in self.bit.items():
            amount = item.needs.get(name, 0)
            by_amount[amount] = by_amount.get(amount, 0) | bit
        amounts, within = sorted(by_amount)[1:], [by_amount[0]]
        for amount in amounts:
            within.append(within[-1] | by_amount[amount])
        return name, amounts, within

    def might_fit(self, free: Amounts, labels: Labels) -> int:
        """All the items that fit, and perhaps some more."""
        found = self._anywhere
        if self._by_resource:
            for name in free:
                found |= self._by_resource.get(name, 0)
        if self._by_label:
            for name, value in labels.items():
                if name in self._by_label:
                    found |= self._by_label[name].get(value, 0)
        for name, amounts, within in self._scales:
            found &= within[bisect_right(amounts, free.get(name, 0))]
        return found

    def sift(self, machines: Iterable[Machine]) -> Iterator[Machine]:
        """Those on which an item might fit. Most lack what every item needs, which is quickest to see."""
        name, least = next(
            ((name, amounts[0]) for name, amounts, within in self._scales if not within[0]), ("", 0)
        )
        return (m for m in machines if m.free.get(name, 0) >= least and self.might_fit(m.free, m.labels))

    def fitting(self, room: Room, wanted: int = -1) -> int:
        found = self.might_fit(room.free, room.labels) & wanted
        doubtful = -1 if room.declined else self._doubtful | (self._on_devices if room.rests else 0)
        for item in self.among(found & doubtful):
            if not room.fits(item, 1):
                found ^= self.bit[item]
        return found

    def bits(self, items: Iterable[Item]) -> int:
        return sum(map(self.bit.__getitem__, items))

    def among(self, bits: int) -> Iterator[Item]:
        while bits:
            lowest = bits & -bits
            yield self.items[lowest.bit_length() - 1]
            bits ^= lowest

    def first_fit(
        self, rooms: Iterable[Room], demand: Demand, keep_rest: bool = True
    ) -> tuple[list[Room], Demand]:
        """Fill the rooms in their order, hardest items first. Returns them, and what is left.

        Without `keep_rest`, the rooms after the last that was needed are not even looked at.
        """
        left, wanted, result, rooms = dict(demand), self.bits(demand), list[Room](), iter(rooms)
        while left and (room := next(rooms, None)):
            count = room.count
            while count and (full := self._fill(room, left, wanted)) is not room:
                kinds, load = len(left), full.load[len(room.load) :]
                times = take(left, load, count)
                result.append(full if times == full.count else replace(full, count=times))
                if len(left) < kinds:
                    wanted ^= self.bits(item for item, _ in load if item not in left)
                count -= times
            if count:
                result.append(room if count == room.count else replace(room, count=count))
        return [*result, *rooms] if keep_rest else result, left

    def _fill(self, room: Room, left: Demand, wanted: int) -> Room:
        while wanted and (wanted := wanted & self.might_fit(room.free, room.labels)):
            item = self.items[(wanted & -wanted).bit_length() - 1]
            wanted &= wanted - 1
            if times := room.fits(item, left[item]):
                room = room.holding(((item, times),))
        return room


def _anchors(item: Item) -> list[tuple[str, str]]:
    """Labels of which a node must have one to take the item; none if there are no such."""
    anchors: list[tuple[str, str]] = []
    for selector in item.selectors[0] if item.selectors else ():
        name = next((name for name, condition in selector.items() if parse(condition)[0]), None)
        if name is None:
            return []
        anchors += [(name, value) for value in parse(selector[name])[1]]
    return anchors
