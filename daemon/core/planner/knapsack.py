"""Fills many bins at once with the items worth most, in arrays.

Amounts are whole numbers held in floats, and only operations that round alike on every processor
are used: there is no sum whose order could matter.
"""

from collections import Counter
from collections.abc import Sequence
from functools import reduce
from math import gcd
from random import Random
from typing import Final

import numpy as np
from numpy.typing import NDArray

from tidegate.daemon.core.planner.bins import Bin
from tidegate.daemon.core.planner.devices import Devices, Floats, Indexes, inverse_of
from tidegate.daemon.core.planner.items import Item
from tidegate.daemon.core.shapes import UNIT
from tidegate.events.values import DEVICES

EXACT: Final = 1 << 46
"""Below this, a float's quotient has the right whole part."""
PLENTY: Final = 1e9
FIRST_BITE: Final = 0.5
BITE_GROWTH: Final = 0.06
"""The part of what fits that a step takes. It grows, so that the steps are few."""
VALUE_NOISE: Final = 0.03
START_NOISE: Final = 0.3
START_SHARE: Final = 0.3
HOPES: Final = np.array([0.9, 0.5, 0.75, 0.0, 0.75])
"""How far a row trusts that room too small for one more of an item will be filled by others."""


class Table:
    """Items and bins as arrays. `most[b, i]` is how many of item i bin b holds if it holds nothing else."""

    def __init__(self, items: Sequence[Item], bits: Sequence[int], bins: Sequence[Bin]) -> None:
        """`bits` has each item's bit in `Bin.takes`."""
        rows = {takes: [bool(takes & bit) for bit in bits] for takes in {bin.takes for bin in bins}}
        self.most: Floats = np.array([rows[bin.takes] for bin in bins]) * PLENTY
        self._shared: list[Devices] = []
        self._random = Random(0)
        needs, rooms = [], []
        uses = Counter((name, unlisted) for item in items for name, _, unlisted in item.wants)
        for (name, unlisted), users in uses.items():
            amounts = [item.needs.get(name, 0) for item in items]
            step = max(gcd(*amounts), max(amounts) * 1024 // EXACT)
            need = np.array([-(-amount // step) for amount in amounts], float)
            room = np.array(
                [min(max(b.room.free.get(name, unlisted), 0) // step, EXACT) for b in bins], float
            )
            np.minimum(self.most, np.floor((room[:, None] + 0.5) * inverse_of(need)), out=self.most)
            if name in DEVICES and (any(a % UNIT for a in amounts) or any(b.room.rests for b in bins)):
                self._shared.append(Devices.of(name, amounts, [bin.room for bin in bins]))
                np.minimum(self.most, self._shared[-1].hold().T, out=self.most)
            if users > 1:  # `most` says all about the others.
                needs.append(need)
                rooms.append(room)
        self.need: Floats = np.array(needs or [np.zeros(len(items))])
        self.room: Floats = np.array(rooms or [np.ones(len(bins))])
        self.shares: Floats = self.need[:, None, :] / np.maximum(self.room, 1)[:, :, None]
        self.largest_share: Floats = self.shares.max(axis=0)

    def noise(self, rows: int) -> Floats:
        """A number from 0 to 1 for each row and item, from a fixed seed."""
        items = self.most.shape[1]
        return np.frombuffer(self._random.randbytes(rows * items), np.uint8).reshape(rows, items) / 256

    def beginnings(self, bins: Indexes, left: Floats, values: Floats) -> Floats:
        """For each bin, some of one item that suits it. Every fourth starts empty."""
        rows, most = np.arange(len(bins)), np.minimum(self.most[bins], left)
        suits = values / (self.largest_share[bins] + 1e-9) * (most > 0)
        picks = (suits * (1 + START_NOISE * self.noise(len(bins)))).argmax(axis=1)
        loads = np.zeros(most.shape)
        loads[rows, picks] = np.ceil(most[rows, picks] * START_SHARE) * (rows % 4 > 0)
        return loads

    def thinned(self, whole: NDArray[np.int32]) -> Floats:
        """The loads with some of one or two items taken out."""
        loads, rows = whole.astype(float), np.arange(len(whole))
        for chosen in (rows, rows[rows % 3 > 0]):
            noise = self.noise(len(loads))
            items = ((noise[chosen] + 0.01) * (loads[chosen] > 0)).argmax(axis=1)
            loads[chosen, items] = np.floor(loads[chosen, items] * noise[chosen, items - 1])
        return loads

    def fill(self, bins: Indexes, start: Floats, left: Floats, values: Floats) -> Floats:
        """Fill up a load on each of `bins`, which may repeat, each under slightly different values.

        Each step picks the item that would be worth most if it alone filled the rest of the bin, and
        takes only a bite of what fits, so that the next step can restore the balance between resources.
        `left` and `values` have one row for each load, or one for all. Inside, loads are columns.
        """
        active = columns = np.arange(len(bins))
        live = np.flatnonzero(np.atleast_2d(left).any(axis=0))
        values = (values * (1 + self.noise(len(bins)) * (columns % 4 * VALUE_NOISE)[:, None])).T[live]
        need, loads, hope = self.need[:, live], start.T[live], HOPES[columns % len(HOPES)]
        inverse, bite = inverse_of(need)[:, :, None], FIRST_BITE
        room = self.room[:, bins] + 0.5 - np.einsum("ri,ib->rb", need, loads)
        most = np.minimum(self.most[bins], left).T[live] - loads
        shared = [each.part(live, bins) for each in self._shared]
        for each in shared:
            failed = each.put_all(loads)
            loads[:, failed], most[:, failed] = 0, 0
        while True:
            span = reduce(np.minimum, room[:, None] * inverse)
            whole = np.floor(span)
            for each in shared:
                np.minimum(whole, each.hold(), out=whole)
            fits = np.minimum(whole, most)
            picks = ((whole + (span - whole) * hope) * values * (fits > 0)).argmax(axis=0)
            counts = np.minimum(fits[picks, columns], np.ceil(whole[picks, columns] * bite))
            if not len(going := counts.nonzero()[0]):
                break
            loads[picks, active] += counts
            most[picks, columns] -= counts
            room -= need.take(picks, 1) * counts
            bite = min(1, bite + BITE_GROWTH)
            for each in shared:
                each.put(picks, counts)
            if len(going) <= len(active) * 0.6:
                active, hope, columns = active[going], hope[going], columns[: len(going)]
                most, values, room = most.take(going, 1), values.take(going, 1), room.take(going, 1)
                for each in shared:
                    each.free = each.free[going]
        filled = np.zeros(start.shape)
        filled[:, live] = loads.T
        return filled


def worth(loads: Floats, values: Floats) -> Floats:
    """Of each load, summed strictly from left to right."""
    return (loads * values).cumsum(axis=-1)[..., -1]
