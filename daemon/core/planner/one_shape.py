"""The cheapest nodes for a single item: a knapsack, searched from the best buy down."""

from collections.abc import Sequence
from typing import Final

from tidegate.daemon.core.planner.bins import UNSERVED, Bin, Budget, Lot
from tidegate.daemon.core.planner.items import Item

MAX_STEPS: Final = 400


def cover(item: Item, count: int, bins: Sequence[Bin], budget: Budget) -> list[Lot]:
    """Heeds each type's own limit, and leaves the caller to check those on their sum."""
    choices = _choices(item, count, bins, budget)
    best, best_weight = [0] * len(choices), UNSERVED * count
    taken, steps = list(best), -len(choices)
    # Each entry: which choice, how many groups of it, and the bundles and weight before it.
    stack = [(0, min(choices[0][2], -(-count // choices[0][0])), count, 0)] if choices else []
    while stack and steps < MAX_STEPS + len(choices):
        steps += 1
        index, groups, wanted, spent = stack.pop()
        holds, weight, _, _ = choices[index]
        taken[index] = groups
        left, total = max(0, wanted - groups * holds), spent + groups * weight
        if total + left * UNSERVED < best_weight:
            best, best_weight = taken[: index + 1], total + left * UNSERVED
        if index + 1 == len(choices):
            continue
        next_holds, next_weight, next_most, _ = choices[index + 1]
        if left and total + left * next_weight // next_holds >= best_weight:
            continue  # Fewer of this choice only moves more to a worse buy.
        if groups:
            stack.append((index, groups - 1, wanted, spent))
        if left:
            stack.append((index + 1, min(next_most, -(-left // next_holds)), left, total))
    lots = []
    for groups, (holds, _, _, bin) in zip(best, choices, strict=False):
        each = holds // bin.group
        full, odd = divmod(min(count, groups * holds), each)
        lots += [Lot(bin, ((item, n),), copies) for n, copies in ((each, full), (odd, 1)) if n and copies]
        count -= full * each + odd
    return lots


def largest_first(item: Item, count: int, bins: Sequence[Bin], budget: Budget) -> list[Lot]:
    """As many bundles as a cap on the number of nodes allows, even if that is more than `count`."""
    lots, budget = [], budget.after(())
    sizes = [(bin.room.fits(item, count), bin) for bin in bins]
    for each, bin in sorted(sizes, key=lambda size: (-size[0], size[1].weight)):
        if each and (copies := budget.allows(bin)):
            lots.append(Lot(bin, ((item, each),), copies))
            budget.spend(bin, copies)
    return lots


def _choices(item: Item, count: int, bins: Sequence[Bin], budget: Budget) -> list[tuple[int, int, int, Bin]]:
    """For a group of each bin worth having: what it holds and weighs, and how many there are."""
    found = []
    for bin in bins:
        if (each := bin.room.fits(item, count)) and (groups := budget.allows(bin) // bin.group):
            found.append((each * bin.group, bin.weight * bin.group, groups, bin))
    found.sort(key=lambda choice: choice[1] // choice[0])
    kept: list[tuple[int, int, int, Bin]] = []
    ample: list[tuple[int, int]] = []
    for choice in found:
        holds, weight, groups, _ = choice
        if not any(-(-holds // other) * its_weight <= weight for other, its_weight in ample):
            kept.append(choice)
            if holds * groups >= count:
                ample.append((holds, weight))
    return kept
