"""Resource arithmetic in Ray's fixed precision, so that every comparison is between integers."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Final

from msgspec import Struct

from tidegate.events import Bundles, Resources, Selector

UNIT: Final = 10_000
Amounts = dict[str, int]
"""Resources in ten-thousandths. Absent means zero."""


class Shape(Struct, frozen=True, eq=False):
    """What one bundle asks for. Equal shapes have equal keys, which is how they are compared."""

    key: str
    needs: Amounts
    selectors: tuple[Selector, ...]

    def bundles(self, count: int, gang: str = "") -> Bundles:
        return Bundles(resources=resources_of(self.needs), count=count, selectors=self.selectors, gang=gang)


def amounts_of(resources: Mapping[str, float]) -> Amounts:
    return {name: amount for name, value in resources.items() if (amount := round(value * UNIT))}


def resources_of(amounts: Mapping[str, int]) -> Resources:
    return {name: amount / UNIT if amount % UNIT else amount // UNIT for name, amount in amounts.items()}


def shape_of(bundles: Bundles) -> Shape:
    selectors = tuple(tuple(selector.items()) for selector in bundles.selectors)
    return _shape(tuple(bundles.resources.items()), selectors)


@lru_cache(maxsize=32_768)
def _shape(
    resources: tuple[tuple[str, float], ...], selectors: tuple[tuple[tuple[str, str], ...], ...]
) -> Shape:
    needs = amounts_of(dict(sorted(resources)))
    choices = tuple(dict(sorted(selector)) for selector in selectors) if any(selectors) else ()
    return Shape(json.dumps([needs, *choices], separators=(",", ":")), needs, choices)


def times_within(needs: Amounts, room: Mapping[str, int], most: int) -> int:
    """How many times `needs` fits into `room`, up to `most`."""
    for name, amount in needs.items():
        fits = room.get(name, 0) // amount
        if fits < most:
            if fits <= 0:
                return 0
            most = fits
    return most


def add(total: Amounts, needs: Amounts, times: int = 1) -> None:
    for name, amount in needs.items():
        total[name] = total.get(name, 0) + amount * times
