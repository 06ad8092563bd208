"""A plan for a cluster that is only described: no log says what its nodes were bought for."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from tidegate.daemon.core.planner.offers import offer_of
from tidegate.daemon.core.planner.planning import plan
from tidegate.daemon.core.planner.problem import Machine, Offer, Plan, Problem
from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.core.shapes import UNIT, add, amounts_of
from tidegate.events import Bundles, Cluster, Gang, Resources

HEAD = "head"

Worker = tuple[str, bool, Resources]
"""Its type, whether it is running, and what is in use."""


class WhatIf(Struct, frozen=True, kw_only=True):
    cluster: Cluster
    cloud_prices: Mapping[str, float] = {}
    head_used: Resources = {}
    tasks: Sequence[Bundles] = ()
    gangs: Sequence[Gang] = ()
    requested: Sequence[Bundles] = ()

    def plan(self, workers: Sequence[Worker]) -> Plan:
        """In `placed`, the machines' ids are HEAD and the positions among `workers`."""
        order = sorted(range(len(workers)), key=lambda index: _precedence(workers[index]))
        named = {str(index): workers[index] for index in order}
        found = plan(self._problem(named))
        starting = {name: kind for name, (kind, running, used) in named.items() if not running and not used}
        if not (found.purchases and starting):
            return found
        # A tight packing is hard to find a second time, except by the way in which it was found first.
        afresh = plan(self._problem({name: each for name, each in named.items() if name not in starting}))
        return _onto(afresh, starting) or found

    def _problem(self, workers: Mapping[str, Worker]) -> Problem:
        cluster, have = self.cluster, Counter(kind for kind, _, _ in workers.values())
        offers = {
            name: offer_of(name, each, self.cloud_prices, have[name])
            for name, each in cluster.node_types.items()
        }
        machines = [
            _machine(name, offers[kind], running, used) for name, (kind, running, used) in workers.items()
        ]
        if head := offers.get(cluster.head_type):
            head = replace(head, size=head.size | {"node:__internal_head__": UNIT})
            machines.insert(0, _machine(HEAD, head, True, self.head_used))
        cap, spent = (
            cluster.max_price_per_hour,
            sum(offers[kind].price * count for kind, count in have.items()),
        )
        return Problem(
            offers=list(offers.values()),
            machines=machines,
            tasks=self.tasks,
            gangs=self.gangs,
            requested=self.requested,
            max_nodes=cluster.max_workers - len(workers),
            max_price=None if cap is None else round(cap * MICRO) - spent,
        )


def _precedence(worker: Worker) -> tuple[object, ...]:
    """Busy nodes first, then idle ones, then starting ones."""
    kind, running, used = worker
    return not running, not used, kind, sorted(used.items())


def _machine(name: str, offer: Offer, running: bool, used: Resources) -> Machine:
    free = dict(offer.size)
    add(free, amounts_of(used), -1)
    return Machine(id=name, size=offer.size, free=free, labels=offer.labels, running=running)


def _onto(afresh: Plan, starting: Mapping[str, str]) -> Plan | None:
    """The plan with its purchases put on the starting nodes, if those are all that it buys."""
    vacant: dict[str, list[str]] = {}
    for name, kind in reversed(list(starting.items())):
        vacant.setdefault(kind, []).append(name)
    placed = dict(afresh.placed)
    for purchase in afresh.purchases:
        if len(names := vacant.get(purchase.node_type, [])) < purchase.count:
            return None
        placed |= {names.pop(): purchase.reserved for _ in range(purchase.count)}
    if afresh.blocked and any(vacant.values()):
        return None
    return Plan(placed={name: held for name, held in placed.items() if held}, blocked=afresh.blocked)
