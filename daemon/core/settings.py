"""Applies a new cluster file, or new prices, to the nodes that exist."""

from tidegate.daemon.core import billing, failures
from tidegate.daemon.core.lifecycle import review
from tidegate.daemon.core.prices import price_of
from tidegate.daemon.core.view import View
from tidegate.events import ConfigRejected, Configured, NodeType, PricesChanged


def configured(view: View, event: Configured) -> None:
    old, new = view.cluster, event.cluster
    view.cluster, view.config_failure = new, None
    if old is None or old == new:
        return
    for node in view.nodes.values():
        before, after = old.node_types.get(node.node_type), new.node_types.get(node.node_type)
        rekeyed = before and old.digest_key != new.digest_key and node.digest == before.digest
        if after and (rekeyed or not node.digest):
            node.digest = after.digest
    for name, state in view.types.items():
        if _make(old.node_types.get(name)) != _make(new.node_types.get(name)):
            state.size = state.labels = None
        state.backoff = None  # The edit may be the cure.
    for node in view.nodes.values():
        review(view, node)
    _reprice(view)


def _make(node_type: NodeType | None) -> object:
    return node_type and (node_type.digest, node_type.resources, node_type.labels)


def config_rejected(view: View, event: ConfigRejected) -> None:
    view.config_failure = event.failure
    failures.note(view, "config", event.failure)


def prices_changed(view: View, event: PricesChanged) -> None:
    view.cloud_prices = event.prices
    _reprice(view)


def _reprice(view: View) -> None:
    node_types = view.cluster.node_types if view.cluster else {}
    prices = {name: price_of(name, each, view.cloud_prices).micros for name, each in node_types.items()}
    for node in view.nodes.values():
        if prices.get(node.node_type, node.price) != node.price:
            billing.meter(view, node)
            node.price = prices[node.node_type]
