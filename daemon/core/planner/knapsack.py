"""Fills many bins at once with the items worth most, in arrays.

Amounts are whole numbers held in floats, and only operations that round alike on every processor
are used: there is no sum whose order could matter.
"""

from collections import Counter
from collections.abc import Sequence
from math import gcd
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidegate.daemon.core.planner.bins import Bin
from tidegate.daemon.core.planner.items import Item
from tidegate.daemon.core.planner.rooms import Room
from tidegate.daemon.core.shapes import UNIT
from tidegate.events.values import DEVICES

Floats = NDArray[np.float64]
Indexes = NDArray[np.intp]

EXACT: Final = 1 << 46
"""Below this, a float's quotient has the right whole part."""
PLENTY: Final = 1e9
MAX_DEVICES: Final = 64
"""On one node, where they are shared. Any more are filled afterwards."""


class _Shared(NamedTuple):
    """A resource whose devices are shared. An item takes `pieces` pieces of size `piece`."""

    piece: Floats
    pieces: Floats
    devices: Floats


class Table:
    """Items and bins as arrays. `most[b, i]` is how many of item i bin b holds if it holds nothing else."""

    def __init__(self, items: Sequence[Item], takes: Sequence[int], bins: Sequence[Bin]) -> None:
        """`takes` has, for each item, its place among the bits of `Bin.takes`."""
        width = max(bin.takes.bit_length() for bin in bins) // 8 + max(takes) // 8 + 1
        packed = np.frombuffer(b"".join(bin.takes.to_bytes(width, "little") for bin in bins), np.uint8)
        allowed = np.unpackbits(packed.reshape(len(bins), width), axis=1, bitorder="little")
        self.most: Floats = np.where(allowed[:, takes], PLENTY, 0.0)
        self._shared: list[_Shared] = []
        needs, rooms = [], []
        uses = Counter((name, unlisted) for item in items for name, _, unlisted in item.wants)
        for (name, unlisted), users in uses.items():
            amounts = [item.needs.get(name, 0) for item in items]
            step = max(gcd(*amounts), max(amounts) * 1024 // EXACT)
            need = np.array([-(-amount // step) for amount in amounts], float)
            room = np.array(
                [min(max(b.room.free.get(name, unlisted), 0) // step, EXACT) for b in bins], float
            )
            np.minimum(self.most, np.floor((room[:, None] + 0.5) * _inverse(need)), out=self.most)
            if name in DEVICES and (any(a % UNIT for a in amounts) or any(b.room.rests for b in bins)):
                shared = _shared(name, amounts, [bin.room for bin in bins])
                np.minimum(self.most, _on_devices(*shared), out=self.most)
                self._shared.append(shared)
            if users > 1:
                needs.append(need)
                rooms.append(room)
        self.need: Floats = np.array(needs).reshape(-1, len(items))
        self.room: Floats = np.array(rooms).reshape(-1, len(bins))
        shares = self.need[:, None, :] / np.maximum(self.room, 1)[:, :, None]
        self.largest_share: Floats = shares.max(axis=0, initial=0)

    def fill(self, bins: Indexes, start: Floats, left: Floats, values: Floats, hope: Floats) -> Floats:
        """Fill up a load on each of `bins`, which may repeat, each under its own row of `values`.

        Each step picks the item that would be worth most if it alone filled the rest of the bin, and
        takes half of what fits, so that the next step can restore the balance between resources.
        `hope` is how far each row trusts that room too small for one more will be filled by others.
        """
        live = np.flatnonzero(left)
        need, values, hope = self.need[:, live], values[:, live], hope[:, None]
        inverse = _inverse(need)
        room = self.room[:, bins] + 0.5 - np.einsum("ri,bi->rb", self.need, start)
        most = np.minimum(self.most[bins][:, live], left[live]) - start[:, live]
        shared = [_Shared(s.piece[live], s.pieces[live], s.devices[bins]) for s in self._shared]
        loads = start.copy()
        for each in shared:
            failed = _put_all(each, start[:, live])
            loads[failed], most[failed] = 0, 0
        active = rows = np.arange(len(bins))
        while len(active):
            span = room[0, :, None] * inverse[0] if len(need) else np.full(most.shape, PLENTY)
            for resource in range(1, len(need)):
                np.minimum(span, room[resource, :, None] * inverse[resource], out=span)
            whole = np.floor(span)
            for each in shared:
                np.minimum(whole, _on_devices(*each), out=whole)
            fits = np.minimum(whole, most)
            picks = ((whole + (span - whole) * hope) * values * (fits > 0)).argmax(axis=1)
            counts = np.minimum(fits[rows, picks], np.ceil(whole[rows, picks] * 0.5))
            loads[active, live[picks]] += counts
            most[rows, picks] -= counts
            room -= need[:, picks] * counts
            for each in shared:
                _put(each.devices, each.piece[picks], each.pieces[picks] * counts)
            if len(going := np.flatnonzero(counts)) <= len(active) * 0.7:
                active, most, values, hope = active[going], most[going], values[going], hope[going]
                shared = [each._replace(devices=each.devices[going]) for each in shared]
                room, rows = room[:, going], rows[: len(going)]
        return loads


def worth(loads: Floats, values: Floats) -> Floats:
    """Of each load, summed strictly from left to right."""
    return (loads * values).cumsum(axis=1)[:, -1]


def _inverse(need: Floats) -> Floats:
    return 1 / np.maximum(need, 1 / (4 * PLENTY))


def _shared(name: str, amounts: list[int], rooms: list[Room]) -> _Shared:
    lists = [
        [*room.rests.get(name, Counter()).elements(), *[UNIT] * min(room.whole_devices(name), MAX_DEVICES)]
        for room in rooms
    ]
    width = min(max(map(len, lists)), MAX_DEVICES)
    devices = np.array([([0] * width + each)[len(each) :] for each in lists], float)
    piece = np.array([min(amount, UNIT) or UNIT for amount in amounts], float)
    return _Shared(piece, np.array(amounts, float) / piece, devices)


def _on_devices(piece: Floats, pieces: Floats, devices: Floats) -> Floats:
    """How many of each item fit each row of devices."""
    total = np.floor(devices.T[:, :, None] / piece).sum(axis=0)
    fits: Floats = np.floor((total + 0.5) * _inverse(pieces))
    return fits


def _put_all(shared: _Shared, loads: Floats) -> NDArray[np.bool_]:
    """Put a load on each row of devices, largest pieces first. Returns the rows where that fails."""
    order, rows = np.argsort(-shared.piece, kind="stable"), np.arange(len(loads))
    pieces, piece = (loads * shared.pieces)[:, order], shared.piece[order]
    expected = shared.devices.sum(axis=1) - worth(pieces, piece)
    while pieces.any():
        first = (pieces > 0).argmax(axis=1)
        _put(shared.devices, piece[first], pieces[rows, first])
        pieces[rows, first] = 0
    failed: NDArray[np.bool_] = shared.devices.sum(axis=1) != expected
    return failed


def _put(devices: Floats, piece: Floats, count: Floats) -> None:
    """In each row, put so many pieces on the fullest devices that hold them."""
    devices.sort(axis=1)
    holds = np.floor(devices / piece[:, None])
    before = holds.cumsum(axis=1) - holds
    devices -= np.minimum(np.maximum(count[:, None] - before, 0), holds) * piece[:, None]
