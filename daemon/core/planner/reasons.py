"""Why an item can have no node, in words that say what to change."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from typing import Final

from tidegate.daemon.core.planner.items import IMPLICIT, Demand, Item
from tidegate.daemon.core.planner.labels import matches, parse
from tidegate.daemon.core.planner.problem import Machine, Offer
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.planner.stock import Stock
from tidegate.daemon.core.shapes import UNIT
from tidegate.events import WaitReason, words

NODE_ID: Final = "ray.io/node-id"
MAX_NAMES: Final = 3

Reason = tuple[WaitReason, str]


class Explainer:
    """Its words leave out counts that change as nodes come and go, since each change is logged."""

    def __init__(self, machines: Sequence[Machine]) -> None:
        self._machines = machines

    @cached_property
    def _present(self) -> set[str]:
        """The names that work can be pinned to."""
        names = {name for machine in self._machines for name in machine.size}
        return names | {machine.labels.get(NODE_ID, "") for machine in self._machines}

    def explain(self, stock: Stock, left: Demand) -> dict[Item, Reason]:
        """The reasons for items that are left once the stock has bought all that it could for them."""
        if not left:
            return {}
        sieve = Sieve(left)
        fits = [(ware.offer, bits) for ware in stock.wares if (bits := sieve.fitting(ware.room))]
        below_limit = [(offer, bits) for offer, bits in fits if stock.left(offer)]
        for_sale = [(offer, bits) for offer, bits in below_limit if not offer.unavailable]
        reasons = {}
        for item, bit in sieve.bit.items():
            if offers := _first(for_sale, bit):
                reasons[item] = _over_cap(stock, offers)
            elif offers := _first(below_limit, bit):
                causes = (f"{offer.name} after {offer.unavailable}" for offer in offers)
                reasons[item] = (
                    "unavailable",
                    f"The types that fit cannot be had at present: {_list(causes)}.",
                )
            elif offers := _first(fits, bit):
                reasons[item] = _at_limit(stock, offers)
            else:
                reasons[item] = self._pinned(item) or ("no_type_fits", _misfit(item, stock))
        return reasons

    def _pinned(self, item: Item) -> Reason | None:
        pins = [[name] for name in item.needs if name.startswith("node:") and not name.startswith(IMPLICIT)]
        for selectors in item.selectors:
            conditions = [parse(selector.get(NODE_ID, "!")) for selector in selectors]
            if all(wanted for wanted, _ in conditions):
                pins.append(sorted(value for _, values in conditions for value in values))
        for names in pins:
            if self._present.isdisjoint(names):
                return (
                    "node_gone",
                    f"It is pinned to {_list(names)}, which is gone. Cancel it or resubmit it.",
                )
        if pins:
            return "pinned", f"It is pinned to {_list(pins[0])}, which has no room for it. No new node helps."
        return None


def _first(offers: list[tuple[Offer, int]], bit: int) -> list[Offer]:
    return list(islice((offer for offer, bits in offers if bits & bit), MAX_NAMES + 1))


def _list(names: Iterable[str]) -> str:
    some = list(islice(names, MAX_NAMES + 1))
    return ", ".join(some[:MAX_NAMES]) + (" and others" if len(some) > MAX_NAMES else "")


def _over_cap(stock: Stock, offers: list[Offer]) -> Reason:
    if stock.price is None or all(offer.group_size > stock.nodes for offer in offers):
        return "max_workers", "The cluster's max_workers allows no more nodes for it. Raise max_workers."
    return "max_price", "Nodes for it would pass max_price_per_hour. Raise that in metadata.tidegate."


def _at_limit(stock: Stock, offers: list[Offer]) -> Reason:
    names = _list(offer.name for offer in offers)
    if not stock.nodes:
        return "max_workers", f"Both the cluster's max_workers and that of {names} are reached. Raise both."
    return "type_max_workers", f"Every type that fits is held by its own max_workers. Raise that of {names}."


def _misfit(item: Item, stock: Stock) -> str:
    offers = [ware.offer for ware in stock.wares]
    matching = [o for o in offers if all(matches(selectors, o.labels) for selectors in item.selectors)]
    if offers and not matching:
        return "No node type has labels that match its selector. Add them to a type's `labels`."
    types = "No node type with matching labels" if item.selectors else "No node type"
    whole = " for the whole STRICT_PACK group" if sum(count for _, count in item.parts) > 1 else ""
    for name, amount, unlisted in item.wants:
        most = max((offer.size.get(name, unlisted) for offer in matching), default=0)
        if not most:
            if meant := [
                each
                for offer in offers
                for each in offer.size
                if each != name and each.lower() == name.lower()
            ]:
                return f"{types} offers {name}. Letter case matters: did you mean {min(meant)}?"
            return f"{types} offers {name}. Add it to a type's `resources`, or add a type that has it."
        if most < amount:
            needed, largest = words.amount(name, amount / UNIT), words.amount(name, most / UNIT)
            return f"{types} has {needed}{whole}; the most is {largest}. Add a larger type, or ask for less."
    return f"{types} has all of these resources at once{whole}. Add a type that does, or ask for less."
