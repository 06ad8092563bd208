"""Tasks and placement groups, reduced to counts of items that may be packed freely.

A STRICT_PACK group becomes one item. A STRICT_SPREAD group needs a resource that every node has
just enough of for one of its bundles.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Final

from msgspec import Struct

from tidegate.daemon.core.shapes import UNIT, Amounts, Shape, add, shape_of
from tidegate.events import Bundles, Gang, Selector
from tidegate.events.values import DEVICES

IMPLICIT: Final = "node:__internal_implicit_resource_"
"""Every node has 1 of each resource whose name starts so."""
APART: Final = f"{IMPLICIT}apart:"
MAX_MERGED: Final = 100
"""Up to here, one k-th of a unit fits into it exactly k times."""
FEW_ITEMS: Final = 14
SMALL_DEMAND: Final = 1_000

Parts = tuple[tuple[Shape, int], ...]


class Item(Struct, eq=False, gc=False):
    """What goes onto one node in one piece."""

    parts: Parts
    needs: Amounts
    wants: tuple[tuple[str, int, int], ...]
    """Each resource, the amount needed, and what a node that does not list it has."""
    devices: tuple[tuple[str, int], ...]
    selectors: tuple[tuple[Selector, ...], ...]
    """Of each part that has any. A node must match them all."""
    owners: list[tuple[str, int]]
    """Whose they are, in the order in which they are served: a group's id or "", and how many."""


Demand = dict[Item, int]


def is_scattered(items: int, bundles: float) -> bool:
    """Whether a demand has many items and few of each, so that its nodes will hardly be alike."""
    return items > FEW_ITEMS and bundles <= SMALL_DEMAND


def parts_of(bundles: Iterable[Bundles]) -> Parts:
    """Equal shapes together, in an order that the input's does not decide."""
    found: dict[str, tuple[Shape, int]] = {}
    for each in bundles:
        if each.count > 0:
            shape = shape_of(each)
            found[shape.key] = shape, each.count + found.get(shape.key, (shape, 0))[1]
    return tuple(found[key] for key in sorted(found))


class Group(Struct, frozen=True):
    """A placement group."""

    id: str
    strategy: str
    parts: Parts
    kind: tuple[object, ...]
    """Equal for groups that can stand in for each other."""


def groups_of(gangs: Sequence[Gang], partly_placed: Collection[str]) -> list[Group]:
    """Smallest first, which serves the most of them under a limit."""
    groups = []
    for gang in gangs:
        parts = parts_of(gang.bundles)
        content = tuple((shape.key, count) for shape, count in parts)
        own = gang.id if gang.strategy == "STRICT_SPREAD" and gang.id in partly_placed else ""
        kind = (not own, sum(count for _, count in parts), gang.strategy, content, own)
        groups.append(Group(gang.id, gang.strategy, parts, kind))
    return sorted(groups, key=lambda group: (group.kind, group.id))


def demand_of(tasks: Parts, groups: Sequence[Group] = ()) -> Demand:
    """Hardest first."""
    items: dict[object, Item] = {}

    def claim(parts: Parts, owners: list[tuple[str, int]], apart: str = "", share: int = 0) -> None:
        key = apart, *((shape.key, count) for shape, count in parts)
        if key not in items:
            items[key] = _item(parts, {apart: share} if apart else {})
        items[key].owners += owners

    spread: dict[object, list[Group]] = {}
    for group in groups:
        if group.strategy == "STRICT_SPREAD":
            spread.setdefault(group.kind, []).append(group)
        elif group.strategy == "STRICT_PACK" and group.parts:
            claim(group.parts, [(group.id, 1)])
        else:
            for shape, count in group.parts:
                claim(((shape, 1),), [(group.id, count)])
    for alike in spread.values():
        # k equal groups of one shape may have k bundles on a node, if those are dealt out in turn.
        step = MAX_MERGED if len(alike[0].parts) == 1 else 1
        for start in range(0, len(alike), step):
            turn = [(group.id, 1) for group in alike[start : start + step]]
            for shape, count in alike[0].parts:
                owners = turn * count if len(turn) > 1 else [(turn[0][0], count)]
                claim(((shape, 1),), owners, APART + turn[0][0], UNIT // len(turn))
    for shape, count in tasks:
        claim(((shape, 1),), [("", count)])
    ordered = sorted(items.values(), key=_hardness, reverse=True)
    return {item: sum(count for _, count in item.owners) for item in ordered}


def _item(parts: Parts, needs: Amounts) -> Item:
    for shape, count in parts:
        add(needs, shape.needs, count)
    devices = tuple((name, _on_devices(name, parts)) for name in needs if name in DEVICES)
    needs.update(devices)
    wants = tuple((name, amount, UNIT if name.startswith(IMPLICIT) else 0) for name, amount in needs.items())
    return Item(parts, needs, wants, devices, tuple(s.selectors for s, _ in parts if s.selectors), [])


def _on_devices(name: str, parts: Parts) -> int:
    """A fraction of one device if that holds them all, else the whole devices that they take."""
    amounts = sorted(((shape.needs.get(name, 0), count) for shape, count in parts), reverse=True)
    if (total := sum(amount * count for amount, count in amounts)) <= UNIT:
        return total
    whole, rests = 0, Counter[int]()
    for amount, count in amounts:
        if amount >= UNIT:
            whole += -(-amount // UNIT) * count
        elif amount:
            whole += share_out(rests, amount, count)
    return whole * UNIT


def share_out(rests: Counter[int], fraction: int, count: int) -> int:
    """Put fractions on the fullest devices that hold them, and return how many new ones that takes.

    `rests` counts the partly used devices by what is left of them.
    """
    opened = 0
    for rest in [*sorted(rest for rest in rests if rest >= fraction), UNIT]:
        each = rest // fraction
        placed = count if rest == UNIT else min(count, each * rests[rest])
        full, odd = divmod(placed, each)
        rests[rest % fraction] += full
        rests[rest - odd * fraction] += odd > 0
        if rest == UNIT:
            opened = full + (odd > 0)
        else:
            rests[rest] -= full + (odd > 0)
        count -= placed
    for rest in [rest for rest, devices in rests.items() if not (rest and devices)]:
        del rests[rest]
    return opened


def _hardness(item: Item) -> tuple[int, ...]:
    needs = item.needs
    special = len(item.selectors) + len(needs) - ("CPU" in needs) - ("memory" in needs)
    # One CPU weighs as much as 4 GiB, as on a general-purpose machine.
    size = (needs.get("CPU", 0) << 32) + needs.get("memory", 0)
    return special, sum(amount for _, amount in item.devices), size
