"""Short ways to state a problem, and a check of any plan that shares no code with the planner's own."""

from collections import Counter

from tidegate.daemon.core.planner import Machine, Problem, matches, offer_of, plan
from tidegate.daemon.core.shapes import UNIT, amounts_of, shape_of
from tidegate.events import Bundles, Gang, NodeType

GIB = 2**30
IMPLICIT = "node:__internal_implicit_resource_"


def offer(name, price=None, *, most=1000, least=0, labels=None, priority=0, group=1, **resources):
    node_type = NodeType(
        resources=resources,
        labels=labels or {},
        min_workers=least,
        max_workers=most,
        priority=priority,
        price_per_hour=price,
        group_size=group,
    )
    return offer_of(name, node_type, {})


def machine(name, size, used=None, labels=None, **more):
    free = {
        resource: size.get(resource, 0) - (used or {}).get(resource, 0) for resource in size | (used or {})
    }
    return Machine(id=name, size=amounts_of(size), free=amounts_of(free), labels=labels or {}, **more)


def some(count, *selectors, **resources):
    return Bundles(resources=resources, count=count, selectors=selectors)


def gang(strategy, *bundles, name="g"):
    return Gang(id=name, strategy=strategy, bundles=bundles)


def planned(offers, max_nodes=10_000, **problem):
    """The plan, after it has passed `check`."""
    problem = Problem(offers=offers, max_nodes=max_nodes, **problem)
    result = plan(problem)
    check(problem, result)
    return result


def bought(result):
    counts = Counter()
    for purchase in result.purchases:
        counts[purchase.node_type] += purchase.count
    return dict(counts)


def blocked(result):
    return [(each.bundles.count, each.reason) for each in result.blocked]


def cost(problem, result):
    return sum(each.cost * bought(result).get(each.name, 0) for each in problem.offers)


def holds(free, labels, held):
    """Whether a node, all of whose free devices but one are whole, can hold all these Bundles."""
    total, pieces = Counter(), []
    for each in held:
        needs = amounts_of(each.resources)
        total.update({name: amount * each.count for name, amount in needs.items()})
        if gpu := needs.get("GPU"):
            pieces += [min(gpu, UNIT)] * (each.count * max(1, gpu // UNIT))
        if not matches(each.selectors, labels):
            return False
    if any(amount > free.get(name, 0) + UNIT * name.startswith(IMPLICIT) for name, amount in total.items()):
        return False
    whole, part = divmod(free.get("GPU", 0), UNIT)
    return _on_devices(sorted(pieces, reverse=True), (part, *[UNIT] * whole), set())


def _on_devices(pieces, devices, failed):
    if not pieces:
        return True
    if (len(pieces), devices) in failed:
        return False
    failed.add((len(pieces), devices))
    for index, free in enumerate(devices):
        rest = tuple(sorted((*devices[:index], free - pieces[0], *devices[index + 1 :])))
        if free >= pieces[0] and _on_devices(pieces[1:], rest, failed):
            return True
    return False


def nodes_of(problem, result):
    """Each machine and each purchase: what it had free, its labels, its groups, its bundles, how many."""
    offers = {each.name: each for each in problem.offers}
    return [(m.free, m.labels, m.gangs, result.placed.get(m.id, ()), 1) for m in problem.machines] + [
        (offers[p.node_type].size, offers[p.node_type].labels, (), p.reserved, p.count)
        for p in result.purchases
    ]


def check(problem, result):
    """No node is reserved beyond its size, limits hold, groups are whole, and no bundle is lost."""
    counts = bought(result)
    assert sum(counts.values()) <= max(0, problem.max_nodes)
    for each in problem.offers:
        assert counts.get(each.name, 0) <= (0 if each.unavailable else each.at_most)
        assert counts.get(each.name, 0) % each.group_size == 0
    if problem.max_price is not None:
        assert sum(each.price * counts.get(each.name, 0) for each in problem.offers) <= problem.max_price

    wanted, served, refused, hosts = Counter(), Counter(), Counter(), Counter()
    for owner, all_bundles in [("", problem.tasks), *((each.id, each.bundles) for each in problem.gangs)]:
        for each in all_bundles:
            wanted[owner, shape_of(each).key] += each.count
    spread = {each.id for each in problem.gangs if each.strategy == "STRICT_SPREAD"}
    for free, labels, gangs, held, count in nodes_of(problem, result):
        assert holds(free, labels, held)
        here = Counter()
        for each in held:
            served[each.gang, shape_of(each).key] += each.count * count
            here[each.gang] += each.count
        for owner, bundles in here.items():
            hosts[owner] += count
            assert owner not in spread or (bundles == 1 and owner not in gangs)
    for each in result.blocked:
        assert each.detail
        if not each.requested:
            refused[each.bundles.gang, shape_of(each.bundles).key] += each.bundles.count
    assert served + refused == +wanted
    for each in problem.gangs:
        assert not (hosts[each.id] and any(owner == each.id for owner, _ in refused))
        assert each.strategy != "STRICT_PACK" or hosts[each.id] <= 1
