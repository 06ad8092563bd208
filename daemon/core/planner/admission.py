"""Which placement groups can be had whole."""

from collections import Counter
from collections.abc import Sequence

from tidegate.daemon.core.planner.items import APART, Demand, Group, Item, demand_of
from tidegate.daemon.core.planner.reasons import Explainer, Reason
from tidegate.daemon.core.planner.serving import serve
from tidegate.daemon.core.planner.sieve import Sieve
from tidegate.daemon.core.planner.stock import Stock

Refusals = dict[str, Reason]
"""By the group's id."""


def hopeless(stock: Stock, demand: Demand, explainer: Explainer) -> Refusals:
    """The groups with an item that no type can be bought for, and that all the room could not hold."""
    sieve = Sieve(item for item in demand if item.owners[0][0])
    unbought = sieve.bits(sieve.items)
    for ware in stock.wares:
        if unbought and stock.can_buy(ware.offer):
            unbought &= ~sieve.fitting(ware.room, unbought)
    shares: dict[Item, Counter[str]] = {item: Counter() for item in sieve.among(unbought)}
    for item, share in shares.items():
        for owner, count in item.owners:
            share[owner] += count * bool(owner)
    most = {item: max(share.values()) for item, share in shares.items()}
    room_for = dict.fromkeys(shares, 0)
    for room in stock.rooms:
        for item in sieve.among(sieve.fitting(room, unbought) if unbought else 0):
            apart = any(name.startswith(APART) for name in item.needs)
            room_for[item] += room.count * room.fits(item, 1 if apart else most[item])
            if room_for[item] >= most[item]:
                unbought ^= sieve.bit[item]
    reasons: dict[str, list[Reason]] = {}
    for item, reason in explainer.explain(stock, dict.fromkeys(sieve.among(unbought), 1)).items():
        for owner, count in shares[item].items():
            if count > room_for[item]:
                reasons.setdefault(owner, []).append(reason)
    return {owner: _for_group(some) for owner, some in reasons.items()}


def admit(stock: Stock, groups: Sequence[Group], explainer: Explainer) -> tuple[Stock, Refusals]:
    """Serve each group whole or not at all, as many at a time as succeed together."""
    failed: dict[object, Reason] = {}
    refused: Refusals = {}
    batches = [groups]
    while batches:
        batch = batches.pop()
        refused |= {group.id: failed[group.kind] for group in batch if group.kind in failed}
        if not (batch := [group for group in batch if group.kind not in failed]):
            continue
        if beyond := hopeless(stock, demand := demand_of((), batch), explainer):
            refused |= beyond
            batches.append([group for group in batch if group.id not in beyond])
            continue
        after, left = serve(stock, demand)
        if not left:
            stock = after
        elif len(batch) > 1:
            batches += [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
        else:
            reason = _for_group(list(explainer.explain(after, left).values()))
            refused[batch[0].id] = failed[batch[0].kind] = reason
    return stock, refused


def _for_group(reasons: list[Reason]) -> Reason:
    """The one that no change of a limit would mend, if there is such."""
    reason, detail = min(reasons, key=lambda each: each[0] not in ("no_type_fits", "node_gone"))
    return reason, f"{detail} A placement group is bought whole or not at all."
