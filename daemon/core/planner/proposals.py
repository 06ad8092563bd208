"""Proposes loads that are worth much: new ones, and variations on those that are in use."""

from typing import Final

import numpy as np

from tidegate.daemon.core.planner.knapsack import Floats, Indexes, Table

VALUE_NOISE: Final = 0.03
START_NOISE: Final = 0.3
START_SHARE: Final = 0.3
HOPES: Final = (0.9, 0.5, 0.75, 0.0, 0.75)


class Proposer:
    """`left` is the demand that is left, which its owner changes in place."""

    def __init__(self, table: Table, left: Floats, sizes: Floats) -> None:
        self._table, self._left, self._sizes = table, left, sizes
        self._draws = 0

    def _noise(self, rows: int) -> Floats:
        """A number from 0 to 1 for each row and item, which looks random and is not."""
        self._draws += 1
        mixed = (
            np.arange(rows)[:, None] * 7919 + np.arange(len(self._left)) * 104_729 + self._draws * 1_299_709
        )
        noise: Floats = (mixed % 65_521) ** 2 % 1009 / 1009
        return noise

    def beginnings(self, bins: Indexes, values: Floats) -> Floats:
        """For each bin, some of one item that suits it. Every fourth starts empty."""
        rows, most = np.arange(len(bins)), np.minimum(self._table.most[bins], self._left)
        suits = values / (self._table.largest_share[bins] + 1e-9) * (most > 0)
        picks = (suits * (1 + START_NOISE * self._noise(len(bins)))).argmax(axis=1)
        loads = np.zeros(most.shape)
        loads[rows, picks] = np.ceil(most[rows, picks] * START_SHARE) * (rows % 4 > 0)
        return loads

    def thinned(self, loads: Floats) -> Floats:
        """The loads with some of one or two items taken out."""
        loads, rows = loads.copy(), np.arange(len(loads))
        for chosen in (rows, rows[rows % 3 > 0]):
            noise = self._noise(len(loads))
            items = ((noise[chosen] + 0.01) * (loads[chosen] > 0)).argmax(axis=1)
            loads[chosen, items] = np.floor(loads[chosen, items] * noise[chosen, items - 1])
        return loads

    def completed(self, bins: Indexes, loads: Floats, values: Floats) -> Floats:
        """The loads filled up, each under slightly different values, so that few come out alike."""
        rows = np.arange(len(bins))
        varied = (values + self._sizes * 1e-3) * (
            1 + self._noise(len(bins)) * (rows % 4 * VALUE_NOISE)[:, None]
        )
        return self._table.fill(bins, loads, self._left, varied, np.array(HOPES)[rows % len(HOPES)])
