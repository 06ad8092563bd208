"""A node type as the planner sees it: with what Ray adds to every such node."""

from collections.abc import Mapping
from typing import Final

from tidegate.daemon.core.planner.problem import Offer
from tidegate.daemon.core.prices import has_accelerator, price_of
from tidegate.daemon.core.shapes import amounts_of
from tidegate.events import NodeType

ACCELERATOR_TYPE: Final = "accelerator_type:"
MAX_OBJECT_STORE_BYTES: Final = 200 * 10**9


def offer_of(name: str, node_type: NodeType, cloud_prices: Mapping[str, float], have: int = 0) -> Offer:
    """`have` is how many nodes of the type are running or starting."""
    resources = dict(node_type.resources)
    # Ray gives the object store 30% of a machine's memory, and calls the other 70% `memory`.
    resources.setdefault(
        "object_store_memory", min(resources.get("memory", 0) * 3 // 7, MAX_OBJECT_STORE_BYTES)
    )
    labels = {"ray.io/node-group": name}
    models = [key.removeprefix(ACCELERATOR_TYPE) for key in resources if key.startswith(ACCELERATOR_TYPE)]
    if len(models) == 1:
        labels["ray.io/accelerator-type"] = models[0]
    price = price_of(name, node_type, cloud_prices).micros
    return Offer(
        name=name,
        size=amounts_of(resources),
        labels=labels | node_type.labels,
        price=price,
        cost=price,
        priority=node_type.priority,
        accelerator=has_accelerator(node_type),
        at_least=max(0, node_type.min_workers - have),
        at_most=max(0, node_type.max_workers - have),
        group_size=node_type.group_size,
    )
