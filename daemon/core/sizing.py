"""Node sizes for how the cluster will empty: one long task keeps a whole node, so small ones waste less.

Only a type that is a mere multiple of a smaller one is held back. One that is cheaper for what it has keeps
its advantage.
"""

from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from tidegate.daemon.core.draft import Draft
from tidegate.daemon.core.planner import Offer
from tidegate.daemon.core.prices import ACCELERATOR_PRICES
from tidegate.daemon.core.shapes import UNIT

DOUBLING_PERCENT: Final = 20
"""What each doubling of a node's size counts as, on top of its price."""
ONE_SHAPE_PERCENT: Final = 2
"""The same, for a lone shape. Ray packs that exactly as planned, so a tighter fit is a sure saving."""
DISCOUNT_PERCENT: Final = 5
"""A larger type that is cheaper than this, for what it has, is no mere multiple."""
LEAST_CPUS: Final = 4 * UNIT
"""Below this, a node's own overhead outweighs how it empties."""
MOST_NODES: Final = 150
"""Nodes are made larger before one queue needs more, times `upscaling_speed`, since launches are paced."""
MAX_BASES: Final = 32
MODEL_LABEL: Final = "ray.io/accelerator-type"


def with_handicaps(draft: Draft, offers: Sequence[Offer]) -> Sequence[Offer]:
    view = draft.view
    queues = view.queues.values()
    if len(offers) < 2 or not any(queue.unserved for queue in queues):
        return offers
    least = LEAST_CPUS
    if (speed := draft.cluster.upscaling_speed) is not None:
        most_nodes = round(MOST_NODES * min(max(1, speed), 10))
        long = (q.pending * q.shape.needs.get("CPU", 0) for q in queues if q.pending > most_nodes)
        least <<= _doublings(max(long, default=0) // most_nodes, least)
    percent = DOUBLING_PERCENT if len(view.queues) > 1 else ONE_SHAPE_PERCENT
    bases: list[Offer] = []
    costs: dict[str, int] = {}
    for offer in sorted(offers, key=lambda offer: offer.price):
        base = next((base for base in bases if _is_multiple(offer, base)), None)
        if base:
            doublings = _doublings(offer.size["CPU"], max(least, base.size["CPU"]))
            costs[offer.name] = offer.price * (100 + percent * doublings) // 100
        elif "CPU" in offer.size and offer.at_most and not offer.unavailable and len(bases) < MAX_BASES:
            bases.append(offer)
    return [replace(offer, cost=costs[offer.name]) if offer.name in costs else offer for offer in offers]


def _doublings(size: int, base: int) -> int:
    return max(0, (size - 1) // base).bit_length()


def _is_multiple(offer: Offer, base: Offer) -> bool:
    """Whether as much money in `base` nodes buys as much of all, or as many of the same accelerator."""
    names = [name for name in offer.size if not name.startswith("accelerator_type:")]
    if offer.accelerator and offer.labels.get(MODEL_LABEL) == base.labels.get(MODEL_LABEL):
        names = [name for name in names if name in ACCELERATOR_PRICES]
    budget = offer.price * (100 + DISCOUNT_PERCENT) // 100
    return "CPU" in offer.size and all(
        offer.size[name] * base.price <= base.size.get(name, 0) * budget for name in names
    )
